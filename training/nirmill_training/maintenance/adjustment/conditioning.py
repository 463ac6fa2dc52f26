"""Learns a harvest's or an instrument's own error from a few samples.

The error is a Gaussian process with the covariance of the target's `ErrorModel`. Ten values say
little of the sizes of its parts, so each size on a grid counts as far as a prior and the values
support it. A bias is then removed almost whole, and a slope or a spectral correction less.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import scipy

from nirmill_agent.model import TargetCard
from nirmill_drivers.arrays import Floats
from nirmill_training.validation.error_model import ErrorModel, Shift
from nirmill_training.validation.intervals import LEVEL
from nirmill_training.validation.leverage import Quadratic

# The median variances on a new harvest, and on one that training knew.
_NEW = Shift(leverage=1.2, bias=2.0, slope=0.2)
_DRIFT = Shift(leverage=1.0, bias=0.3, slope=0.03)
_NEW_NOISE, _LEAST_NOISE = 1.3, 0.6
_ANY_BIAS = 100.0
# Standard deviations of the log variances: of a `Shift`, and of the noise.
_LOG_SPREADS, _FREE_SLOPE_LOG_SPREAD = (1.0, 2.0, 1.5, 0.8), 5.0
# In those standard deviations. Biases of any size occur. The slope is bounded, or samples that
# hardly differ could flatten every reading.
_GRID = np.array(list(product(range(-2, 3), range(-2, 7), range(-2, 3), range(-1, 5))), dtype=float)
# The noise prior is worth about this many samples.
_NOISE_PRIOR_SAMPLES = 6
# The grid is weighed on this many samples at most, and the file keeps this many directions.
_WEIGHED_SAMPLES = 60
_KEPT_DIRECTIONS = 24


class Prior(NamedTuple):
    """The median variances of a `Shift` and of the noise, and the spread of their logarithms."""

    median: Floats
    log_spread: Floats

    @classmethod
    def of(cls, model: ErrorModel, is_new: bool, frees_slope: bool) -> Prior:
        median = [*np.multiply(_NEW, model.harvest_scale), _NEW_NOISE] if is_new else [*_DRIFT, 1]
        is_freed = np.array([False, False, frees_slope, False])
        return cls(np.array(median), np.where(is_freed, _FREE_SLOPE_LOG_SPREAD, _LOG_SPREADS))

    @classmethod
    def of_instrument(cls, leverage: float, slope: float) -> Prior:
        """An instrument's bias may have any size."""
        return cls(
            np.array([leverage, _ANY_BIAS, slope, 1]), np.multiply(_LOG_SPREADS, [1, 0, 1, 1])
        )


def bias_variance(target: TargetCard, is_new: bool) -> float:
    """Return the prior variance of a harvest's bias, as a multiple of the model's own."""
    return (
        _NEW.bias * target.get("error_model", {}).get("harvest_scale", 1) if is_new else _DRIFT.bias
    )


@dataclass(frozen=True, eq=False)
class TargetFit:
    """What the samples have shown of one target's error.

    Attributes
    ----------
    correction : (features,), in the target's unit
    squared_width : of the interval after it
    noise_growth : the variance of the noise over that in training
    rmse : of the samples, each predicted from the others
    """

    correction: Floats
    squared_width: Quadratic
    noise_growth: float
    rmse: float


def learn(
    model: ErrorModel,
    prior: Prior,
    features: Floats,
    shortfalls: Floats,
    added_errors: Floats | float = 0.0,
) -> TargetFit:
    """``shortfalls`` are lab minus NIR, one for each sample's row of ``features``.

    ``added_errors`` are the standard deviations that the samples' instruments add to the noise.
    """
    errors, scores = shortfalls / model.noise, features @ model.value
    leverage = model.leverage.times(features) @ features.T
    parts = np.array(
        [leverage, np.ones_like(leverage), np.outer(scores, scores), np.eye(len(errors))]
    )
    added = np.eye(len(errors)) * (added_errors / model.noise) ** 2
    variances = likely_variances(parts, added, errors, prior)

    covariance = model.covariance(Shift(*variances[:-1]))
    whitening = np.linalg.inv(np.linalg.cholesky(np.tensordot(variances, parts, 1) + added))
    gains = whitening @ covariance.times(features)
    # Dropping the directions that matter least on these samples only leaves intervals wider.
    seen = gains @ features.T
    leading = np.linalg.eigh(seen @ seen.T)[1][:, -_KEPT_DIRECTIONS:]
    remaining = covariance + Quadratic.along(gains.T @ leading, -1.0)

    precisions = np.sum(whitening**2, axis=0)
    left_out = whitening.T @ whitening @ errors / precisions
    misfit = max(1.0, float(np.mean(left_out**2 * precisions)))
    student = scipy.special.stdtrit(len(errors) + _NOISE_PRIOR_SAMPLES, (1 + LEVEL) / 2)
    scale = misfit * (max(model.coverage_factor, student) * model.noise) ** 2
    return TargetFit(
        correction=model.noise * (whitening @ errors) @ gains,
        squared_width=remaining.plus(variances[-1]) * scale,
        noise_growth=misfit * float(variances[-1]),
        rmse=model.noise * float(np.sqrt(np.mean(left_out**2))),
    )


def likely_variances(parts: Floats, added: Floats, errors: Floats, prior: Prior) -> Floats:
    """Return the posterior's geometric means. ``parts`` has the kernel that each one scales."""
    rows = np.argsort(errors)[:: len(errors) // (_WEIGHED_SAMPLES + 1) + 1]
    grid = prior.median * np.exp(_GRID * prior.log_spread)
    grid[:, -1] = np.maximum(grid[:, -1], _LEAST_NOISE)
    matrices = np.tensordot(grid, parts[:, rows][:, :, rows], 1) + added[rows][:, rows]
    misfits = np.linalg.solve(matrices, errors[rows]) @ errors[rows]
    costs = misfits + np.linalg.slogdet(matrices)[1] + np.vecdot(_GRID, _GRID)
    weights = np.exp((costs.min() - costs) / 2)
    return np.asarray(np.exp(np.average(np.log(grid), axis=0, weights=weights)))
