"""Brings other layouts to the usual one: a header with the axis, and a scan in each row."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, takewhile, zip_longest

from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.hints import listed
from nirmill_drivers.formats.meaning.labels import names_signal
from nirmill_drivers.formats.tables.ids import header_rank
from nirmill_drivers.formats.tables.sheets.row import Cell, Row
from nirmill_drivers.formats.tables.sheets.sheet import Sheet
from nirmill_drivers.formats.tables.spectra.axis import AXIS_LABEL, axis_point, channel_point
from nirmill_drivers.formats.tables.spectra.layout import Layout, holds_spectra, numbers_at

_MOST_CLASSES = 10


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
    # The header now has those names.
    source = replace(source, hints=replace(source.hints, trailing=source.hints.trailing and "none"))
    return Sheet(source, rows, sheet.name, sheet.separator, sheet.is_turned)


def _holds_ids(cells: Sequence[str]) -> bool:
    """Texts do, and whole numbers unless they are a few classes."""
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
