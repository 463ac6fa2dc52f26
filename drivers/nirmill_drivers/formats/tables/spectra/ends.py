"""Separates the lab columns at a spectrum's ends, where numbers head them or nothing does."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, median
from nirmill_drivers.audience import option
from nirmill_drivers.formats.hints import axis_ends, listed
from nirmill_drivers.formats.meaning.block import Block, few, some_scans
from nirmill_drivers.formats.meaning.settle import is_channel_numbers, is_counter
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.spectra.axis import LEAST_SURE_POINTS

# A step this many times the usual ones is a jump.
_JUMP_FACTOR = 4
MOST_LAB_COLUMNS = 30


def without_lab_columns(source: Source, block: Block) -> Block:
    """Move the lab values that were read as channels into the block's columns."""
    axis, stated = block.axis, source.hints.wavelengths
    names = [f"{point:g}" for point in axis]
    ends = sorted(axis_ends(stated)) if stated else []
    is_real = not is_channel_numbers(axis, source.hints.axis)
    slack = median(np.abs(np.diff(axis))) / 2
    if not stated:
        spectrum = _by_headers(source, block) if is_real else np.arange(len(axis))
    elif is_real and all(np.abs(axis - end).min() <= slack for end in ends):
        spectrum = np.flatnonzero((axis >= ends[0] - slack) & (axis <= ends[1] + slack))
    elif not is_real or is_counter(axis):
        trailing = listed(source.hints.trailing)
        names[len(names) - len(trailing) :] = trailing
        spectrum = _by_values(source, block.values[:, : max(len(axis) - len(trailing), 0)], ends)
    else:
        raise source.error(
            "range_beyond_axis",
            "its own wavelengths, {from_nm:g} to {to_nm:g}, do not include both ends of "
            "{wavelengths_option}; correct the option, or leave it out",
            from_nm=axis.min(),
            to_nm=axis.max(),
            wavelengths_option=option("wavelengths", stated),
        )
    return block if len(spectrum) == len(axis) else _reduced(block, spectrum, names)


def _by_headers(source: Source, block: Block) -> Indices:
    """Return the spectrum's columns, without those such as sieves whose header and values jump."""
    axis, runs = block.axis, _runs(block.axis)
    if len(main := max(runs, key=len)) < LEAST_SURE_POINTS or len(runs) == 1:
        return np.arange(len(axis))
    levels = median(np.nan_to_num(some_scans(block.values), posinf=0, neginf=0), axis=0)
    is_off = np.abs(levels - median(levels[main])) > 2 * np.ptp(levels[main])
    long = [
        it
        for it in runs
        if len(it) > MOST_LAB_COLUMNS or (len(it) >= LEAST_SURE_POINTS and not is_off[it].all())
    ]
    spectrum = np.arange(long[0][0], long[-1][-1] + 1)
    if doubtful := [f"{it:g}" for it in np.delete(axis, spectrum)[~np.delete(is_off, spectrum)]]:
        raise source.error(
            "headers_apart",
            "the headers {headers} stand apart from the other wavelengths, and may be lab "
            "values; give the first and the last wavelength, as in {wavelengths_option}",
            headers=few(doubtful),
            wavelengths_option=option(
                "wavelengths", f"{axis[spectrum].min():g}-{axis[spectrum].max():g}"
            ),
        )
    return spectrum


def _by_values(source: Source, values: Floats, ends: Sequence[float]) -> Indices:
    """Return the spectrum's columns among numbered channels, where only a jump shows lab values.

    The jump is believed if it makes the step between the wavelengths ``ends`` a round number.
    """
    n = values.shape[1]
    edge = min(MOST_LAB_COLUMNS, n // 4)
    if not edge:
        return np.arange(n)
    steps = np.diff(np.nan_to_num(some_scans(values), posinf=0, neginf=0))
    # A lab value may be as large as its neighbour, but does not go with it from scan to scan.
    sizes = median(np.abs(np.stack([steps, steps - median(steps, axis=0)])), axis=1)
    is_jump = sizes > _JUMP_FACTOR * sizes[:, edge:-edge].max(axis=1, keepdims=True)
    jumps = np.flatnonzero(is_jump.any(axis=0)) + 1
    start, stop = max(jumps[jumps <= edge], default=0), min(jumps[jumps > edge], default=n)
    stop = n if source.hints.trailing else stop
    steps_nm = 20 * np.ptp(ends) / np.array([stop - start - 1, n - 1])
    is_round, is_round_whole = np.abs(steps_nm - steps_nm.round()) < 1e-6
    if is_round and not is_round_whole:
        return np.arange(start, stop)
    if stop - start < n and not source.hints.trailing:
        example = ",".join(f"y{at + 1}" for at in range(n - stop)) or "none"
        raise source.error(
            "columns_not_smooth",
            "only {smooth} of its {n} columns go on smoothly, so the others may be lab values; "
            "name those after the spectrum, as in {trailing_option}, or give {no_trailing}. "
            "Remove any before it",
            smooth=stop - start,
            n=n,
            trailing_option=option("trailing", example),
            no_trailing=option("trailing", "none"),
        )
    return np.arange(n)


def _runs(axis: Floats) -> list[Indices]:
    """Split the positions wherever the axis jumps or turns back."""
    steps = np.diff(axis)
    if len(steps) < LEAST_SURE_POINTS:
        return [np.arange(len(axis))]
    sizes = np.pad(np.abs(steps), 1, mode="reflect")
    usual = np.maximum(np.minimum(sizes[:-2], sizes[2:]), median(sizes) / 2)
    is_break = (np.abs(steps) > _JUMP_FACTOR * usual) | (steps * np.sign(steps).sum() < 0)
    return np.split(np.arange(len(axis)), np.flatnonzero(is_break) + 1)


def _reduced(block: Block, spectrum: Indices, names: Sequence[str]) -> Block:
    others: list[int] = np.delete(np.arange(len(block.axis)), spectrum).tolist()
    moved = {
        names[at]: [
            f"{it:.15g}" if math.isfinite(it) else "" for it in block.values[:, at].tolist()
        ]
        # More than a few are a part of the spectrum that the user has cut off.
        for at in (others if len(others) <= MOST_LAB_COLUMNS else ())
    }
    block = replace(
        block,
        axis=block.axis[spectrum],
        values=block.values[:, spectrum],
        columns={**block.columns, **moved},
    )
    return block.remark(f"not in the spectrum: {few([names[at] for at in others])}")
