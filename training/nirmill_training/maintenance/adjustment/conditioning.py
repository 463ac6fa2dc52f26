"""Learns a harvest's own error from a few lab values.

The error is a Gaussian process with the covariance of the target's `ErrorModel`. The sizes of its
parts are the most probable ones, given a prior and these values. So a bias is removed almost whole,
while a slope or a spectral correction is made only as far as the values support it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import stdtrit

from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.estimators.quadratic import Quadratic
from nirmill_training.maintenance.evidence import gross
from nirmill_training.validation.error_model import NEW_HARVEST, ErrorModel, Shift
from nirmill_training.validation.intervals import LEVEL

# On a harvest that training knew, little is expected beyond the calibration's own uncertainty.
_DRIFT = Shift(leverage=1.0, bias=0.3, slope=0.03)
# Standard deviations of the log variances. Biases of any size occur, so theirs is wide.
_LOG_SPREADS = Shift(leverage=1.0, bias=3.0, slope=1.5)
_FREE_SLOPE_LOG_SPREAD = 5.0
_NOISE_LOG_SPREAD = 0.6
# The noise prior is worth about this many samples.
_NOISE_PRIOR_SAMPLES = 6
_LOG_BOUNDS = [(-8.0, 6.0), (-8.0, 16.0), (-8.0, 12.0), (np.log(0.6), 12.0)]
# In standard deviations of what the other samples predict.
_MISTYPED = 4.5
_MOST_MISTYPED = 10
# The variances are fitted on this many samples at most, and the file keeps this many directions.
_FITTED_SAMPLES = 300
_KEPT_DIRECTIONS = 24


class Prior(NamedTuple):
    """The median variances of a harvest's error, and the spread of their logarithms."""

    median: Shift
    log_spread: Shift

    @classmethod
    def of(cls, model: ErrorModel, is_new: bool, frees_slope: bool) -> Prior:
        new = NEW_HARVEST._replace(leverage=1 + NEW_HARVEST.leverage)
        median = Shift(*np.multiply(new, model.harvest_scale)) if is_new else _DRIFT
        free = _LOG_SPREADS._replace(slope=_FREE_SLOPE_LOG_SPREAD)
        return cls(median, free if frees_slope else _LOG_SPREADS)


@dataclass(frozen=True, eq=False)
class Learnt:
    """
    Attributes
    ----------
    correction : (features,), in the target's unit
    squared_width : of the interval after it
    noise_growth : the variance of the noise over that in training
    kept : the samples that were not set aside as mistyped
    rmse : of those, each predicted from the others
    """

    correction: Floats
    squared_width: Quadratic
    noise_growth: float
    kept: Mask
    rmse: float


def learn(model: ErrorModel, prior: Prior, features: Floats, shortfalls: Floats) -> Learnt:
    """``shortfalls`` are lab minus NIR, one for each sample's row of ``features``."""
    errors, scores = shortfalls / model.noise, features @ model.value
    leverage = model.leverage.times(features) @ features.T
    parts = [leverage, np.ones_like(leverage), np.outer(scores, scores), np.eye(len(errors))]
    process = _Process(parts, errors, prior)
    rows, variances = process.without_mistyped()

    covariance = model.covariance(Shift(*variances[:-1]))
    factor = cholesky(process.matrix(variances, rows), lower=True)
    gains = solve_triangular(factor, covariance.times(features[rows]), lower=True)
    correction = solve_triangular(factor, errors[rows], lower=True) @ gains
    # Dropping the directions that matter least on these samples only leaves intervals wider.
    seen = gains @ features[rows].T
    leading = np.linalg.eigh(seen @ seen.T)[1][:, -_KEPT_DIRECTIONS:]
    remaining = covariance + Quadratic.along(gains.T @ leading, -1.0)

    left_out, spreads = process.left_out(variances, rows)
    misfit = max(1.0, float(np.mean((left_out / spreads) ** 2)))
    reach = max(model.reach, stdtrit(len(rows) + _NOISE_PRIOR_SAMPLES, (1 + LEVEL) / 2))
    return Learnt(
        correction=model.noise * correction,
        squared_width=remaining.plus(variances[-1]) * (misfit * (reach * model.noise) ** 2),
        noise_growth=misfit * float(variances[-1]),
        kept=np.isin(np.arange(len(errors)), rows),
        rmse=model.noise * float(np.sqrt(np.mean(left_out**2))),
    )


@dataclass(frozen=True)
class _Process:
    """``parts`` are the kernels of a `Shift` and then of the noise; ``errors`` are in its units."""

    parts: list[Floats]
    errors: Floats
    prior: Prior

    def matrix(self, variances: Floats, rows: Indices) -> Floats:
        block = np.ix_(rows, rows)
        return np.asarray(sum(v * it[block] for v, it in zip(variances, self.parts, strict=True)))

    def left_out(self, variances: Floats, rows: Indices) -> tuple[Floats, Floats]:
        """Return each row's error when predicted from the others, and its standard deviation."""
        inverse = np.linalg.inv(self.matrix(variances, rows))
        return inverse @ self.errors[rows] / inverse.diagonal(), inverse.diagonal() ** -0.5

    def without_mistyped(self) -> tuple[Indices, Floats]:
        """Return the rows to learn from, and the variances that they give.

        A wrong value inflates the noise and so hides itself; it is judged by a fit without it.
        """
        typical = float(np.sqrt(1 + np.median(self.parts[0].diagonal())))
        rows = np.flatnonzero(~gross(self.errors, typical))
        variances = self.most_probable(rows)
        for _ in range(min(_MOST_MISTYPED, len(rows) // 4)):
            errors, spreads = self.left_out(variances, rows)
            worst = int(np.abs(errors / spreads).argmax())
            without = self.most_probable(np.delete(rows, worst))
            errors, spreads = self.left_out(without, rows)
            if abs(errors[worst]) <= _MISTYPED * spreads[worst]:
                break
            rows, variances = np.delete(rows, worst), without
        return rows, variances

    def most_probable(self, rows: Indices) -> Floats:
        rows = rows[:: len(rows) // (_FITTED_SAMPLES + 1) + 1]
        parts = np.array([part[np.ix_(rows, rows)] for part in self.parts])
        errors, mean = self.errors[rows], np.log([*self.prior.median, 1.0])
        precision = np.power([*self.prior.log_spread, _NOISE_LOG_SPREAD], -2)

        def cost(logs: Floats) -> tuple[float, Floats]:
            factor = cho_factor(np.tensordot(np.exp(logs), parts, 1))
            inverse = cho_solve(factor, np.eye(len(rows)))
            dual = inverse @ errors
            pull = np.exp(logs) * np.tensordot(parts, inverse - np.outer(dual, dual))
            value = errors @ dual + 2 * np.log(factor[0].diagonal()).sum()
            return value + precision @ (logs - mean) ** 2, pull + 2 * precision * (logs - mean)

        # From the prior's median, a large bias could be taken for noise.
        start = mean.copy()
        start[1] = np.log(np.exp(mean[1]) + np.median(errors) ** 2)
        return np.asarray(np.exp(minimize(cost, start, jac=True, bounds=_LOG_BOUNDS).x))
