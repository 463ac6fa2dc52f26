"""The shape of a scan apart from its level and spread, and whether it has one at all."""

import numpy as np

from nirmill_drivers.arrays import Floats, Mask

_FLAT_SHARE = 0.01
_MIN_SPREAD_AU = 1e-7


def _spreads(absorbance: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(absorbance.std(axis=1))


def least_spread(absorbance: Floats) -> float:
    """Return the spread below which a scan of this material counts as flat."""
    finite = np.nan_to_num(_spreads(absorbance), posinf=0)
    return max(_MIN_SPREAD_AU, _FLAT_SHARE * float(np.median(finite)))


def usable(absorbance: Floats, least: float) -> Mask:
    spread = _spreads(absorbance)
    return np.isfinite(spread) & (spread > least)


def shapes(absorbance: Floats) -> Floats:
    """Centre each usable scan, and scale it to length 1."""
    centred = absorbance - absorbance.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True))
