"""Tables without spectra, such as the lab's spreadsheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nirmill_drivers.audience import note
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.columns import stack_columns, text_columns
from nirmill_drivers.formats.tables.id_ranks import Rank, id_rank
from nirmill_drivers.formats.tables.ids import choose_ids
from nirmill_drivers.formats.tables.rows import data_rows, is_units
from nirmill_drivers.formats.tables.sheets.sheet import Sheet, cell_text, sheets_of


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
    source = replace(source, hints=hints)
    sheets = [sheet for sheet in sheets_of(source) if sheet.head]
    found = [(sheet, header) for sheet in sheets if (header := _named_header(sheet))]
    # One sheet may say "Sample" and another "Sample ID"; one that says only "Name" lists staff.
    surest = max(min((rank for _, (rank, _) in found), default=0), Rank.SAMPLE)
    headed = [(sheet, at) for sheet, (rank, at) in found if rank <= surest]
    if not headed and sheets:
        widest = max(sheets, key=lambda sheet: max(row.width for row in sheet.head))
        headed = [(widest, _unnamed_header(widest))]
    tables = [table for sheet, at in headed if (table := _table(sheet, at))]
    if not tables:
        raise source.error("there are no rows below a header; export the table again")
    samples = [sample for table in tables for sample in table.samples]
    return Table(samples, stack_columns([(len(t), t.columns) for t in tables]), str(source.path))


def _named_header(sheet: Sheet) -> tuple[int, int] | None:
    """Return the id column's rank and its row, below any title or ``Name: value`` lines."""
    found = []
    for at, row in enumerate(sheet.head):
        names = [row.text(column) for column in range(min(row.width, 200))]
        ranks = [rank for name in names if (rank := _header_rank(sheet, name)) is not None]
        if ranks and sum(map(bool, names)) > 1:
            found.append((-row.width, min(ranks), at))
    if not found or -min(found)[0] * 2 <= max(row.width for row in sheet.head) - 2:
        return None
    return min(found)[1:]


def _header_rank(sheet: Sheet, name: str) -> Rank | None:
    wanted = sheet.source.hints.id_column
    if wanted and key(name) == key(wanted):
        return Rank.OUR_HEADER
    return None if name.endswith(":") else id_rank(name)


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
    texts = [list(map(cell_text, column)) for column in cells]
    ids = choose_ids(sheet.source, names, texts, repeats_agree=False)
    if ids is None:
        # Lab values are of no use without ids, and a first column of numbers may be them.
        ids = next((at for at, name in enumerate(names) if name or any(cells[at])), 0)
    if rows and (names[ids] != "sample" or sheet.source.guessed_encoding):
        remarks = filter(None, (f"ids from column '{names[ids]}'", sheet.source.guessed_encoding))
        note(f"Read {len(rows):,} rows from {sheet.source.path}: {'; '.join(remarks)}.")
    names = _with_units(names, sheet, header_at)
    del names[ids], cells[ids]
    return Table(texts[ids], text_columns(names, cells, sheet.separator), str(sheet.source.path))


def _with_units(names: list[str], sheet: Sheet, header_at: int) -> list[str]:
    """Join a row of units to the header, as in ``Protein (%)``."""
    below = sheet.head[header_at + 1 : header_at + 2]
    if not below or not is_units(below[0]):
        return names
    units = (below[0].text(at).strip("()[]") for at in range(len(names)))
    return [
        name if is_missing(unit) else f"{name} ({unit})"
        for name, unit in zip(names, units, strict=True)
    ]
