"""Tables without spectra, such as the lab's spreadsheet."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nirmill_drivers.cells import is_number
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.columns import id_column, id_rank, is_summary, text_columns
from nirmill_drivers.formats.tables.sheets.sheet import Row, Sheet, sheets_of

_UNIT = re.compile(r"[(\[]?(%.*|cP|RVU|g/.+|mPa.?s|a\.?u\.?|nm|cm-1|units?)[)\]]?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """One row per sample id, which is blank where the file has none; all cells are text."""

    samples: Sequence[str]
    columns: Mapping[str, Sequence[str]]
    origin: str

    def __len__(self) -> int:
        return len(self.samples)


def read_table(path: Path, hints: Hints = NO_HINTS) -> Table:
    """Read a text table, or every sheet of a workbook that has a column of sample ids."""
    return table_of(Source.read(Path(path)), hints)


def table_of(source: Source, hints: Hints) -> Table:
    sheets = [sheet for sheet in sheets_of(source) if sheet.head]
    found = [(sheet, header) for sheet in sheets if (header := _named_header(sheet))]
    surest = min((rank for _, (rank, _) in found), default=0)
    headed = [(sheet, at) for sheet, (rank, at) in found if rank == surest]
    if not headed and sheets:
        widest = max(sheets, key=lambda sheet: max(row.width for row in sheet.head))
        headed = [(widest, _unnamed_header(widest))]
    tables = [table for sheet, at in headed if (table := _table(sheet, at))]
    if not tables:
        raise source.error("there are no rows below a header; export the table again")
    samples = [sample for table in tables for sample in table.samples]
    return Table(samples, stack_columns([(len(t), t.columns) for t in tables]), str(source.path))


def stack_columns(parts: Sequence[tuple[int, Mapping[str, Sequence[str]]]]) -> dict[str, list[str]]:
    """Put (row count, columns) parts below each other, blank where a part lacks a column."""
    names = dict.fromkeys(name for _, columns in parts for name in columns)
    return {
        name: [cell for count, columns in parts for cell in columns.get(name, [""] * count)]
        for name in names
    }


def data_rows(sheet: Sheet, header_at: int) -> Iterator[Row]:
    """Yield the rows below a header, without units, comments, repeats of it and closing totals."""
    header = sheet.head[header_at]
    width = header.width
    held: list[Row] = []
    started = False
    for row in sheet.rows(header_at + 1):
        first = next(filter(None, map(row.text, range(len(row.cells)))), "")
        if row.cells == header.cells or (first.startswith("# ") and row.width < width):
            continue
        if not started and _is_units(row):
            continue
        if sheet.separator and row.width > width:
            raise sheet.error(
                row,
                f"it has {row.width} cells, but the header has {width}; name every column, and "
                f"put quotes around cells that hold {sheet.separator!r}",
            )
        held.append(row)
        if not (started and is_summary(first)):
            yield from held
            held.clear()
        started = True


def _is_units(row: Row) -> bool:
    texts = list(map(row.text, range(min(len(row.cells), 200))))
    has_id = bool(texts[0].strip("-")) and not _UNIT.fullmatch(texts[0])
    return not has_id and any(map(_UNIT.fullmatch, texts)) and not any(map(is_number, texts))


def _named_header(sheet: Sheet) -> tuple[int, int] | None:
    """Return the id column's rank and its row, below any title or ``Name: value`` lines."""
    found = []
    for at, row in enumerate(sheet.head):
        names = [row.text(column) for column in range(min(row.width, 200))]
        column = id_column(names)
        if column is not None and sum(map(bool, names)) > 1 and not names[column].endswith(":"):
            found.append((-row.width, id_rank(names[column]) or 0, at))
    if not found or -min(found)[0] * 2 <= max(row.width for row in sheet.head) - 2:
        return None
    return min(found)[1:]


def _unnamed_header(sheet: Sheet) -> int:
    widest = max(row.width for row in sheet.head)
    for at, row in enumerate(sheet.head):
        names = [row.text(column) for column in range(row.width)]
        is_text = not any(map(is_number, names))
        if row.width == widest > 1 and is_text and not names[0].endswith(":"):
            return at
    raise sheet.source.error(
        "no header row was found; add one that names the id column 'sample', and each value"
    )


def _table(sheet: Sheet, header_at: int) -> Table:
    header = sheet.head[header_at]
    names = [header.text(column) for column in range(header.width)]
    rows = []
    for row in data_rows(sheet, header_at):
        rows.append(list(map(row.cell, range(len(names)))))
        sheet.source.check_size(len(rows), len(names))
    cells = [[row[column] for row in rows] for column in range(len(names))]
    ids = id_column(names)
    if ids is None:
        ids = next((at for at, name in enumerate(names) if name or any(cells[at])), 0)
    del names[ids]
    samples = Row(0, cells.pop(ids))
    return Table(
        [samples.text(row) for row in range(len(rows))],
        text_columns(names, cells, sheet.separator),
        str(sheet.source.path),
    )
