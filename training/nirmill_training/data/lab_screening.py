"""Finds the lab values that no model may learn from, or be judged by.

A few that lie far off the rest are typos, and are left out. Values that do not follow the readings
at all belong to other samples or columns, and are refused.
"""

from typing import NamedTuple

import numpy as np

from nirmill_agent.model import TargetCard
from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure

#: Among fewer values a mistyped one could not be told from the others.
FEWEST_TO_JUDGE = 5
#: In robust standard deviations.
FAR_OFF = 6.0
#: A normal distribution's standard deviation over its median absolute deviation.
SPREAD_PER_MEDIAN = 1.48
_FEWEST_FOR_A_MEDIAN = 3
# A value is impossible if it lies this share of the calibrated range beyond it, and this many half
# widths from its reading.
_BEYOND_RANGE, _BEYOND_WIDTHS = 0.5, 3.0
# Errors are nonsense if they scatter this many times as much as an unchecked interval allows, and
# this share as much as the readings do. On the public harvests, sound draws seldom reach both.
_OF_INTERVAL, _OF_READINGS = 2.0, 0.75
# The only values that several samples share by their nature.
_PURE = (0, 100)


class Screening(NamedTuple):
    """``doubt`` says why the values as a whole make no sense, if so."""

    is_mistyped: Mask
    doubt: str | None


def far_off(errors: Floats, expected: float) -> Mask:
    """Mark the errors that are typos or mix-ups. Their bias must have been taken off."""
    sizes = np.abs(errors[np.isfinite(errors)])
    if len(sizes) < _FEWEST_FOR_A_MEDIAN:
        return np.zeros(len(errors), dtype=bool)
    return np.asarray(
        np.abs(errors) > FAR_OFF * max(SPREAD_PER_MEDIAN * np.median(sizes), expected)
    )


def screen(
    name: str, card: TargetCard, nir: Floats, lab: Floats, widths: Floats, kinds: Indices
) -> Screening:
    """Set one target's lab values against a model's readings. Each row is a sample.

    ``widths`` are the half widths of unchecked intervals. Each of the ``kinds``, such as a harvest
    on an instrument, may have a bias of its own.
    """
    (low, high), known = card["range"], np.isfinite(lab)
    is_impossible = (np.abs(lab - (low + high) / 2) > (0.5 + _BEYOND_RANGE) * (high - low)) & (
        np.abs(nir - lab) > _BEYOND_WIDTHS * widths
    )
    if 2 * is_impossible.sum() > known.sum():
        return Screening(
            np.zeros_like(known),
            f"most lab values of '{name}' are far outside the model's range of {figure(low)} to "
            f"{figure(high)}; check their column, unit and moisture basis",
        )
    errors = _less_biases(np.where(is_impossible, np.nan, nir - lab), kinds)
    is_mistyped = is_impossible | (far_off(errors, card["rmsecv"]) & (np.abs(errors) > widths))
    kept = known & ~is_mistyped
    return Screening(is_mistyped, _doubt(name, nir[kept], lab[kept], errors[kept], widths[kept]))


def _less_biases(errors: Floats, kinds: Indices) -> Floats:
    known, biases = np.isfinite(errors), np.zeros(len(errors))
    for rows in (np.ones_like(known), *(kinds == kind for kind in np.unique(kinds))):
        if np.sum(rows & known) >= _FEWEST_FOR_A_MEDIAN:
            biases[rows] = np.median(errors[rows & known])
    return errors - biases


def _doubt(name: str, nir: Floats, lab: Floats, errors: Floats, widths: Floats) -> str | None:
    if len(lab) < FEWEST_TO_JUDGE:
        return None
    if np.ptp(lab) == 0 and lab[0] not in _PURE:
        return (
            f"all {len(lab)} lab values of '{name}' are {lab[0]:g}, as in a column that was filled "
            "down; correct them, or add samples that differ"
        )
    scatter, allowed = float(errors.std(ddof=1)), rms(widths) / COVERAGE_FACTOR
    if scatter <= max(_OF_INTERVAL * allowed, _OF_READINGS * nir.std(ddof=1)):
        return None
    return (
        f"the lab values of '{name}' do not follow the scans: even corrected, the readings would "
        f"err by {figure(scatter)}, where {figure(allowed)} is usual on a new harvest. Check "
        "that no columns are swapped and no rows shifted; if the values are right, train again"
    )
