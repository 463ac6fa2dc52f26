"""95% prediction intervals from held-out errors."""

import numpy as np
import scipy

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import group_means, rms

LEVEL = 0.95
#: With fewer samples, validation also learns from halves of them.
FEW_SAMPLES = 30
# With few samples, the held-out error may be far too low by luck. The error from half of them shows
# how much the model still depends on each one. These figures kept every draw of 15 from the public
# wheat set above 75% inside its intervals.
_SHARE_OF_HALVES_ERROR, _LEAST_FACTOR, _MOST_FACTOR = 0.7, 1.4, 4.0
# The allowance holds in full up to this many samples, and then falls with the cube of their number.
_FULL_ALLOWANCE_SAMPLES = 15


def small_sample_factor(errors: Floats, from_halves: Floats, repeats: Indices) -> float:
    """Return how far a calibration's true error may lie above its held-out one.

    Parameters
    ----------
    errors : each row's held-out error, or NaN
    from_halves : the errors when learning from half the samples, of any shape; perhaps none
    """
    known = np.isfinite(errors)
    errors, repeats = errors[known], repeats[known]
    variance = group_means(errors**2, repeats).mean() + 1e-300
    ratio = rms(from_halves) / np.sqrt(variance) if np.isfinite(from_halves).any() else 0.0
    full = np.clip(_SHARE_OF_HALVES_ERROR * ratio, _LEAST_FACTOR, _MOST_FACTOR)
    factor = 1 + (full - 1) * min(1.0, _FULL_ALLOWANCE_SAMPLES / n_groups(repeats)) ** 3
    # The rest of the variance is the scatter of repeat scans, which is well known.
    between_samples = np.mean(group_means(errors, repeats) ** 2) / variance
    return float(np.sqrt(1 + between_samples * (factor**2 - 1)))


def half_width(errors: Floats, groups: Indices) -> float:
    """Return the wider of Student's bound and the conformal one; repeats do not count as samples.

    Student's widens where samples are few. The conformal rank, which needs 19, follows heavy tails.
    """
    known = np.isfinite(errors)
    errors, groups = np.abs(errors[known]), groups[known]
    n = n_groups(groups)
    student = scipy.special.stdtrit(n, (1 + LEVEL) / 2) * np.sqrt(
        group_means(errors**2, groups).mean()
    )
    conformal = exceedance_limit(errors, groups, 1 - LEVEL) if n >= samples_needed(1 - LEVEL) else 0
    return float(max(student, conformal))


def samples_needed(rate: float) -> int:
    """Return how many independent samples a limit with this exceedance rate needs."""
    return int(np.ceil(1 / rate - 1 - 1e-9))


def exceedance_limit(scores: Floats, groups: Indices, rate: float) -> float:
    """Return the limit that a new sample's score exceeds at ``rate``, from held-out scores.

    That is the score of rank (n + 1)(1 - rate), interpolated; a group's scans share one rank.
    """
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    ranks = np.cumsum(1 / sizes[index][order])
    # Between logarithms, so that one wild score cannot drag the limit far.
    logs = np.log(np.maximum(scores[order], 1e-300))
    return float(np.exp(np.interp((len(sizes) + 1) * (1 - rate), ranks, logs)))
