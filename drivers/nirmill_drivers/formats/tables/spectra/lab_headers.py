"""Separates lab columns with numbers for headers, such as sieves and years, from the spectrum."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nirmill_drivers.arrays import Floats, Indices, Mask, median
from nirmill_drivers.audience import option
from nirmill_drivers.formats.hints import axis_ends
from nirmill_drivers.formats.meaning.axis import is_channel_numbers, is_counter
from nirmill_drivers.formats.meaning.block import Block, few, some_scans
from nirmill_drivers.formats.meaning.quantity import MOST_ABSORBANCE
from nirmill_drivers.formats.source import Source

# So many points in a row, evenly spaced, are no coincidence.
_LEAST_RUN = 8
# A step this many times its neighbours ends a run.
_JUMP_FACTOR = 4
_MOST_LAB_COLUMNS = 30


def without_lab_columns(source: Source, block: Block) -> Block:
    """Move points that continue neither the axis nor the spectrum into the other columns."""
    block = _within_stated_range(source, block)
    with np.errstate(all="ignore"):
        levels = _typical(some_scans(block.values))
        is_lab = _towering_ends(levels)
        rest = np.flatnonzero(~is_lab)
        is_lab[rest], is_doubtful = _off_the_spectrum(block.axis[rest], levels[rest])
    if is_doubtful.any() and source.hints.wavelengths is None:
        sure = block.axis[rest][~is_doubtful & ~is_lab[rest]]
        raise source.error(
            f"the headers {_listed(block.axis[rest][is_doubtful])} stand apart from the other "
            "wavelengths, and may be lab values; give the first and the last wavelength, as in "
            f"{option('wavelengths', f'{sure.min():g}-{sure.max():g}')}"
        )
    return _moved_out(block, is_lab)


def _within_stated_range(source: Source, block: Block) -> Block:
    """On an axis of real wavelengths, the ``wavelengths`` option says which are the spectrum."""
    axis, stated = block.axis, source.hints.wavelengths
    if stated is None or is_channel_numbers(axis, source.hints.axis):
        return block
    low, high = sorted(axis_ends(stated))
    slack = median(np.abs(np.diff(axis))) / 2
    if max(np.abs(axis - low).min(), np.abs(axis - high).min()) <= slack:
        return _moved_out(block, (axis < low - slack) | (axis > high + slack))
    if is_counter(axis):
        return block
    raise source.error(
        f"its own wavelengths, {axis.min():g} to {axis.max():g}, do not include both ends of "
        f"{option('wavelengths', stated)}; correct the option, or leave it out"
    )


def _typical(scans: Floats) -> Floats:
    """Return each channel's median; NaN where no scan has a value."""
    ranked = np.sort(np.where(np.isfinite(scans), scans, np.nan), axis=0)
    middle = np.maximum(np.isfinite(ranked).sum(axis=0) - 1, 0) // 2
    medians: Floats = ranked[middle, np.arange(scans.shape[1])]
    return medians


def _towering_ends(levels: Floats) -> Mask:
    """Find columns at either end that no absorbance reaches, and that the spectrum jumps from."""
    is_lab = np.zeros(len(levels), dtype=bool)
    sizes = np.nan_to_num(np.abs(levels))
    is_tall = sizes > max(MOST_ABSORBANCE, 10 * median(sizes))
    for flip in (1, -1):
        count = int(np.argmin(is_tall[::flip]))
        if count and sizes[::flip][count - 1] > _JUMP_FACTOR * sizes[::flip][count]:
            is_lab[::flip][:count] = True
    return is_lab


def _off_the_spectrum(axis: Floats, levels: Floats) -> tuple[Mask, Mask]:
    """Judge each run of points against the longest; return the lab and the doubtful points."""
    is_lab, is_doubtful = np.zeros((2, len(axis)), dtype=bool)
    runs = _runs(axis)
    main = max(runs, key=len)
    main = main[np.isfinite(levels[main])]
    if len(main) < _LEAST_RUN or len(runs) == 1:
        return is_lab, is_doubtful
    span, step = np.ptp(levels[main]), np.abs(np.diff(axis[main])).max()
    long_runs = [run for run in runs if len(run) >= _LEAST_RUN]
    for run in long_runs:
        is_lab[run] = len(run) <= _MOST_LAB_COLUMNS and not _near(
            levels[run], levels[main], 5 * span
        )
    spectrum = np.concatenate([run for run in long_runs if not is_lab[run[0]]])
    for run in runs:
        # Chosen wavelengths may stand alone within a spectrum, but lab columns are at its ends.
        if len(run) < _LEAST_RUN and not spectrum.min() < run[0] < spectrum.max():
            nearest = spectrum[np.abs(axis[spectrum] - axis[run].mean()).argmin()]
            is_beside = np.abs(axis[run] - axis[nearest]).min() <= _JUMP_FACTOR * step
            if not _near(levels[run], levels[[nearest]], span / 4 if is_beside else 1.5 * span):
                is_lab[run] = True
            else:
                is_doubtful[run] = not is_beside
    return is_lab, is_doubtful


def _near(levels: Floats, others: Floats, distance: float) -> bool:
    return bool(
        np.mean((levels >= others.min() - distance) & (levels <= others.max() + distance)) > 0.5
    )


def _runs(axis: Floats) -> list[Indices]:
    """Split the positions wherever the axis jumps or turns back."""
    steps = np.diff(axis)
    if len(steps) < _LEAST_RUN:
        return [np.arange(len(axis))]
    about = sliding_window_view(np.pad(np.abs(steps), 4, mode="reflect"), 9)
    usual = np.maximum(np.sort(about, axis=1)[:, 2], np.abs(steps).mean() / 20)
    is_break = (np.abs(steps) > _JUMP_FACTOR * usual) | (steps * np.sign(steps).sum() < 0)
    return np.split(np.arange(len(axis)), np.flatnonzero(is_break) + 1)


def _moved_out(block: Block, is_lab: Mask) -> Block:
    if not is_lab.any():
        return block
    moved = {
        f"{block.axis[at]:g}": [
            f"{value:.15g}" if math.isfinite(value) else ""
            for value in block.values[:, at].tolist()
        ]
        # More than a few are a part of the spectrum that the user has cut off.
        for at in (np.flatnonzero(is_lab) if is_lab.sum() <= _MOST_LAB_COLUMNS else ())
    }
    return replace(
        block,
        axis=block.axis[~is_lab],
        values=block.values[:, ~is_lab],
        columns={**block.columns, **moved},
    ).remark(f"not in the spectrum: {_listed(block.axis[is_lab])}")


def _listed(points: Floats) -> str:
    return few([f"{point:g}" for point in points])
