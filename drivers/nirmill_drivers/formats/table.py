"""Tables without spectra, such as the lab's spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nirmill_drivers.cells import plain_number
from nirmill_drivers.formats.columns import id_column, id_rank, is_summary, text_columns
from nirmill_drivers.formats.sheet import Row, Sheet, sheets_of
from nirmill_drivers.formats.source import Source


@dataclass(frozen=True)
class Table:
    """One row per sample id, which is blank where the file has none; all cells are text."""

    samples: Sequence[str]
    columns: Mapping[str, Sequence[str]]
    origin: str

    def __len__(self) -> int:
        return len(self.samples)


def read_table(path: Path) -> Table:
    """Read a text table, or every sheet of a workbook that has a column of sample ids."""
    source = Source.read(Path(path))
    sheets = [sheet for sheet in sheets_of(source) if sheet.head]
    headed = [(sheet, at) for sheet in sheets if (at := _named_header(sheet)) is not None]
    if not headed and sheets:
        widest = max(sheets, key=lambda sheet: max(row.width for row in sheet.head))
        headed = [(widest, _unnamed_header(widest))]
    tables = [table for sheet, at in headed if (table := _table(sheet, at))]
    if not tables:
        raise source.error("there are no rows below a header; export the table again")
    samples = [sample for table in tables for sample in table.samples]
    return Table(samples, stack_columns([(len(t), t.columns) for t in tables]), str(path))


def stack_columns(parts: Sequence[tuple[int, Mapping[str, Sequence[str]]]]) -> dict[str, list[str]]:
    """Put (row count, columns) parts below each other, blank where a part lacks a column."""
    names = dict.fromkeys(name for _, columns in parts for name in columns)
    return {
        name: [cell for count, columns in parts for cell in columns.get(name, [""] * count)]
        for name in names
    }


def data_rows(sheet: Sheet, header_at: int) -> Iterator[Row]:
    """Yield the rows below a header, without repeats of it, comments and closing totals."""
    header = sheet.head[header_at]
    width = header.width
    held: list[Row] = []
    started = False
    for row in sheet.rows(header_at + 1):
        first = next(filter(None, map(row.text, range(len(row.cells)))), "")
        if row.cells == header.cells or (first.startswith("# ") and row.width < width):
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


def _named_header(sheet: Sheet) -> int | None:
    """Find the row that names the id column, below any title or ``Name: value`` lines."""
    found = []
    for at, row in enumerate(sheet.head):
        names = [row.text(column) for column in range(min(row.width, 200))]
        column = id_column(names)
        if column is not None and sum(map(bool, names)) > 1 and not names[column].endswith(":"):
            found.append((-row.width, id_rank(names[column]), at))
    if not found or -min(found)[0] * 2 <= max(row.width for row in sheet.head) - 2:
        return None
    return min(found)[2]


def _unnamed_header(sheet: Sheet) -> int:
    widest = max(row.width for row in sheet.head)
    for at, row in enumerate(sheet.head):
        names = [row.text(column) for column in range(row.width)]
        is_text = not any(plain_number(name, ".") or plain_number(name, ",") for name in names)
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
        rows.append([*row.cells[: len(names)], *[""] * (len(names) - len(row.cells))])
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
