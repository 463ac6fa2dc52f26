"""Averages the lab's duplicate determinations, and tells them from real disagreements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, Mask
from nirmill_drivers.audience import note
from nirmill_training.data.lab.analytes import Analyte
from nirmill_training.wording import figure, listing

# Fewer duplicates do not show the lab's usual error; fewer samples, the spread between samples.
_FEWEST_DUPLICATES, _FEWEST_SAMPLES = 5, 8
# The median difference of two normal values is 0.6745 of that difference's standard deviation.
_MEDIAN_OF_NORMAL = 0.6745
# In standard deviations of a difference. The median of a few duplicates is rough, hence the room.
_BEYOND_THE_LABS_ERROR = 5.0
# In standard deviations between samples: a difference too small to matter, and one too large.
_HARMLESS, _TOO_LARGE = 0.25, 0.6
# As a share of the value: about the repeatability limit of the methods for protein and moisture.
_REPEATABLE = 0.03


class Averaged(NamedTuple):
    """
    Attributes
    ----------
    values : each sample's mean; NaN if it has no determination, or is disputed
    duplicated, disputed : the samples with several determinations that agree, and that do not
    lab_error : the pooled standard deviation of one determination (SEL), if any differ
    """

    values: Floats
    duplicated: Mask
    disputed: Mask
    lab_error: float | None


def average(determinations: Sequence[Floats]) -> Averaged:
    """Take each sample's determinations of one target, none of them blank."""
    sizes = np.array(list(map(len, determinations)))
    means, ranges, squares = np.full((3, len(sizes)), np.nan)
    for row in np.flatnonzero(sizes).tolist():
        values = determinations[row]
        # About the first value, so that equal values average to exactly themselves.
        means[row] = values[0] + np.mean(values - values[0])
        ranges[row], squares[row] = np.ptp(values), np.sum((values - means[row]) ** 2)
    disputed = ranges > _tolerance(means[sizes > 0], ranges[ranges > 0])
    duplicated = (sizes > 1) & ~disputed
    lab_error = None
    if (sum_of_squares := squares[duplicated].sum()) > 0:
        lab_error = float(np.sqrt(sum_of_squares / np.sum(sizes[duplicated] - 1)))
    return Averaged(np.where(disputed, np.nan, means), duplicated, disputed, lab_error)


def note_duplicates(
    analyte: Analyte, samples: Sequence[str], determinations: Sequence[Floats], averaged: Averaged
) -> None:
    if n := int(averaged.duplicated.sum()):
        error = f"{figure(averaged.lab_error)} {analyte.unit or ''}".rstrip()
        note(
            f"Averaged duplicate determinations of {analyte.name} for {n} samples; "
            f"the lab's own error (SEL) is {error}."
            if averaged.lab_error
            else f"{n} samples have the same {analyte.name} in duplicate rows, which counts once."
        )
    if disputed := np.flatnonzero(averaged.disputed).tolist():
        shown = [
            f"{samples[at]} ({' and '.join(f'{it:.5g}' for it in determinations[at][:4])})"
            for at in disputed
        ]
        note(
            f"{len(shown)} samples have conflicting values of {analyte.name}, which are left out: "
            f"{listing(shown, 50)}"
        )


def _tolerance(means: Floats, ranges: Floats) -> float:
    """Return how far the determinations of one sample may lie apart."""
    if not len(ranges):
        return 0.0
    repeatable = _REPEATABLE * float(np.median(np.abs(means)))
    if len(means) < _FEWEST_SAMPLES:
        return repeatable
    # By quartiles, since the typos that are looked for would inflate a standard deviation.
    spread = float(np.diff(np.quantile(means, [0.25, 0.75]))[0] / (2 * _MEDIAN_OF_NORMAL))
    largest = max(repeatable, _TOO_LARGE * spread)
    usual = float(np.median(ranges))
    # Rows that usually differ as much as samples do are no duplicates, but a reused id.
    if len(ranges) < _FEWEST_DUPLICATES or usual > largest:
        return largest
    return max(_HARMLESS * spread, _BEYOND_THE_LABS_ERROR * usual / _MEDIAN_OF_NORMAL)
