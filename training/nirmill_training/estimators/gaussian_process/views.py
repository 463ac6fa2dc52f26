"""The training spectra after each recipe, and linear functions of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.estimators.spanning import farthest_first, principal_axes
from nirmill_training.graph import Affine, Signal, through, total

_COMPONENTS = 30
# Scores are divided by their standard deviation to this power. Minor components then count for
# more than they naturally would, but noise does not take over as it would at 1.
_WHITENING = 0.3
_LANDMARKS = 800
# As a share of the mean variance. Channels below it hold little but noise, and are not boosted.
_QUIETEST = 0.01


@dataclass(frozen=True, eq=False)
class Embedding:
    """The space in which a curved kernel measures distances to its landmarks: training rows."""

    steps: Any
    axes: Floats
    offset: Floats
    landmarks: Floats
    landmark_rows: Indices

    def squared_distances(self, spectra: Floats) -> Floats:
        """Take ``spectra`` that have been through the ``steps``."""
        return np.asarray(cdist(spectra @ self.axes + self.offset, self.landmarks, "sqeuclidean"))

    def emit_squared_distances(self, signal: Signal) -> str:
        points = through(self.steps, signal).project(self.axes, self.offset).emit()
        return signal.graph.squared_distances(points, self.landmarks)


def transformed(steps: Any, absorbance: Floats, learning: bool = False) -> Floats:
    """Run a pipeline without scikit-learn's checks, which outlast the work on a small table."""
    for _, step in steps.steps:
        if step != "passthrough":
            absorbance = (step.fit(absorbance) if learning else step).apply(absorbance)
    return absorbance


class View:
    """The training spectra after one recipe, centred."""

    def __init__(self, recipe: Recipe, absorbance: Floats) -> None:
        self.steps = recipe.pipeline()
        spectra = transformed(self.steps, absorbance, learning=True)
        self.centre: Floats = spectra.mean(axis=0)
        self.centred: Floats = spectra - self.centre
        self.variances: Floats = np.mean(self.centred**2, axis=0) + 1e-200

    def channel_variances(self, evenness: float) -> Floats:
        """Return a prior variance for each channel's coefficient that gives the view variance 1.

        With ``evenness`` 1 every channel has an equal share of that; with 0 its natural one.
        """
        prior = (self.variances + _QUIETEST * self.variances.mean()) ** -evenness
        return np.asarray(prior / (prior @ self.variances))

    def intervals(self, n_intervals: int, evenness: float) -> Floats:
        """Divide the prior variances among overlapping intervals, as (intervals, channels).

        Each interval is a triangle that reaches its neighbours' centres, so that no band is cut in
        two. Here ``evenness`` applies to whole intervals.
        """
        if n_intervals == 1:
            return self.channel_variances(evenness)[None]
        size, total = len(self.centre), self.variances.sum()
        positions = (np.arange(size) + 0.5) * n_intervals / size - 0.5
        triangles = np.maximum(1 - np.abs(positions - np.arange(n_intervals)[:, None]), 0)
        shares = np.maximum(n_intervals * triangles @ self.variances / total, 1e-6)
        return np.asarray(triangles / (total * shares[:, None] ** evenness))

    @cached_property
    def embedded(self) -> tuple[Embedding, Floats]:
        """The embedding, and the training rows in it."""
        axes, variances = principal_axes(self.centred, _COMPONENTS)
        stretch = variances ** (-_WHITENING / 2)
        axes = axes * stretch / np.sqrt(variances @ stretch**2)
        points = self.centred @ axes
        rows: Indices = np.arange(len(points))
        if len(points) > _LANDMARKS:
            rows = farthest_first(points, np.vecdot(points, points), _LANDMARKS)
        return Embedding(self.steps, axes, -self.centre @ axes, points[rows], rows), points


class Line(NamedTuple):
    """A linear function of several views: each one's steps and coefficients, and an intercept."""

    terms: list[tuple[Any, Floats]]
    intercept: float

    @classmethod
    def of(cls, terms: Iterable[tuple[View, Floats]], intercept: float = 0.0) -> Line:
        """Take the coefficients of centred views, and add up those of one view."""
        summed: dict[View, Floats] = {}
        for view, vector in terms:
            summed[view] = summed.get(view, 0) + vector
        offset = sum(float(view.centre @ vector) for view, vector in summed.items())
        return cls([(view.steps, vector) for view, vector in summed.items()], intercept - offset)

    def predict(self, spectra: Mapping[Any, Floats]) -> Floats:
        return np.asarray(sum(spectra[steps] @ it for steps, it in self.terms) + self.intercept)

    def to_graph(self, signal: Signal) -> Affine:
        intercept = np.array([self.intercept / len(self.terms)])
        return total([through(s, signal).project(it[:, None], intercept) for s, it in self.terms])
