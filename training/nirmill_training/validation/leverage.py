"""How little a calibration knows of a scan, whatever its method.

The measure is the posterior variance of a Bayesian ridge regression on the guard's deviations, in
units of the noise variance. It is small along directions in which many samples varied, and grows
quickly along those in which none did.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.validation.folds import equal_blanks
from nirmill_training.validation.metrics import group_means

_RANK = 60
# As shares of the largest eigenvalue.
_PENALTIES = np.logspace(-9, 0, 55)
# With more parameters per sample, the regression would call the noise zero.
_MOST_PARAMETERS_PER_SAMPLE = 0.5


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The matrix ``diag(diagonal) + columns @ diag(weights) @ columns.T``, never formed.

    It is the covariance of the coefficients of a linear error. A negative weight takes away what
    has been learnt in that direction.

    Attributes
    ----------
    diagonal : (features,)
    columns, weights : (features, rank) and (rank,)
    """

    diagonal: Floats
    columns: Floats
    weights: Floats

    @classmethod
    def along(cls, columns: Floats, weight: float = 1.0) -> Quadratic:
        """Return the sum of the squared products with one column, or with several."""
        matrix = columns.reshape(len(columns), -1)
        return cls(np.zeros(len(matrix)), matrix, np.full(matrix.shape[1], weight))

    def __add__(self, other: Quadratic) -> Quadratic:
        return Quadratic(
            self.diagonal + other.diagonal,
            np.hstack([self.columns, other.columns]),
            np.append(self.weights, other.weights),
        )

    def __mul__(self, factor: float) -> Quadratic:
        return Quadratic(self.diagonal * factor, self.columns, self.weights * factor)

    def plus(self, constant: float) -> Quadratic:
        """Add the same to every scan's variance, through the last feature, which is always 1."""
        diagonal = self.diagonal.copy()
        diagonal[-1] += constant
        return Quadratic(diagonal, self.columns, self.weights)

    def padded(self, n_features: int) -> Quadratic:
        """Append features on which it does not depend."""
        columns = np.pad(self.columns, ((0, n_features), (0, 0)))
        return Quadratic(np.pad(self.diagonal, (0, n_features)), columns, self.weights)

    def variances(self, features: Floats) -> Floats:
        """Return one for each row of (scans, features)."""
        return np.asarray(
            features**2 @ self.diagonal + (features @ self.columns) ** 2 @ self.weights
        )

    def times(self, features: Floats) -> Floats:
        """Multiply (scans, features) by the matrix."""
        low_rank = (features @ self.columns * self.weights) @ self.columns.T
        return np.asarray(features * self.diagonal + low_rank)


def fit_leverages(deviations: Floats, lab: Floats, repeats: Indices) -> list[Quadratic]:
    """Return one for each column of ``lab``. Targets with the same blanks share their columns."""
    found = {}
    for known, targets in equal_blanks(lab):
        if not known.any():
            continue
        samples = group_means(deviations[known], repeats[known])
        samples -= samples.mean(axis=0)
        axes, variances = principal_axes(samples, _RANK + 1)
        sums = np.append(variances * max(1, len(samples) - 1), 0.0)
        axes = axes[:, :_RANK]
        kept, next_sum = sums[: axes.shape[1]], sums[axes.shape[1]]
        for target in targets:
            values = group_means(lab[known, target], repeats[known])
            penalty = _likeliest_penalty(samples @ axes, kept, values - values.mean())
            # Directions beyond the stored ones count as known as well as the first of them.
            beyond = 1 / (next_sum + penalty)
            found[target] = Quadratic(
                np.full(len(axes), beyond), axes, 1 / (kept + penalty) - beyond
            )
    unknown = Quadratic.along(np.full(deviations.shape[1], np.nan))
    return [found.get(target, unknown) for target in range(lab.shape[1])]


def held_out_leverages(
    deviations: Floats, lab: Floats, repeats: Indices, splits: Sequence[Split]
) -> Floats:
    """Return (rows, targets), each from the split that tests the row; NaN where none does."""
    held_out = np.full(lab.shape, np.nan)
    for train, test in splits:
        unseen = deviations[test] - deviations[train].mean(axis=0)
        leverages = fit_leverages(deviations[train], lab[train], repeats[train])
        held_out[test] = np.column_stack([each.variances(unseen) for each in leverages])
    return held_out


def _likeliest_penalty(scores: Floats, sums: Floats, values: Floats) -> float:
    """Maximise the marginal likelihood, with the noise variance profiled out."""
    n, penalties = len(values), max(sums[0], 1e-100) * _PENALTIES
    explained = (values @ scores) ** 2 / sums
    gains = 1 + sums / penalties[:, None]
    left = np.sum(explained / gains, axis=1) + max(values @ values - explained.sum(), 1e-300)
    cost = (n - 1) * np.log(left) + np.log(gains).sum(axis=1)
    cost[:-1][np.sum(1 - 1 / gains[:-1], axis=1) > _MOST_PARAMETERS_PER_SAMPLE * n] = np.inf
    return float(penalties[cost.argmin()])
