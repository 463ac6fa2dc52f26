"""PLS and interval PLS as scikit-learn estimators. Channels are centred, never scaled."""

from __future__ import annotations

import itertools
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.errors import InputError
from nirmill_training.estimators.pls_kernel import fit_pls, pruned_errors, squared_errors
from nirmill_training.estimators.spanning import with_fixed_signs
from nirmill_training.graph import Affine, Signal

MAX_COMBINATIONS = 1_000_000


class _LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """``coef_`` is (targets, channels), or (channels,) for a one-dimensional ``y``."""

    def predict(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        spectra: Floats = validate_data(self, X, dtype=np.float64, reset=False)
        return spectra @ self.coef_.T + self.intercept_

    def to_graph(self, signal: Signal) -> Affine:
        return signal.project(np.atleast_2d(self.coef_).T, np.atleast_1d(self.intercept_))

    def _checked(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        spectra, values = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        return spectra, values.astype(np.float64)

    def _fit_each(self, X: Floats, y: Floats, plans: list[tuple[Indices, int]]) -> list[Floats]:
        """Fit each target on its plan's channels and component count. Return their weights."""
        coefficients, intercepts = np.zeros((len(plans), X.shape[1])), np.zeros(len(plans))
        weights = [np.zeros((X.shape[1], n_components)) for _, n_components in plans]
        for target, (channels, n_components) in enumerate(plans):
            coefficients[target, channels], intercepts[target], weights[target][channels] = fit_pls(
                X[:, channels], y.reshape(len(y), -1)[:, target], n_components
            )
        self.coef_: Floats = coefficients.reshape(*y.shape[1:], -1)
        self.intercept_: Floats = intercepts.reshape(y.shape[1:])
        return weights


class PLS(_LinearModel):
    """One PLS1 model per target, on ``channels``: indices or a mask, by default all.

    The attributes are those of scikit-learn's ``PLSRegression(scale=False)``, with its signs. With
    several targets, each has a further first axis for the target.

    Attributes
    ----------
    x_scores_ : (scans, components), equal to ``(X - x_mean_) @ x_rotations_``
    x_weights_, x_loadings_, x_rotations_ : (channels, components); zero outside ``channels``
    y_loadings_ : (1, components)
    vip_ : (channels,), each one's importance in projection. Their squares average 1.
    """

    def __init__(self, n_components: int = 10, channels: ArrayLike | None = None) -> None:
        self.n_components = n_components
        self.channels = channels

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        spectra, values = self._checked(X, y)
        if self.n_components < 1:
            raise InputError(
                "too_few_components",
                "n_components must be at least 1, not {n_components}",
                n_components=self.n_components,
            )
        is_used = np.zeros(spectra.shape[1], dtype=bool)
        is_used[slice(None) if self.channels is None else np.asarray(self.channels)] = True
        targets = values.reshape(len(values), -1).T
        plan = (np.flatnonzero(is_used), self.n_components)
        all_weights = self._fit_each(spectra, values, [plan] * len(targets))
        self.x_mean_ = spectra.mean(axis=0)
        centred = (spectra - self.x_mean_) * is_used
        found = [
            _latent(centred, target - target.mean(), weights, is_used.sum())
            for target, weights in zip(targets, all_weights, strict=True)
        ]
        (
            self.x_scores_,
            self.x_weights_,
            self.x_loadings_,
            self.x_rotations_,
            self.y_loadings_,
            self.vip_,
        ) = (np.array(it) if len(targets) > 1 else it[0] for it in zip(*found, strict=True))
        return self


def _latent(X: Floats, y: Floats, weights: Floats, n_used: int) -> tuple[Floats, ...]:
    """Return the attributes of `PLS` for one target. Both ``X`` and ``y`` are centred."""
    weights = with_fixed_signs(weights[:, : min(len(X) - 1, n_used)])
    # Deflating X makes each score orthogonal to those before it, and nothing else.
    units, lengths = np.linalg.qr(X @ weights)
    scores = units * lengths.diagonal()
    squares = np.vecdot(scores.T, scores.T) + 1e-300
    loadings, y_loadings = X.T @ scores / squares, y[None] @ scores / squares
    explained = y_loadings[0] ** 2 * squares + 1e-300
    vip = np.sqrt(n_used * (weights**2 @ explained) / explained.sum())
    return (
        scores,
        weights,
        loadings,
        weights @ np.linalg.pinv(loadings.T @ weights),
        y_loadings,
        vip,
    )


class SynergyIntervalPLS(_LinearModel):
    """Search all combinations of spectral intervals (Norgaard et al., Appl. Spectrosc. 54:413).

    iPLS is the case ``n_combined=1``. Each target is then refitted on its own best choice.

    Parameters
    ----------
    cv : a list of (train, test) row indices, or anything else that scikit-learn takes
    prune : drop the combinations that do worst as the folds go by, which is several times faster

    Attributes
    ----------
    rmsecv_ : (combinations, targets, components)
        Held-out errors pooled over n. Combinations are in `itertools.combinations` order, and
        intervals those of `numpy.array_split`. A count that a fold cannot hold repeats the last.
        A combination that was pruned has infinity.
    combinations_ : (combinations, n_combined)
    intervals_ : (targets, n_combined), the best
    n_components_ : (targets,), the best
    """

    def __init__(
        self,
        n_intervals: int = 20,
        n_combined: int = 3,
        max_components: int = 10,
        cv: Any = 10,
        prune: bool = False,
    ) -> None:
        self.n_intervals = n_intervals
        self.n_combined = n_combined
        self.max_components = max_components
        self.cv = cv
        self.prune = prune

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        spectra, values = self._checked(X, y)
        if self.max_components < 1:
            raise InputError(
                "too_few_max_components",
                "max_components must be at least 1, not {max_components}",
                max_components=self.max_components,
            )
        self.combinations_ = combinations(spectra.shape[1], self.n_intervals, self.n_combined)
        rows = np.arange(len(spectra))
        splits = [(rows[a], rows[b]) for a, b in check_cv(self.cv).split(spectra, values, groups)]
        errors = (pruned_errors if self.prune else squared_errors)(
            spectra,
            values.reshape(len(values), -1),
            splits,
            self.n_intervals,
            self.combinations_,
            self.max_components,
        )
        self.rmsecv_ = np.sqrt(errors / sum(len(test) for _, test in splits))
        self.intervals_ = self.combinations_[self.rmsecv_.min(axis=2).argmin(axis=0)]
        self.n_components_ = self.rmsecv_.min(axis=0).argmin(axis=1) + 1
        plans = [
            (channels_of(intervals, spectra.shape[1], self.n_intervals), int(n_components))
            for intervals, n_components in zip(self.intervals_, self.n_components_, strict=True)
        ]
        self._fit_each(spectra, values, plans)
        return self


def combinations(n_channels: int, n_intervals: int, n_combined: int) -> Indices:
    if not 1 <= n_combined <= n_intervals <= n_channels:
        raise InputError(
            "too_many_intervals",
            "cannot combine {n_combined} of {n_intervals} intervals of {n_channels} channels; "
            "ask for fewer intervals",
            n_combined=n_combined,
            n_intervals=n_intervals,
            n_channels=n_channels,
        )
    if (number := math.comb(n_intervals, n_combined)) > MAX_COMBINATIONS:
        raise InputError(
            "too_many_combinations",
            "{n_combined} of {n_intervals} intervals make {number:,} combinations; "
            "the limit is {max_combinations:,}",
            n_combined=n_combined,
            n_intervals=n_intervals,
            number=number,
            max_combinations=MAX_COMBINATIONS,
        )
    return np.array(list(itertools.combinations(range(n_intervals), n_combined)))


def channels_of(intervals: Indices, n_channels: int, n_intervals: int) -> Indices:
    parts = np.array_split(np.arange(n_channels), n_intervals)
    return np.concatenate([parts[interval] for interval in intervals])
