"""Finds a sheet's axis, and so whether each scan is a row or a column."""

import re
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.cells import plain_number
from nirmill_drivers.formats.tables.ids import id_rank
from nirmill_drivers.formats.tables.sheets.sheet import Sheet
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
        return down if _runs_down(across, down) else across
    if down and down.axis.is_channels and len(down.axis.values) < _LEAST_CHANNEL_ROWS:
        return None
    return across or down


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
    cells = ([row.text(at) for at in header.axis.positions[:40]] for row in rows)
    plain = [[plain_number(c, ".") or plain_number(c, ",") or "0" for c in row] for row in cells]
    if len(plain) < 3:
        return 0.0
    with np.errstate(all="ignore"):
        values = np.array(plain, dtype=float)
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
