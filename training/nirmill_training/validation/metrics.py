"""The figures by which calibrations are judged. Errors are NIR minus lab."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy

from nirmill_drivers.arrays import Floats, Indices, Mask

# The t-test's level. Held-out correlations vary more than it assumes, so about 1% pass by luck.
_LUCK = 0.003


@dataclass(frozen=True)
class Figures:
    """
    Attributes
    ----------
    n : scans
    rmse : divides by n
    sep : the standard deviation of the errors, over n - 1
    r2 : 1 - SSE/SST, negative for a model worse than the mean
    r : its square root, as the rice paper defines R; None where that is undefined
    rpd : the lab values' standard deviation over ``sep``
    """

    n: int
    rmse: float
    mae: float
    bias: float
    sep: float | None
    r2: float | None
    r: float | None
    rpd: float | None


def figures(predicted: Floats, lab: Floats) -> Figures | None:
    """Compare the rows that have both values; None if there are none."""
    known = np.isfinite(predicted) & np.isfinite(lab)
    if not known.any():
        return None
    errors, lab = predicted[known] - lab[known], lab[known]
    varies = np.ptp(lab) > 0
    sep = float(errors.std(ddof=1)) if len(errors) > 1 else None
    r2 = float(1 - np.mean(errors**2) / lab.var()) if varies else None
    return Figures(
        n=len(errors),
        rmse=rms(errors),
        mae=float(np.abs(errors).mean()),
        bias=float(errors.mean()),
        sep=sep,
        r2=r2,
        r=float(np.sqrt(r2)) if r2 is not None and r2 >= 0 else None,
        rpd=float(lab.std(ddof=1) / sep) if sep and varies else None,
    )


def rms(errors: Floats) -> float:
    return float(np.sqrt(np.nanmean(errors**2)))


def group_means(values: Floats, groups: Indices) -> Floats:
    """Average the rows of each group, in the order of the groups' numbers."""
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, index, values)
    return (sums.T / sizes).T


def has_skill(held_out: Floats, lab: Floats, repeats: Indices) -> bool:
    """Whether held-out predictions beat the mean, by more than luck would."""
    known = np.isfinite(held_out) & np.isfinite(lab)
    predicted, truth = (group_means(column[known], repeats[known]) for column in (held_out, lab))
    if len(truth) < 3 or np.ptp(predicted) == 0 or rms(held_out - lab) >= np.nanstd(lab):
        return False
    freedom = len(truth) - 2
    t = scipy.special.stdtrit(freedom, 1 - _LUCK)
    return bool(np.corrcoef(predicted, truth)[0, 1] > t / np.sqrt(freedom + t**2))


@dataclass(frozen=True)
class Rate:
    """The share of samples judged rightly, with its exact 95% interval."""

    rate: float
    low: float
    high: float
    samples: int


RATE_COLUMNS = tuple(Rate.__annotations__)


def sample_rate(is_right: Mask, repeats: Indices) -> Rate | None:
    """Count each sample once, by the share of its scans that are right; None without scans."""
    if not len(is_right):
        return None
    shares = group_means(is_right.astype(float), repeats)
    return Rate(float(shares.mean()), *proportion_interval(shares.sum(), len(shares)), len(shares))


def proportion_interval(hits: float, n: float) -> tuple[float, float]:
    """Return the exact (Clopper-Pearson) 95% interval of ``hits`` out of ``n``."""
    low = scipy.special.betaincinv(hits, n - hits + 1, 0.025) if hits > 0 else 0.0
    high = scipy.special.betaincinv(hits + 1, n - hits, 0.975) if hits < n else 1.0
    return float(low), float(high)
