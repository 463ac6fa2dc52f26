"""95% prediction intervals from held-out errors, wider for unusual spectra."""

import numpy as np
from scipy import stats

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guards import DISTANCES
from nirmill_training.validation.metrics import group_means

LEVEL = 0.95
# The share of a typical scan's error variance that grows with each distance.
_GROWTH = np.array([{"gh": 0.2, "residual": 0.2}.get(name, 0.0) for name in DISTANCES])


def fit_widths(errors: Floats, distances: Floats, groups: Indices) -> tuple[Floats, Floats]:
    """Return the floor and slopes of the squared half widths, from held-out (rows, targets)."""
    floor, slopes = spread_widths(np.ones(1), distances)
    scaled = errors / np.sqrt(floor + distances @ slopes)
    return spread_widths(np.array([half_width(column, groups) for column in scaled.T]), distances)


def spread_widths(half_widths: Floats, distances: Floats) -> tuple[Floats, Floats]:
    """Return the floor and slopes that give these half widths to a typical scan."""
    slopes = _GROWTH / np.maximum(np.median(distances, axis=0), 1e-12)
    return (1 - _GROWTH.sum()) * half_widths**2, np.outer(slopes, half_widths**2)


def half_width(errors: Floats, groups: Indices) -> float:
    """Return the wider of Student's bound and the conformal one; repeats do not count as samples.

    Student's widens where samples are few. The conformal rank, which needs 19, follows heavy tails.
    """
    known = np.isfinite(errors)
    errors, groups = np.abs(errors[known]), groups[known]
    n = n_groups(groups)
    student = stats.t.ppf((1 + LEVEL) / 2, n) * np.sqrt(group_means(errors**2, groups).mean())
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
