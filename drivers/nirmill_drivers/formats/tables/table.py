"""Tables without spectra, such as the lab's spreadsheet."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile
from pathlib import Path

from nirmill_drivers.audience import note, option
from nirmill_drivers.cells import is_missing, is_number
from nirmill_drivers.formats.hints import NO_HINTS, Hints
from nirmill_drivers.formats.meaning.labels import key
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.columns import stack_columns, text_columns
from nirmill_drivers.formats.tables.ids import HEADERS, NO_IDS, choose_ids, header_rank
from nirmill_drivers.formats.tables.rows import (
    TYPE_OR_ROLE,
    UNIT,
    is_comment,
    is_units,
    statistics_among,
)
from nirmill_drivers.formats.tables.sheet import Row, Sheet, sheets_of

_RESULT = re.compile(
    r"(final|reported|numeric|mess|test)?(results?|value|wert|ergebnis|valor|valeur|resultad?[aot]+|结果)"
)
_ABOUT_RESULTS = re.compile(r"uncert|unsicher|incert|limit|spec|toler|error|^(mu|u|sd|lo[dq])$")
_TERMS = re.compile(r"units?|uom|einheit|unite|unidade?|basis|单位")
_MOST_ANALYSES = 200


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
    return Table(samples, {**columns, **_by_analysis(samples, columns)}, str(source.path))


def _header(sheet: Sheet) -> tuple[int, int] | None:
    """Return the header's row, below any titles, and the rank of its id column."""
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
            yield header, _without_title(rows, header)
            header, rows = row, []
        elif not (
            is_comment(row, header.width) or (row.first in titles and row.width < header.width)
        ):
            rows.append(row)
    yield header, rows


def _without_title(rows: list[Row], header: Row) -> list[Row]:
    """Drop the last rows of a block if they are the title of the next one.

    A title holds no numbers. In a table of words, such as varieties, it must also be short.
    """
    is_numeric = any(map(_has_numbers, rows))
    while rows and not _has_numbers(last := rows[-1]):
        if not is_numeric and last.width >= header.width and not last.first.endswith(":"):
            break
        rows.pop()
    return rows


def _has_numbers(row: Row) -> bool:
    return any(map(is_number, row.texts()[1:]))


def _are_headings(texts: Sequence[str]) -> bool:
    """Whether the cells are a further header, worded differently from the first."""
    is_wordy = not any(is_number(it) or is_missing(it) for it in texts)
    return is_wordy and any(header_rank(name) in (0, 1) for name in texts)


def _table(sheet: Sheet, header: Row, rows: list[Row]) -> tuple[Table, str]:
    """Return the rows under one header, and a remark on where their ids are from."""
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
    """Take the first filled column for the ids, unless it holds decimals or is the only one."""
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


def _by_analysis(ids: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Spread a lab system's export, which has a row for each analysis, over columns.

    Each word that tells a sample's rows apart becomes a column, with the results in its rows.
    The table's own columns stay, so nothing is lost if the words only name operators.
    """
    # Some results are words, or "<0.1".
    numbers = {name: set(filter(is_number, set(cells))) for name, cells in columns.items()}
    numeric = {name: it for name, it in numbers.items() if 2 * len(it) > len(set(columns[name]))}
    # Limits and method numbers repeat, and the system's own numbers are whole.
    measured = [
        name
        for name, it in numeric.items()
        if not all(map(str.isdigit, it)) and 4 * len(it) > len(set(ids))
        if not _ABOUT_RESULTS.search(key(name))
    ]
    results = [name for name in numeric if _RESULT.fullmatch(key(name))] or measured
    if len(results) != 1:
        return {}
    terms = [
        cells
        for name, cells in columns.items()
        if _TERMS.fullmatch(key(name)) or all(not it or UNIT.fullmatch(it) for it in set(cells))
    ]
    is_named, results_cells = _RESULT.fullmatch(key(results[0])), columns[results[0]]
    added: dict[str, list[str]] = defaultdict(lambda: [""] * len(ids))
    for name, words in columns.items():
        is_apart = len(set(zip(ids, words, strict=True))) > len(set(ids))
        is_few = len(set(words)) <= min(_MOST_ANALYSES, len(ids) / 2 + 1)
        if (is_apart or is_named) and is_few and name not in numeric and words not in terms:
            for row, (word, *said) in enumerate(zip(words, *terms, strict=True)):
                title = word and " ".join([word, *(f"({it})" for it in said if it)])
                if title and title not in columns and not word[0].isdigit():
                    added[title][row] = results_cells[row]
    return dict(added)
