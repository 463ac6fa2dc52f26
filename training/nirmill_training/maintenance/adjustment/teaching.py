"""Teaches the guards what is ordinary in a harvest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Mask
from nirmill_training.maintenance.evidence import is_odd
from nirmill_training.model_file.harvest_stage import Recentring, Slot
from nirmill_training.validation.guards import Guard, ordinary_from

# From the 90% point of a few scans to a limit, and to what the drift watch takes as ordinary.
_LIMIT_ROOM, _ORDINARY_ROOM = 2.5, 1.5
_MOST_ROOM = 10.0


class Taught(NamedTuple):
    """A harvest's recentring, and its sound scans' ``distances`` after it."""

    recentring: Recentring
    distances: Floats
    limits: Floats

    def applied_to(self, slot: Slot) -> Slot:
        """Return the slot with guards that accept this harvest, and all that they did before."""
        needed = _LIMIT_ROOM * ordinary_from(self.distances @ slot.judging) / self.limits
        return replace(
            slot,
            recentring=self.recentring,
            judging=slot.judging / np.clip(needed, 1, _MOST_ROOM),
            ordinary=np.maximum(slot.ordinary, _ORDINARY_ROOM * ordinary_from(self.distances)),
        )


def odd_scans(
    guard: Guard, limits: Floats, deviations: Floats, rooms: Floats
) -> tuple[Mask, Floats]:
    """Mark the scans that are unlike both the calibration and the others; also give distances.

    ``rooms`` has that of each scan's instrument.
    """
    recentring = _recentring(guard, np.median(deviations, axis=0))
    distances = guard.distances(recentring.apply(deviations))[0] / rooms
    return is_odd(distances, limits), distances


def teach(guard: Guard, limits: Floats, deviations: Floats, rooms: Floats) -> Taught:
    """Learn from the ``deviations`` of a harvest's sound scans."""
    recentring = _recentring(guard, deviations.mean(axis=0))
    return Taught(recentring, guard.distances(recentring.apply(deviations))[0] / rooms, limits)


def _recentring(guard: Guard, centre: Floats) -> Recentring:
    return Recentring(centre, guard.gauge(centre))
