"""How far a scan may be from the calibration spectra, by each of the guard's distances."""

import numpy as np
import scipy

from nirmill_agent.model import Flag
from nirmill_drivers.arrays import Floats

#: The columns of the ``distances`` output, and the flag that each raises.
DISTANCES = {
    "gh": Flag.GH,
    "nh": Flag.NH,
    "residual": Flag.RESIDUAL,
    "peak": Flag.ARTEFACT,
    "level": Flag.LEVEL,
}
# The limits that operators know for GH and NH, and five standard deviations for the level.
_LEAST_LIMITS = np.array([3.0, 1.0, 1e-3, 1e-3, 25.0])
# Multiplies the limits for a harvest that training did not know. In the public sets, most of an
# ordinary new year lies within this, and other grains and instruments beyond.
_NEW_HARVEST_ROOM = np.array([1.75, 1.75, 2.05, 4.0, 1.5])
# The share of ordinary scans beyond each limit, were the distances log-normal.
_TAIL = 0.003
# Noise summed over a thousand channels hardly varies, so the least change in it would be drift.
_LEAST_DRIFT = 1.25


def tail_spreads(n: int) -> float:
    """Return how many standard deviations above the median a limit lies, from ``n`` distances.

    It is Student's bound, since two quantiles tell about as much as a third of them would.
    """
    return float(scipy.special.stdtrit(max(5, n // 3), 1 - _TAIL))


def limits_from(held_out: Floats, upper: float = 0.9) -> Floats:
    """Extend the bulk of the held-out distances to a limit, which a few bad scans cannot move."""
    middle, high = np.quantile(np.log(held_out + 1e-12), [0.5, upper], axis=0)
    spread = (high - middle) / scipy.special.ndtri(upper)
    limits = np.exp(middle + tail_spreads(len(held_out)) * spread)
    return np.asarray(np.maximum(limits, _LEAST_LIMITS))


def ordinary_from(distances: Floats) -> Floats:
    """Return the distances that at least nine scans in ten stay within."""
    middle, high = np.quantile(distances, [0.5, 0.9], axis=0)
    return np.asarray(np.maximum(high, _LEAST_DRIFT * middle))


def harvest_judging(limits: Floats, is_checked: bool) -> Floats:
    """Return the matrix that turns a scan's distances into what the ``limits`` apply to.

    An unchecked harvest gets more room, but there NH counts against the residual's limit too. A new
    year tends to differ in one of the two ways, and another grain in both.
    """
    nh, residual = (list(DISTANCES).index(name) for name in ("nh", "residual"))
    matrix = np.eye(len(limits))
    matrix[nh, residual] = limits[residual] / limits[nh]
    return np.eye(len(limits)) if is_checked else matrix / _NEW_HARVEST_ROOM
