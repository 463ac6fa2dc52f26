"""95% prediction intervals from held-out errors."""

import numpy as np
import scipy

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import group_means

LEVEL = 0.95
#: The half width of such an interval for normal errors, in standard deviations.
NORMAL_REACH = 1.96
# A draw of few samples may miss whole kinds of sample, which no held-out error shows. Widths grow
# by this share up to this many samples, and beyond it the share falls with the cube of their number.
# That kept nearly every draw of 15 from the public wheat, barley and meat sets above 75% inside.
_FEW_SAMPLES, _FEW_SAMPLES_ALLOWANCE = 15, 0.8


def small_sample_factor(n_samples: int, own_share: float = 1.0) -> float:
    """Return how far a calibration's true error may lie above its held-out one.

    ``own_share`` of the error variance is the samples' own. The rest is the scatter of repeat
    scans, which the repeats have measured well.
    """
    factor = 1 + _FEW_SAMPLES_ALLOWANCE * min(1.0, _FEW_SAMPLES / n_samples) ** 3
    return float(np.sqrt(1 + own_share * (factor**2 - 1)))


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
