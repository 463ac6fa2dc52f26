"""Turns a reader's block into `Spectra`: settles its axis, and says what was concluded."""

from dataclasses import replace

import numpy as np

from nirmill_drivers.arrays import Floats, median
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.hints import Hints, axis_ends
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.meaning.quantity import settle_quantity
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import AxisUnit, Spectra

#: Every axis that is read, in nm or cm-1, lies within these numbers.
AXIS_RANGE = (150.0, 30_000.0)

_NIR_NM = (700.0, 2800.0)
_LEAST_WAVENUMBER = 3000.0
# Detectors overlap by a small part of the range; more repeats are a second block of values.
_MOST_REPEATED_SHARE = 0.2


def settle(block: Block, source: Source) -> tuple[Spectra, str]:
    """Give a block its axis and quantity, or raise `InputError` with the option that would."""
    if block.axis.size < 2 or not len(block.samples):
        raise source.error("no_spectra", "there are no spectra in it; export it again")
    if source.guessed_encoding:
        block = block.remark(source.guessed_encoding)
    try:
        block, unit = _settle_axis(block, source.hints)
        wavelengths_nm = block.axis if unit is AxisUnit.NM else 1e7 / block.axis
        quantity, reason = settle_quantity(block, wavelengths_nm, source.hints)
    except InputError as error:
        raise source.error(error) from None
    block = block.remark(f"{quantity} ({reason})")
    values, origin = block.values, str(source.path)
    if block.fault:
        block, values = block.remark(f"invalid, since {block.fault}"), np.full_like(values, np.nan)
    spectra = Spectra(values, block.axis, block.samples, unit, quantity, block.columns, origin)
    return spectra, "; ".join(block.remarks)


def is_counter(axis: Floats) -> bool:
    """Whether whole numbers go in steps of one: channels, samples, or a few instruments' nm."""
    return len(axis) > 1 and bool(median(np.abs(np.diff(axis))) == 1 and (axis % 1 == 0).all())


def is_channel_numbers(axis: Floats, unit: AxisUnit | None) -> bool:
    """Whether these numbers, which the file or the user calls ``unit``, cannot be wavelengths."""
    if not is_counter(axis):
        return unit is None and bool(axis.min() < AXIS_RANGE[0])
    return bool(axis.min() < AXIS_RANGE[0] or (unit is None and axis.max() < _NIR_NM[0]))


def _settle_axis(block: Block, hints: Hints) -> tuple[Block, AxisUnit]:
    """Return the block on its true axis, with a remark on it, and the unit."""
    axis, unit, reason = block.axis, block.unit or hints.axis, ""
    if np.isfinite(axis).all() and _needs_range(axis, unit, hints.wavelengths):
        if hints.wavelengths is None:
            raise InputError(
                "axis_of_channels",
                "its axis, {first:g} to {last:g}, holds channel numbers and not wavelengths; "
                "give the first and the last wavelength, as in {example}",
                first=axis[0],
                last=axis[-1],
                example=option("wavelengths", "1100-2300"),
            )
        first, last = axis_ends(hints.wavelengths)
        axis = first + (axis - axis.min()) * (last - first) / np.ptp(axis)
        unit, reason = hints.axis, " (as given, evenly spaced)"
    if not (np.isfinite(axis) & (axis > 0)).all():
        raise InputError(
            "axis_not_positive", "the axis must hold positive numbers; export the file again"
        )
    unit = unit or _likely_unit(axis, hints.usual_unit)
    block = replace(block, axis=axis).remark(f"{axis.min():.6g}-{axis.max():.6g} {unit}{reason}")
    return _merge_overlap(block, unit), unit


def _needs_range(axis: Floats, unit: AxisUnit | None, wavelengths: str | None) -> bool:
    """Whether the axis holds channel numbers, which the ``wavelengths`` option must replace."""
    if axis.min() < axis.max() and is_channel_numbers(axis, unit):
        return True
    # Channels that were cut from a longer scan start anywhere, so only the user can tell.
    ends = [axis.min(), axis.max()]
    return wavelengths is not None and is_counter(axis) and sorted(axis_ends(wavelengths)) != ends


def _likely_unit(axis: Floats, usual: AxisUnit | None) -> AxisUnit:
    low, high = axis.min(), axis.max()
    if high <= _NIR_NM[1]:
        return AxisUnit.NM
    if low >= _LEAST_WAVENUMBER:
        return AxisUnit.WAVENUMBER
    # An interferometer samples evenly in cm-1, and that still shows once the axis is in nm.
    if _is_even(1 / axis) and not _is_even(axis):
        return AxisUnit.NM
    if _is_even(axis) and high >= 3500:
        return AxisUnit.WAVENUMBER
    if usual is None:
        raise InputError(
            "axis_unit_unclear",
            "an axis of {low:g} to {high:g} could be nm or cm-1; say which with {axis_option}",
            low=low,
            high=high,
            axis_option=option("axis"),
        )
    return usual


def _is_even(axis: Floats) -> bool:
    steps = np.diff(np.sort(axis))
    return bool(np.mean(np.abs(steps - median(steps)) <= 0.05 * median(steps)) > 0.9)


def _merge_overlap(block: Block, unit: AxisUnit) -> Block:
    """Average the points that two detectors both measured."""
    axis, place, counts = np.unique(block.axis, return_inverse=True, return_counts=True)
    if not (repeated := np.flatnonzero(counts > 1)).size:
        return block
    steps = np.diff(axis)
    # A mistyped header leaves a hole beside its twin, which overlapping detectors do not.
    beside = steps[np.clip([repeated - 1, repeated], 0, len(steps) - 1)] if steps.size else steps
    if repeated.size > _MOST_REPEATED_SHARE * len(axis) or (
        repeated.size == 1 and beside.max() == 2 * beside.min() == 2 * median(steps)
    ):
        raise InputError(
            "axis_point_twice",
            "{point:g} {unit} appears twice in the axis, and not where detectors overlap; "
            "correct the header, or keep only one block of values",
            point=axis[repeated[0]],
            unit=unit,
        )
    sums = np.zeros((len(axis), len(block.values)))
    np.add.at(sums, place, block.values.T)
    merged = replace(block, axis=axis, values=np.ascontiguousarray(sums.T / counts))
    return merged.remark(f"overlapping points averaged, from {axis[repeated[0]]:g} {unit}")
