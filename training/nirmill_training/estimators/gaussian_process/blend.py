"""The members, and their blend as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats
from nirmill_training.estimators.gaussian_process.evidence import matern
from nirmill_training.estimators.gaussian_process.member import Member, Samples, fit_member
from nirmill_training.estimators.gaussian_process.views import Embedding, View
from nirmill_training.estimators.recipes import Recipe, fitting_windows
from nirmill_training.graph.builder import Affine, Signal, through, total

# The first three seek out the bands that matter; the others trust the whole spectrum, which is
# safer with few or noisy samples. Windows are for 200 channels.
_MEMBERS = (
    Member(("raw", "snv", "d1:9", "snv,d1:9"), 16, levelling=0.5),
    Member(("d2:13", "d2:13,snv"), 12, levelling=1),
    Member(("d1:7", "d1:7,snv"), 20, levelling=1),
    Member(("d2:13,snv",)),
    Member(("d1:9",)),
    Member(("snv,d1:15",)),
    Member(("snv,smooth:15",)),
)
# Members are weighed by their left-out error to this power. Fitted weights overfit small sets.
_SHARPNESS = -3
# Interval weights were tuned on the left-out rows too, which flatters by about this many samples.
_TUNING_COST = 10


def default_members(n_channels: int) -> list[Member]:
    return [
        replace(member, recipes=tuple(fitting_windows(text, n_channels) for text in member.recipes))
        for member in _MEMBERS
    ]


class _Curve(NamedTuple):
    embedding: Embedding
    per_length: float
    dual: Floats


class GaussianProcessBlend(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A weighted mean of Gaussian processes, for one target, on raw absorbance.

    Parameters
    ----------
    wavelengths_nm : needed only by recipes that cut a range

    Attributes
    ----------
    errors_ : each member's leave-group-out error
    weights_ : each member's share
    """

    def __init__(
        self,
        members: Sequence[Member] | None = None,
        wavelengths_nm: Floats | None = None,
        random_state: int = 0,
    ) -> None:
        self.members = members
        self.wavelengths_nm = wavelengths_nm
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        repeats: ArrayLike | None = None,
    ) -> Self:
        """Rows with one value and one number in ``repeats`` (or ``groups``) are one sample."""
        absorbance, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        group_of = np.unique(
            np.arange(len(values)) if groups is None else groups, return_inverse=True
        )[1]
        repeat_of = group_of if repeats is None else np.unique(repeats, return_inverse=True)[1]
        samples = Samples(values, group_of, repeat_of, self.random_state)
        mean, scale = values.mean(), values.std() or 1.0
        n_channels = absorbance.shape[1]
        axis = (
            np.arange(1.0, n_channels + 1) if self.wavelengths_nm is None else self.wavelengths_nm
        )
        members = self.members or default_members(n_channels)
        texts = dict.fromkeys(text for member in members for text in member.recipes)
        views = {text: View(Recipe.parse(text, axis), absorbance) for text in texts}
        fits = [fit_member(member, views, (values - mean) / scale, samples) for member in members]
        self.errors_ = scale * (np.sqrt([np.nanmean(fit.left_out**2) for fit in fits]) + 1e-12)
        has_intervals = np.array([member.n_intervals > 1 for member in members])
        flattery = 1 + _TUNING_COST * has_intervals / (group_of.max() + 1)
        weights = (flattery * self.errors_ / scale) ** _SHARPNESS
        self.weights_ = weights / weights.sum()

        vectors = {text: np.zeros(len(view.centre)) for text, view in views.items()}
        self.intercept_ = float(mean)
        self.curves_ = []
        for member, fit, weight in zip(members, fits, self.weights_ * scale, strict=True):
            self.intercept_ += weight * fit.intercept
            for text, vector in zip(member.recipes, fit.vectors, strict=True):
                vectors[text] += weight * vector
                self.intercept_ -= weight * views[text].centre @ vector
            embedding = views[member.recipes[-1]].embedded[0]
            self.curves_.append(_Curve(embedding, np.sqrt(5) / fit.length, weight * fit.dual))
        self.lines_: list[tuple[Any, Floats]] = [(views[t].steps, v) for t, v in vectors.items()]
        return self

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        absorbance = validate_data(self, X, dtype=np.float64, reset=False)
        embeddings = dict.fromkeys(curve.embedding for curve in self.curves_)
        distances = {embedding: embedding.distances(absorbance) for embedding in embeddings}
        parts = [steps.transform(absorbance) @ vector for steps, vector in self.lines_]
        parts += [matern(distances[c.embedding] * c.per_length) @ c.dual for c in self.curves_]
        return np.asarray(self.intercept_ + np.sum(parts, axis=0))

    def to_graph(self, signal: Signal) -> Affine:
        graph, op = signal.graph, signal.graph.op
        parts = [
            through(steps, signal).project(vector[:, None], np.zeros(1))
            for steps, vector in self.lines_
        ]
        distances = graph.concat(
            *(curve.embedding.emit_distances(signal) for curve in self.curves_)
        )
        rates = np.concatenate([np.full(len(c.dual), -c.per_length) for c in self.curves_])
        minus = op("Mul", distances, rates)
        polynomial = op("Add", op("Mul", minus, op("Sub", op("Mul", minus, 1 / 3), 1.0)), 1.0)
        correlations = op("Mul", polynomial, op("Exp", minus))
        dual = np.concatenate([curve.dual for curve in self.curves_])[:, None]
        return total([*parts, Affine(graph, {correlations: dual}, np.array([self.intercept_]))])
