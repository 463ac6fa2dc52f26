"""Finds a sheet's axis, and so whether each scan is a row or a column."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats, median
from nirmill_drivers.formats.tables.id_ranks import id_rank
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet
from nirmill_drivers.formats.tables.spectra.axis import (
    AXIS_LABEL,
    LEAST_SURE_POINTS,
    Axis,
    axis_scale,
    find_axis,
)

_CHANNEL_LABEL = re.compile(r"channel|pixel|kanal|\b(px|ch|band)\b", re.IGNORECASE)
# Without a header that says so, fewer numbered rows than this are a list of samples.
_LEAST_CHANNEL_ROWS = 50


@dataclass(frozen=True, eq=False)
class Layout:
    """``place`` is the axis's column if it runs down, and else its row among the sheet's head."""

    sheet: Sheet
    runs_down: bool
    place: int
    axis: Axis


def find_layout(sheet: Sheet) -> Layout | None:
    across, down = _axis_row(sheet), _axis_column(sheet)
    if across and down:
        found, other = (down, across) if _runs_down(across, down) else (across, down)
        is_open = _may_be_ids(found) or not (other.axis.is_counter or other.axis.is_named_like_ids)
        if is_open and _is_across_the_spectra(found) and not _is_across_the_spectra(other):
            return other
        return found
    if down and down.axis.is_channels and len(down.axis.values) < _LEAST_CHANNEL_ROWS:
        return None
    only = across or down
    return None if only and _may_be_ids(only) and _is_across_the_spectra(only) else only


def _may_be_ids(layout: Layout) -> bool:
    """Lot numbers such as ``L2600, L2607``, or any under ``sample``, can look like an axis."""
    above = layout.sheet.head[: layout.axis.positions[0]] if layout.runs_down else []
    is_under_id = any(id_rank(row.text(layout.place)) is not None for row in above[-1:])
    return is_under_id or layout.axis.is_named_like_ids


def _is_across_the_spectra(layout: Layout) -> bool:
    """Whether the values jump about along this axis, and are smooth in the other direction."""
    head, positions = layout.sheet.head, layout.axis.positions
    if layout.runs_down:
        width = head[positions[0]].width
        values = _numbers([head[at] for at in positions], range(width)[layout.place + 1 :][-150:]).T
    else:
        values = _numbers(head[layout.place + 1 :][-150:], positions[:150])
    if min(values.shape) < LEAST_SURE_POINTS:
        return False
    with np.errstate(all="ignore"):
        return _jumpiness(values) > 0.5 and _jumpiness(values.T) < 0.25


def _jumpiness(lines: Floats) -> float:
    """Return the usual step over the spread: 1.4 in random order, and near 0 for a smooth curve."""
    spreads = median(np.abs(lines - median(lines, axis=1)[:, None]), axis=1)
    return float(median(median(np.abs(np.diff(lines)), axis=1) / spreads))


def _numbers(rows: Sequence[Row], columns: Sequence[int]) -> Floats:
    """Return (rows, columns), with zero for a cell that is no number."""
    values = np.zeros((len(rows), len(columns)))
    for line, row in zip(values, rows, strict=True):
        for at, column in enumerate(columns):
            with suppress(ValueError):
                line[at] = float(str(row.cell(column)).replace(",", "."))
    return np.nan_to_num(values, posinf=0, neginf=0)


def _runs_down(header: Layout, column: Layout) -> bool:
    """Choose between two candidates, since numbered samples look like an axis too."""
    across, down = header.axis, column.axis
    corner = header.sheet.head[header.place].text(column.place)
    if across.is_channels or down.is_channels:
        return _runs_down_with_channels(header, column, corner)
    if header.place in down.positions:
        return (down.is_regular, len(down.values)) > (across.is_regular, len(across.values))
    is_id = id_rank(corner) is not None
    if down.is_named_like_ids:
        return False
    if AXIS_LABEL.search(corner) and not is_id:
        return down.is_regular or not across.is_regular
    # A table that was turned on its side keeps "sample" in its corner.
    if (corner and not is_id) or not down.is_regular:
        return False
    if across.is_named_like_ids and _roughness(header, column) > 1:
        return True
    could_be_ids = across.is_counter or not across.is_regular
    if not down.is_counter:
        return could_be_ids
    # Some instruments step by one nm, but they leave no gaps.
    if across.is_counter and len(across.values) >= LEAST_SURE_POINTS and not across.is_regular:
        return True
    return could_be_ids and (across.is_named_like_ids or _roughness(header, column) > 2)


def _runs_down_with_channels(header: Layout, column: Layout, corner: str) -> bool:
    """Numbers that start at 0 or 1 may count channels or samples."""
    across, down = header.axis, column.axis
    if _CHANNEL_LABEL.search(corner) and down.is_channels:
        return across.is_counter or not across.is_regular or _roughness(header, column) > 1
    if down.is_channels:
        return across.is_counter and _roughness(header, column) > 2
    if down.is_named_like_ids:
        return False
    is_sure = AXIS_LABEL.search(corner) or (down.is_regular and not down.is_counter)
    return bool(is_sure) or _roughness(header, column) > 0.5


def _roughness(header: Layout, column: Layout) -> float:
    """Return how much rougher the values are along rows than down columns; spectra are smooth."""
    rows = [header.sheet.head[at] for at in column.axis.positions[:40] if at > header.place]
    values = _numbers(rows, header.axis.positions[:40])
    if len(values) < 3:
        return 0.0
    with np.errstate(all="ignore"):
        down, along = (np.abs(np.diff(values, 2, axis=way)).mean() for way in (0, 1))
        return float(along / down)


def _axis_row(sheet: Sheet) -> Layout | None:
    """Prefer a long row of wavelengths, then one of channel numbers, then a short one."""
    channels = short = None
    for at, row in enumerate(sheet.head):
        # Wavelengths may stand under channel numbers, but not far under.
        if channels and at > channels.place + 2:
            break
        axis = find_axis(row.cells, axis_scale(row.text(0))) if len(row.cells) > 2 else None
        if axis is None:
            continue
        layout = Layout(sheet, False, at, axis)
        if axis.is_channels:
            channels = channels or layout
        elif len(axis.positions) >= LEAST_SURE_POINTS:
            return layout
        else:
            short = short or layout
    return channels or short


def _axis_column(sheet: Sheet) -> Layout | None:
    found = []
    # An empty column or a row number may come first.
    for column in range(3):
        cells = [row.cell(column) for row in sheet.head]
        axis = find_axis(cells, max((axis_scale(str(cell)) for cell in cells[:40]), default=1))
        if axis and sheet.head[axis.positions[0]].width > column + 1:
            found.append(Layout(sheet, True, column, axis))
    return min(found, key=lambda layout: layout.axis.is_channels, default=None)
