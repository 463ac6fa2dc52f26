"""Tables without spectra, such as the lab's spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile
from pathlib import Path

from nirmill_drivers.audience import note, option
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.analyses import by_analysis
from nirmill_drivers.formats.tables.columns import stack_columns, text_columns
from nirmill_drivers.formats.tables.ids import HEADERS, NO_IDS, choose_ids, header_rank
from nirmill_drivers.formats.tables.rows import (
    TYPE_OR_ROLE,
    UNIT,
    is_comment,
    is_units,
    statistics_among,
)
from nirmill_drivers.formats.tables.sheets.row import Row
from nirmill_drivers.formats.tables.sheets.sheet import Sheet, sheets_of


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
    headers = {sheet: found for sheet in sheets_of(source) if (found := _header(sheet))}
    # One sheet may say "Sample" and another "Sample ID"; one that says only "Name" lists staff.
    surest = max(min((rank for _, rank in headers.values()), default=0), 1)
    parts = [
        _table(sheet, *block)
        for sheet, (at, rank) in headers.items()
        if rank <= surest
        for block in _blocks(sheet, at)
        if block[1]
    ]
    if not parts:
        raise source.error(
            "no_header_row",
            "it needs a header row that names the id column and each value, and rows below",
        )
    samples = [sample for table, _ in parts for sample in table.samples]
    remarks = dict.fromkeys(
        filter(None, (*(remark for _, remark in parts), source.guessed_encoding))
    )
    note(f"Read {len(samples):,} rows from {source.path}: {'; '.join(remarks)}.")
    columns = stack_columns([(len(table), table.columns) for table, _ in parts])
    return Table(samples, {**columns, **by_analysis(samples, columns)}, str(source.path))


def _header(sheet: Sheet) -> tuple[int, int] | None:
    """Return its place below any lines of titles, and how surely it names the ids."""
    widest = max((row.width for row in sheet.head), default=0)
    wanted, found = sheet.source.hints.id_column, []
    for at, row in enumerate(sheet.head):
        names = [name for name in row.texts() if name and not name.endswith(":")]
        ranks = [0 if wanted and key(name) == key(wanted) else header_rank(name) for name in names]
        known = [rank for rank in ranks if rank is not None]
        if known and len(names) > 1 and 2 * row.width > widest - 2:
            found.append((False, -row.width, at, min(known)))
        elif row.width == widest and not row.first.endswith(":") and not any(map(is_number, names)):
            found.append((True, 0, at, len(HEADERS)))
    return min(found)[2:] if found else None


def _blocks(sheet: Sheet, header_at: int) -> Iterator[tuple[Row, list[Row]]]:
    """Yield each header with its rows. Exports that were joined each bring their own."""
    header, rows = sheet.head[header_at], list[Row]()
    names, titles = set(header.texts()) - {""}, {row.first for row in sheet.head[:header_at]}
    for row in sheet.rows(header_at + 1):
        sheet.source.check_size(len(rows), header.width)
        texts = row.texts()
        is_repeat = len(names.intersection(texts)) >= min(2, len(names))
        if is_repeat or (row.width >= header.width and _are_headings(texts)):
            # The lines just above it are its title.
            while rows and not any(map(is_number, rows[-1].texts()[1:])):
                rows.pop()
            yield header, rows
            header, rows = row, []
        elif not (
            is_comment(row, header.width) or (row.first in titles and row.width < header.width)
        ):
            rows.append(row)
    yield header, rows


def _are_headings(texts: Sequence[str]) -> bool:
    """Whether they are a header, though in other words than the first."""
    is_wordy = not any(is_number(it) or is_missing(it) for it in texts)
    return is_wordy and any(header_rank(name) in (0, 1) for name in texts)


def _table(sheet: Sheet, header: Row, rows: list[Row]) -> tuple[Table, str]:
    """Also say where the ids are from."""
    plain, units = header.texts(header.width), list(takewhile(is_units, rows))
    rows = rows[len(units) :]
    for row in rows:
        sheet.require_width(row, 0, len(plain))
    texts = [[row.text(at) for row in rows] for at in range(len(plain))]
    at = choose_ids(sheet.source, plain, texts, repeats_agree=False)
    if at is None and sheet.source.hints.id_column != NO_IDS:
        at = _first_column(sheet.source, texts)
    ids = [""] * len(rows) if at is None else texts[at]
    statistics = statistics_among(ids, texts)
    # Where most ids have a gap below, the cells were merged. A few gaps are forgotten ids.
    if 2 * sum(bool(it and not below) for it, below in pairwise(ids)) > sum(map(bool, ids)) > 1:
        ids = list(accumulate(ids, _own_or_above))
    kept = [row for row in range(len(rows)) if row not in statistics]
    others = [it for it in range(len(plain)) if it != at]
    names = [_with_unit(plain[it], [row.text(it) for row in units]) for it in others]
    columns = text_columns(
        names, [[rows[row].cell(it) for row in kept] for it in others], sheet.separator
    )
    table = Table([ids[row] for row in kept], columns, str(sheet.source.path))
    return table, "no ids" if at is None else f"ids from column '{plain[at]}'"


def _own_or_above(above: str, own: str) -> str:
    return own or above


def _first_column(source: Source, columns: Sequence[Sequence[str]]) -> int:
    """Lab values are of no use without ids, and a first column of whole numbers may be them."""
    filled = [at for at, cells in enumerate(columns) if any(cells)]
    if len(filled) < 2 or any(is_number(it) and not it.isdigit() for it in columns[filled[0]]):
        raise source.error(
            "no_id_column",
            "it has no column of sample ids; name one with {id_column_option}. If it has one row "
            "for each scan, in the same order, give {lab_by_row_option}",
            id_column_option=option("id_column"),
            lab_by_row_option=option("lab_by_row", True),
        )
    return filled[0]


def _with_unit(name: str, below: Sequence[str]) -> str:
    """Join a row of units to the header, as in ``Protein (%)``."""
    units = (
        it.strip("()[]")
        for it in below
        if not is_missing(it) and (UNIT.fullmatch(it) or not TYPE_OR_ROLE.fullmatch(it))
    )
    return "".join([name, *(f" ({unit})" for unit in units)])
