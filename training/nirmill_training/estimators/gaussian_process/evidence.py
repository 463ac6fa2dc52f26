"""Chooses a Gaussian process's variances by maximising its marginal likelihood.

The covariance of the standardised lab values is a weighted sum of linear kernels (one for each
interval of each recipe), a Matern 5/2 kernel, a constant and noise. Weighing intervals is interval
selection made soft: a prior keeps the weights alike unless the data say otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from nirmill_drivers.arrays import Floats

#: The prior variance of the mean.
CONSTANT = 10.0
_LEAST_NOISE = 1e-7
_LOG_BOUND = 14.0
# Prior means and standard deviations of the logarithms.
_WEIGHT_MEAN, _SHARED_SPREAD, _RECIPE_SPREAD = 1.0, 5.0, 2.0
_NOISE_CURVE_LENGTH_MEAN = (0.0, 0.0, 1.5)
_NOISE_CURVE_LENGTH_SPREAD = (1e3, 3.0, 1.0)
# The weights of two intervals this far apart, as a share of the axis, correlate by 1/e.
_BAND_WIDTH = 0.05


@dataclass(frozen=True)
class Block:
    """Independent samples: flattened linear kernels (kernels, n * n), distances (n, n), values."""

    kernels: Floats
    distances: Floats
    values: Floats


@dataclass(frozen=True)
class Variances:
    """Of each linear kernel, the noise and the Matern kernel; and the latter's length scale."""

    weights: Floats
    noise: float
    curve: float
    length: float

    @classmethod
    def from_logs(cls, logs: Floats) -> "Variances":
        noise, curve, length = np.exp(logs[-3:]).tolist()
        return cls(np.exp(logs[:-3]), noise + _LEAST_NOISE, curve, length)


def matern(scaled: Floats) -> Floats:
    """Return the Matern 5/2 correlation at distances times sqrt(5) over the length."""
    return (1 + scaled * (1 + scaled / 3)) * np.exp(-scaled)


def weight_prior(n_recipes: int, n_intervals: int, spread: float, band_spread: float) -> Floats:
    """Return the prior covariance of the linear kernels' log weights.

    Parameters
    ----------
    spread : the standard deviation of each kernel's own part
    band_spread : that of a part shared by all kernels near one wavelength, whatever their recipe
    """
    recipes, intervals = np.divmod(np.arange(n_recipes * n_intervals), n_intervals)
    apart = np.abs(intervals - intervals[:, None]) / n_intervals
    return np.asarray(
        spread**2 * np.eye(len(recipes))
        + band_spread**2 * np.exp(-apart / _BAND_WIDTH)
        + _RECIPE_SPREAD**2 * (recipes == recipes[:, None])
        + _SHARED_SPREAD**2
    )


def maximise(
    blocks: Sequence[Block], covariance: Floats, block_weight: float, start: Variances | None = None
) -> Variances:
    """Find the most probable variances.

    Parameters
    ----------
    covariance : from `weight_prior`
    block_weight : below 1 where the blocks are repeat scans of the same samples
    """
    n_kernels = len(covariance)
    start = start or Variances(np.full(n_kernels, 7.0), noise=0.05, curve=0.4, length=4.5)
    precision = np.diag(np.append(np.zeros(n_kernels), np.power(_NOISE_CURVE_LENGTH_SPREAD, -2)))
    precision[:-3, :-3] = np.linalg.inv(covariance)
    mean = np.append(np.full(n_kernels, _WEIGHT_MEAN), _NOISE_CURVE_LENGTH_MEAN)

    def cost(logs: Floats) -> tuple[float, Floats]:
        gradient = precision @ (logs - mean)
        value = float((logs - mean) @ gradient) / 2
        for block in blocks:
            block_value, block_gradient = negative_log_likelihood(block, Variances.from_logs(logs))
            value += block_weight * block_value
            gradient += block_weight * block_gradient
        return value, gradient

    found = minimize(
        cost,
        np.log([*start.weights, start.noise, start.curve, start.length]),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_LOG_BOUND, _LOG_BOUND)] * len(mean),
        # A slope of a tenth of a nat per e-fold is far below the variances' own uncertainty.
        options={"maxiter": 60, "ftol": 1e-5, "gtol": 0.1},
    )
    return Variances.from_logs(found.x)


def negative_log_likelihood(block: Block, variances: Variances) -> tuple[float, Floats]:
    """Return its value, less a constant, and its gradient by the log variances."""
    n = len(block.values)
    scaled = block.distances.ravel() * (np.sqrt(5) / variances.length)
    decay = variances.curve * np.exp(-scaled)
    bend = scaled * scaled / 3 * decay
    curve = (1 + scaled) * decay + bend
    covariance = variances.weights @ block.kernels + curve + CONSTANT
    covariance[:: n + 1] += variances.noise
    factor, failed = dpotrf(covariance.reshape(n, n).T, lower=True, overwrite_a=True)
    if failed:
        return 1e9, np.zeros(len(variances.weights) + 3)
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    # Only one triangle of the inverse is filled, which is all that a symmetric product needs.
    half_inverse = dpotri(factor, lower=True, overwrite_c=True)[0].T
    np.einsum("ii->i", half_inverse)[:] /= 2
    dual = half_inverse @ block.values + block.values @ half_inverse
    pull = (half_inverse - np.outer(dual / 2, dual)).ravel()
    others = (pull[:: n + 1].sum() * variances.noise, pull @ curve, pull @ (bend * (1 + scaled)))
    gradient = np.append(block.kernels @ pull * variances.weights, others)
    return float(dual @ block.values + log_determinant) / 2, gradient
