"""Puts the scans of several files or instruments on one axis."""

from collections.abc import Sequence

import numpy as np

from nirmill_drivers.arrays import Floats, Mask, median
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.meaning.block import few
from nirmill_drivers.formats.tables.columns import stack_columns
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM, Spectra

# Pairs of (share of the usual range that is missing, most share of all scans) that make short
# scans strays. Instruments of one kind differ by less than the smaller loss.
_STRAYS = ((0.02, 0.1), (0.1, 1 / 3))


def join(parts: Sequence[Spectra], wavelengths_nm: Floats | None = None) -> Spectra:
    """Stack scans on the first part's axis, within the range that they have in common.

    Where the parts differ in axis or quantity, the result is absorbance in nm. A few stray
    scans that are much shorter than the rest do not narrow it: their missing points are NaN.
    Parts that differ go straight to ``wavelengths_nm``, if given, and are not interpolated twice.
    """
    first = parts[0]
    if len(parts) == 1:
        return first
    samples = [sample for part in parts for sample in part.samples]
    columns = stack_columns([(len(part), part.columns) for part in parts])
    origin = origin_of(parts)
    if all(_alike(first, part) for part in parts):
        values = np.concatenate([part.values for part in parts])
        return Spectra(values, first.axis, samples, first.unit, first.quantity, columns, origin)
    axis = _axis_of_most(parts) if wavelengths_nm is None else wavelengths_nm
    values = np.concatenate([_absorbance_where_covered(part, axis) for part in parts])
    return Spectra(values, axis, samples, columns=columns, origin=origin)


def origin_of(parts: Sequence[Spectra]) -> str:
    others = len({part.origin for part in parts}) - 1
    return f"{parts[0].origin} and {others} more" if others else parts[0].origin


def common_axis(axes_nm: Sequence[Floats]) -> Floats:
    """Return the points of the first axis that all cover; the axes ascend.

    An axis with under half the points of a typical one is not taken as the first.
    """
    low, high = max(axis[0] for axis in axes_nm), min(axis[-1] for axis in axes_nm)
    covered = [axis[_within(axis, low, high)] for axis in axes_nm]
    least = median([len(axis) for axis in covered]) / 2
    return next(axis for axis in covered if len(axis) >= least)


def _axis_of_most(parts: Sequence[Spectra]) -> Floats:
    """Return the axis that all parts but the strays cover, with a note if any is changed."""
    axes = [part.wavelengths_nm for part in parts]
    ends = np.array([axis[[0, -1]] for axis in axes])
    counts = np.array([len(part) for part in parts])
    low, high = median(np.repeat(ends, counts, axis=0), axis=0)
    shared = np.minimum(ends[:, 1], high) - np.maximum(ends[:, 0], low)
    is_stray = np.zeros(len(parts), dtype=bool)
    for loss, most in _STRAYS:
        is_short = shared < (1 - loss) * (high - low)
        if counts[is_short].sum() <= most * counts.sum():
            is_stray |= is_short
    kept = np.flatnonzero(~is_stray)
    axis = common_axis([axes[at] for at in kept])
    latest, earliest = kept[ends[kept, 0].argmax()], kept[ends[kept, 1].argmin()]
    if len(axis) < 3:
        raise InputError(
            "no_shared_range",
            "{origin} ends at {first_end_nm:.6g} nm and {other_origin} starts at "
            "{other_start_nm:.6g} nm, so they share no range; "
            "use files from one kind of instrument",
            origin=parts[earliest].origin,
            first_end_nm=ends[earliest, 1],
            other_origin=parts[latest].origin,
            other_start_nm=ends[latest, 0],
        )
    span = f"{axis[0]:.6g}-{axis[-1]:.6g} nm"
    if is_stray.any():
        strays = few([parts[at].origin[-40:] for at in np.flatnonzero(is_stray).tolist()])
        note(f"Too short for the other scans' {span}, and so blank in part: {strays}.")
    if any(len(axes[at]) != len(axis) for at in kept):
        limits = few([parts[at].origin[-40:] for at in (latest, earliest)])
        note(f"The axes differ: resampled to {len(axis)} points within {span}, as in {limits}.")
    return axis


def _absorbance_where_covered(part: Spectra, axis: Floats) -> Floats:
    covered = _within(axis, *part.wavelengths_nm[[0, -1]])
    if covered.all():
        return part.absorbance(axis)
    values = np.full((len(part), len(axis)), np.nan)
    if covered.any():
        values[:, covered] = part.absorbance(axis[covered])
    return values


def _within(axis: Floats, low: float, high: float) -> Mask:
    return (axis >= low - AXIS_TOLERANCE_NM) & (axis <= high + AXIS_TOLERANCE_NM)


def _alike(one: Spectra, other: Spectra) -> bool:
    same_kind = (one.unit, one.quantity) == (other.unit, other.quantity)
    same_size = one.axis.shape == other.axis.shape
    return same_kind and same_size and np.allclose(one.axis, other.axis, rtol=5e-6, atol=0)
