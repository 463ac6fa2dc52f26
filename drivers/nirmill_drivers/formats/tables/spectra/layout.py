"""Finds a sheet's axis, and brings the sheet to the usual layout: one scan in each row."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, takewhile, zip_longest
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats, median
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.hints import listed
from nirmill_drivers.formats.meaning.labels import names_signal
from nirmill_drivers.formats.tables.ids import header_rank
from nirmill_drivers.formats.tables.sheet import Cell, Row, Sheet
from nirmill_drivers.formats.tables.spectra.axis import (
    AXIS_LABEL,
    LEAST_SURE_POINTS,
    Axis,
    axis_point,
    channel_point,
    find_axis,
)

#: Of `jumpiness`: a spectrum stays below it, and samples in any order but a sorted one exceed it.
SMOOTH = 0.5
# Fewer numbered rows than this are a list of samples.
_LEAST_CHANNEL_ROWS = 50
_JUDGED = 150

_MOST_CLASSES = 10


class Layout(NamedTuple):
    """``place`` is the axis's column if it runs down, and else its row among the sheet's head."""

    runs_down: bool
    place: int
    axis: Axis


def find_layout(sheet: Sheet) -> Layout | None:
    """Return where the axis is, if the sheet has one.

    Numbered samples look like an axis too, but the values are smooth only along a true one.
    """
    found = [it for it in (_axis_row(sheet), _axis_column(sheet)) if it]
    values = {it.runs_down: _trial_scans(sheet, it) for it in found}

    def implausibility(layout: Layout) -> tuple[object, ...]:
        axis, jumps = layout.axis, jumpiness(values[layout.runs_down])
        is_plain = not (axis.is_counter or axis.is_named_like_ids)
        is_titled = layout.runs_down and bool(AXIS_LABEL.search(_axis_title(sheet, layout)))
        return (
            np.sign(jumps - SMOOTH),
            not is_plain,
            not axis.is_regular,
            axis.is_named_like_ids,
            axis.is_channels,
            not is_titled,
        )

    if len(found) != 1:
        return min(found, key=implausibility, default=None)
    [layout] = found
    axis, scans = layout.axis, values[layout.runs_down]
    is_short = len(axis.values) < _LEAST_CHANNEL_ROWS
    if layout.runs_down and axis.is_channels and (is_short or jumpiness(scans) > SMOOTH):
        return None
    is_headed_as_ids = header_rank(_axis_title(sheet, layout)) is not None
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
    values = [_number_or_zero(str(row.cell(column))) for row in rows for column in columns]
    return np.clip(np.nan_to_num(values), -1e100, 1e100).reshape(len(rows), len(columns))


def _number_or_zero(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return 0.0


def _trial_scans(sheet: Sheet, layout: Layout) -> Floats:
    """Return some of the (scans, channels) that this layout would give."""
    positions = layout.axis.positions
    if not layout.runs_down:
        return numbers_at(
            sheet.head[layout.place + 1 :][-40:], positions[len(positions) // 20 :][:_JUDGED]
        )
    rows = [sheet.head[at] for at in positions]
    return numbers_at(rows, range(layout.place + 1, rows[0].width)[-_JUDGED:]).T


def _axis_title(sheet: Sheet, layout: Layout) -> str:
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


def turned(sheet: Sheet, layout: Layout) -> Sheet:
    """Turn a table whose axis runs down. Its first row is then the header."""
    column, start = layout.place, layout.axis.positions[0]
    width = max(sheet.head[at].width for at in layout.axis.positions)
    above = [row for row in sheet.head[:start] if column + 1 < row.width <= width]
    # Lines such as "Operator: Ana" may be as wide as the table by chance.
    full = [row for row in above if row.width >= width - (width > column + 2)]
    titles = [row for row in full if _is_title(sheet, row.text(column))]
    first = next(iter(titles or [row for row in full if not row.text(column).endswith(":")]), None)
    # Names may stand over the titles.
    headings = [it for it in full if width > column + 2 and first and it.number == first.number - 1]
    headings += [row for row in above if first and row.number >= first.number]
    has_several_axes = any(row.texts().count(row.text(column)) > 1 for row in titles)
    body = takewhile(lambda row: not _starts_other_data(row), sheet.rows(start))
    lines = (_line(sheet, row, column, width, has_several_axes) for row in body)
    names = (row.cells[column:width] for row in headings)
    # A name over a scan's own wavelengths belongs to the values beside them.
    names = (
        it if any(it[1::2]) or not has_several_axes else ["", *it[: width - column - 1]]
        for it in names
    )
    return _transposed(sheet, chain(names, lines), column)


def with_channels(sheet: Sheet) -> Sheet | None:
    """Give a table of numbers without a header one of channel numbers."""
    starts = (at for at, row in enumerate(sheet.head) if is_number(row.text(row.width // 2)))
    if (start := next(starts, None)) is None:
        return None
    width = sheet.head[start].width
    values = numbers_at(sheet.head[start:], range(width)[:2000])
    if holds_spectra(values.T):
        names = [row.cells[:width] for row in sheet.head[:start][-1:] if row.width == width]
        rows = sheet.rows(start)
        lines = (_line(sheet, it, 0, width, False) if width > 1 else it.cells for it in rows)
        sheet, start = _transposed(sheet, chain(names, lines), 0), 0
    elif not holds_spectra(values):
        return None
    head, width, source = sheet.head[start:], sheet.head[start].width, sheet.source
    ids = list(takewhile(lambda at: _holds_ids([row.text(at) for row in head]), range(width)))
    words = takewhile(lambda it: not is_number(it), reversed(head[0].texts(width)))
    trailing = listed(source.hints.trailing) or [f"y{at}" for at, _ in enumerate(words, 1)]
    channels = map(float, range(1, width - len(ids) - len(trailing) + 1))
    rows = chain([Row(0, [*[""] * len(ids), *channels, *trailing])], sheet.rows(start))
    # The header made here carries the trailing names, so they must not be applied a second time.
    source = replace(source, hints=replace(source.hints, trailing=source.hints.trailing and "none"))
    return Sheet(source, rows, sheet.name, sheet.separator, sheet.is_turned)


def _holds_ids(cells: Sequence[str]) -> bool:
    """Whether a column holds only texts, or whole numbers too varied to be classes."""
    is_varied = len(set(cells)) > min(_MOST_CLASSES, len(cells) / 4)
    return all(
        (it.isdigit() and is_varied) or not (is_number(it) or is_missing(it)) for it in cells
    )


def _is_title(sheet: Sheet, label: str) -> bool:
    is_id = header_rank(label) is not None or label == sheet.source.hints.id_column
    return is_id or bool(AXIS_LABEL.search(label) and not label.endswith(":"))


def _line(sheet: Sheet, row: Row, column: int, width: int, is_ragged: bool) -> Iterable[Cell]:
    """Return a row's cells from the axis on; nothing for a remark."""
    plain = sheet.split(row, column + 1, width - column - 1, 0)
    label = plain[0][-1] if plain else row.cell(column)
    is_point = bool(axis_point(label) or channel_point(label) or is_number(str(label)))
    if plain and is_point:
        return chain([label], plain[1].data)
    if is_point and not is_ragged:
        sheet.require_width(row, width, width)
    return row.cells[column:width] if row.width > column + 1 else ()


def _transposed(sheet: Sheet, lines: Iterable[Iterable[Cell]], column: int) -> Sheet:
    kept = []
    for line in filter(None, lines):
        kept.append(line)
        sheet.source.check_size(sheet.head[-1].width, len(kept))
    rows = (Row(at, cells) for at, cells in enumerate(zip_longest(*kept, fillvalue=""), column + 1))
    return Sheet(sheet.source, rows, sheet.name, sheet.separator, is_turned=True)


def _starts_other_data(row: Row) -> bool:
    """Whether a title ends the spectrum, as ``***Lamp Ramp Up ADC***`` and ``Dark`` do."""
    return (
        len(row.content) < 1000
        and row.width == 1
        and (row.first.startswith("***") or names_signal(row.first))
    )
