"""The training spectra as one recipe shows them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.decomposition import principal_axes
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.estimators.sampling import farthest_first
from nirmill_training.graph.builder import Signal, through

_COMPONENTS = 30
# Part of the way to white: minor components count for more, without noise taking over.
_WHITENING = 0.3
_LANDMARKS = 800


@dataclass(frozen=True, eq=False)
class Embedding:
    """The space in which a curved kernel measures distances to the ``landmarks``."""

    steps: Any
    axes: Floats
    offset: Floats
    landmarks: Floats

    def distances(self, absorbance: Floats) -> Floats:
        points = self.steps.transform(absorbance) @ self.axes + self.offset
        return np.asarray(cdist(points, self.landmarks))

    def emit_distances(self, signal: Signal) -> str:
        points = through(self.steps, signal).project(self.axes, self.offset).emit()
        return signal.graph.op("Sqrt", signal.graph.squared_distances(points, self.landmarks))


class View:
    def __init__(self, recipe: Recipe, absorbance: Floats) -> None:
        self.steps = recipe.pipeline()
        spectra = self.steps.fit_transform(absorbance)
        self.centre: Floats = spectra.mean(axis=0)
        self.centred: Floats = spectra - self.centre
        self.variances: Floats = np.mean(self.centred**2, axis=0) + 1e-200

    def intervals(self, n_intervals: int) -> list[slice]:
        size = len(self.centre)
        edges = [size * index // n_intervals for index in range(n_intervals + 1)]
        return list(map(slice, edges, edges[1:]))

    def scales(self, n_intervals: int, levelling: float) -> Floats:
        """Return a factor per channel that gives the view unit variance.

        With ``levelling`` 1 every interval has an equal share of that; with 0 its natural one.
        """
        total = self.variances.sum()
        scales = np.empty(len(self.centre))
        for part in self.intervals(n_intervals):
            share = max(n_intervals * self.variances[part].sum() / total, 1e-6)
            scales[part] = (total * share**levelling) ** -0.5
        return scales

    @cached_property
    def embedded(self) -> tuple[Embedding, Floats]:
        """The embedding, and the training rows in it."""
        axes, variances = principal_axes(self.centred, _COMPONENTS)
        stretch = variances ** (-_WHITENING / 2)
        axes = axes * stretch / np.sqrt(variances @ stretch**2)
        points = self.centred @ axes
        rows: Indices = farthest_first(points, np.vecdot(points, points), _LANDMARKS)
        return Embedding(self.steps, axes, -self.centre @ axes, points[rows]), points
