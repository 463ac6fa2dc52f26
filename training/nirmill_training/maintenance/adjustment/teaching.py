"""Teaches the guards what is ordinary in a harvest."""

from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Mask
from nirmill_training.model_file.harvest_stage import Recentring
from nirmill_training.validation.guards import NEW_HARVEST_ROOM, Guard, ordinary_from

# A scan is odd if it is this many times as far out as both its limit and the harvest's median scan.
_ODD_OF_LIMIT, _ODD_OF_MEDIAN = 3.0, 10.0
# From the 90% point of a few scans to a limit, and to what the drift watch takes as ordinary.
_LIMIT_ROOM, _ORDINARY_ROOM = 2.5, 1.5
_MOST_ROOM = 10.0


class Taught(NamedTuple):
    """``room`` and ``ordinary`` are the least that a `Slot` needs for this harvest."""

    recentring: Recentring
    room: Floats
    ordinary: Floats


def odd_scans(guard: Guard, limits: Floats, deviations: Floats) -> tuple[Mask, Floats]:
    """Mark the scans that are unlike both the calibration and the others; also give distances."""
    recentring = _recentring(guard, np.median(deviations, axis=0))
    distances = guard.distances(recentring.apply(deviations))[0]
    bound = np.maximum(
        _ODD_OF_LIMIT * NEW_HARVEST_ROOM * limits, _ODD_OF_MEDIAN * np.median(distances, axis=0)
    )
    return (distances > bound).any(axis=1), distances


def teach(guard: Guard, limits: Floats, deviations: Floats) -> Taught:
    """Learn from the ``deviations`` of a harvest's sound scans."""
    recentring = _recentring(guard, deviations.mean(axis=0))
    usual = ordinary_from(guard.distances(recentring.apply(deviations))[0])
    room = np.minimum(_LIMIT_ROOM * usual / limits, _MOST_ROOM)
    return Taught(recentring, room, _ORDINARY_ROOM * usual)


def _recentring(guard: Guard, centre: Floats) -> Recentring:
    return Recentring(centre, guard.gauge(centre))
