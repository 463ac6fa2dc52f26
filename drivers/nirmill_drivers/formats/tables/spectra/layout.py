"""Finds a sheet's axis, and so whether each scan is a row or a column."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, median
from nirmill_drivers.formats.tables.ids import header_rank
from nirmill_drivers.formats.tables.sheets.row import Row
from nirmill_drivers.formats.tables.sheets.sheet import Sheet
from nirmill_drivers.formats.tables.spectra.axis import (
    AXIS_LABEL,
    LEAST_SURE_POINTS,
    Axis,
    find_axis,
)

#: Of `jumpiness`: a spectrum stays below it, and samples in any order but a sorted one exceed it.
SMOOTH = 0.5
# Fewer numbered rows than this are a list of samples.
_LEAST_CHANNEL_ROWS = 50
_JUDGED = 150


class Layout(NamedTuple):
    """``place`` is the axis's column if it runs down, and else its row among the sheet's head."""

    runs_down: bool
    place: int
    axis: Axis


def find_layout(sheet: Sheet) -> Layout | None:
    """Numbered samples look like an axis too, but the values are smooth only along a true one."""
    found = [it for it in (_axis_row(sheet), _axis_column(sheet)) if it]
    values = {it.runs_down: _values(sheet, it) for it in found}

    def doubt(layout: Layout) -> tuple[object, ...]:
        axis, jumps = layout.axis, jumpiness(values[layout.runs_down])
        is_plain = not (axis.is_counter or axis.is_named_like_ids)
        is_titled = layout.runs_down and bool(AXIS_LABEL.search(_above(sheet, layout)))
        return (
            np.sign(jumps - SMOOTH),
            not is_plain,
            not axis.is_regular,
            axis.is_named_like_ids,
            axis.is_channels,
            not is_titled,
        )

    if len(found) != 1:
        return min(found, key=doubt, default=None)
    [layout] = found
    axis, scans = layout.axis, values[layout.runs_down]
    is_short = len(axis.values) < _LEAST_CHANNEL_ROWS
    if layout.runs_down and axis.is_channels and (is_short or jumpiness(scans) > SMOOTH):
        return None
    is_headed_as_ids = header_rank(_above(sheet, layout)) is not None
    may_be_ids = axis.is_counter or axis.is_named_like_ids or is_headed_as_ids
    return None if may_be_ids and holds_spectra(scans.T) else layout


def holds_spectra(lines: Floats) -> bool:
    """Whether the values are smooth along the lines, and far less so from one to the next."""
    along, across = jumpiness(lines), jumpiness(lines.T)
    return along < SMOOTH <= across and 2 * along <= across


def jumpiness(lines: Floats) -> float:
    """Return the usual step over the spread: 1.4 in random order, and near 0 for a smooth curve.

    With too few points to tell, it is `SMOOTH` itself.
    """
    if not len(lines) or lines.shape[1] < LEAST_SURE_POINTS:
        return SMOOTH
    spreads = median(np.abs(lines - median(lines, axis=1)[:, None]), axis=1)
    steps = median(np.abs(np.diff(lines)), axis=1)
    return float(median(steps[spreads > 0] / spreads[spreads > 0])) if spreads.any() else SMOOTH


def numbers_at(rows: Sequence[Row], columns: Sequence[int]) -> Floats:
    """Return (rows, columns), with zero for a cell that is no number."""
    values = np.zeros((len(rows), len(columns)))
    for line, row in zip(values, rows, strict=True):
        for at, column in enumerate(columns):
            with suppress(ValueError):
                line[at] = float(str(row.cell(column)).replace(",", "."))
    return np.clip(np.nan_to_num(values), -1e100, 1e100)


def _values(sheet: Sheet, layout: Layout) -> Floats:
    """Return some of the (scans, channels) that this layout would give."""
    positions = layout.axis.positions
    if not layout.runs_down:
        return numbers_at(
            sheet.head[layout.place + 1 :][-40:], positions[len(positions) // 20 :][:_JUDGED]
        )
    rows = [sheet.head[at] for at in positions]
    return numbers_at(rows, range(layout.place + 1, rows[0].width)[-_JUDGED:]).T


def _above(sheet: Sheet, layout: Layout) -> str:
    start = layout.axis.positions[0]
    return sheet.head[start - 1].text(layout.place) if layout.runs_down and start else ""


def _axis_row(sheet: Sheet) -> Layout | None:
    """Prefer a long row of wavelengths, then one of channel numbers, then a short one."""
    found: list[Layout] = []
    for at, row in enumerate(sheet.head):
        # Wavelengths may stand under channel numbers, but not far under.
        if any(it.axis.is_channels and at > it.place + 2 for it in found):
            break
        if len(row.cells) > 2 and (axis := find_axis(row.cells)):
            if not axis.is_channels and len(axis.positions) >= LEAST_SURE_POINTS:
                return Layout(False, at, axis)
            found.append(Layout(False, at, axis))
    return min(found, key=lambda it: not it.axis.is_channels, default=None)


def _axis_column(sheet: Sheet) -> Layout | None:
    # An empty column or a row number may come first.
    axes = enumerate(find_axis([row.cell(column) for row in sheet.head]) for column in range(3))
    found = (
        Layout(True, at, it) for at, it in axes if it and sheet.head[it.positions[0]].width > at + 1
    )
    return min(found, key=lambda layout: layout.axis.is_channels, default=None)
