"""Finds corrupt scans before they can bend a model or blind its guards.

Only gross faults are left out. Everything doubtful is listed, whether left out or not.
"""

from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.validation.guard_limits import DISTANCES, limits_from
from nirmill_training.validation.guards import Guard, fit_guard
from nirmill_training.wording import figure

# A scan this many times beyond a guard's limit is left out; beyond the second, it is listed.
_CORRUPT, _UNUSUAL = 8.0, 2.0
# If a larger share of the scans looks corrupt, they are another kind of sample, and stay.
_MOST_CORRUPT_SHARE = 0.25
# The worst scans hide the next worst, so the guard is fitted again without them.
_ROUNDS = 4
# Limits from the best 70% of the scans are too tight for sound ones, so they are widened this much.
_ROBUST_SHARE, _ROBUST_WIDENING = 0.7, 20.0


@dataclass(frozen=True)
class Screened:
    """The scans that remain, their guard, and each one's held-out distances."""

    data: Dataset
    guard: Guard
    distances: Floats
    suspects: list[Suspect]


def screen_scans(data: Dataset, seed: int) -> Screened:
    data, suspects = data.without_unusable()
    least_kept = (1 - _MOST_CORRUPT_SHARE) * len(data)
    for rounds_left in reversed(range(_ROUNDS)):
        guard, distances = fit_guard(data.absorbance, data.groups, seed)
        excess = _excess(distances)
        worst = excess.max(axis=1)
        good = worst <= _CORRUPT
        if good.all() or good.sum() < least_kept or not rounds_left:
            break
        suspects += [_far(data, row, excess[row], True) for row in np.flatnonzero(~good).tolist()]
        data = data.take(good)
    suspects += [
        _far(data, row, excess[row], False) for row in np.flatnonzero(worst > _UNUSUAL).tolist()
    ]
    return Screened(data, guard, distances, suspects)


def _excess(distances: Floats) -> Floats:
    """Return held-out distances as multiples of their limits."""
    # Where over a tenth of the scans are bad, they lift the usual limits themselves.
    robust = _ROBUST_WIDENING * limits_from(distances, upper=_ROBUST_SHARE)
    return distances / np.minimum(limits_from(distances), robust)


def _far(data: Dataset, row: int, excess: Floats, left_out: bool) -> Suspect:
    name = list(DISTANCES)[excess.argmax()]
    reason = f"the scan is unlike the others ({name} is {figure(excess.max())} times its limit)"
    return Suspect(data.samples[row], reason, left_out)
