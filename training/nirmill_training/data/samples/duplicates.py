"""Averages the lab's duplicate determinations, and tells them from real disagreements."""

from collections.abc import Sequence

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_drivers.text import counted
from nirmill_training.data.analytes import Analyte
from nirmill_training.wording import figure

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


def one_value_each(named: Indices, target: Analyte, values: Floats) -> Floats:
    """Average the values that differ within a named sample, if they are duplicate determinations.

    Any others stay as they are, and so make samples of their own.
    """
    known = np.isfinite(values)
    distinct = np.unique(np.column_stack([named, values])[known], axis=0)
    keys, starts = np.unique(distinct[:, 0], return_index=True)
    if len(keys) == len(distinct):
        return values
    means = np.full(len(values), np.nan)
    means[keys.astype(int)] = averaged(target, np.split(distinct[:, 1], starts[1:]))
    if reused := int(np.isnan(means[keys.astype(int)]).sum()):
        note(f"{reused} ids count as several samples, since their {target.name} differs.")
    return np.where(known & np.isfinite(means[named]), means[named], values)


def averaged(target: Analyte, determinations: Sequence[Floats]) -> Floats:
    """Return the mean of each sample's determinations of a target, or NaN where they conflict."""
    # About the first value, so that equal values average to exactly themselves.
    means = np.array([it[0] + np.mean(it - it[0]) for it in determinations])
    ranges = np.array(list(map(np.ptp, determinations)))
    is_disputed = ranges > _tolerance(means, ranges[ranges > 0])
    agreeing = [
        it for it, no in zip(determinations, is_disputed, strict=True) if len(it) > 1 and not no
    ]
    if any(map(np.ptp, agreeing)):
        squares, freedom = np.sum([(len(it) * it.var(), len(it) - 1) for it in agreeing], axis=0)
        error = f"{figure(np.sqrt(squares / freedom))} {target.unit or ''}".rstrip()
        note(
            f"Averaged duplicate determinations of {target.name} for "
            f"{counted(len(agreeing), 'sample')}; the lab's own error (SEL) is {error}."
        )
    elif agreeing:
        samples = counted(len(agreeing), "sample has", "samples have")
        note(f"{samples} the same {target.name} twice, which counts once.")
    return np.where(is_disputed, np.nan, means)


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
    if len(ranges) < _FEWEST_DUPLICATES:
        return largest
    # Rows that usually differ as much as samples do are no duplicates: their ids were reused.
    if usual > largest:
        return 0.0
    return max(_HARMLESS * spread, _BEYOND_THE_LABS_ERROR * usual / _MEDIAN_OF_NORMAL)
