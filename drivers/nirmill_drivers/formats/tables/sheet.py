"""Text tables and a workbook's sheets as rows of cells, before they have a meaning."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeAlias

import numpy as np
import simdjson

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, is_number, plain_number, tidy
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.plugins import load
from nirmill_drivers.problems import Problem

#: A workbook knows which of its cells are numbers.
Cell: TypeAlias = str | float

# A header must stand within this many rows.
_HEAD_ROWS = 160
_HEAD_CELLS = 2_000_000
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])"?[\s,;]*', re.IGNORECASE)
# A header such as "Protein (% db)" or "Protein, %" over single numbers, with any decimal mark.
_ONE_COLUMN = re.compile(r"[^\t;,|\n]*(, ?%[^\t;,|\n]*)?(\n *([-+]?\d+([.,]\d+)?|[^\s\d;,|]+))+")
_BLANKS = " \t\r\n\0\x1a\xa0"
_BINARY = re.compile(r"[\x01-\x08\x0e-\x19]")


@dataclass(eq=False)
class Row:
    """One row. ``content`` is its cells, or a line without quotes that is split on first use."""

    number: int
    content: Sequence[Cell]
    separator: str = ""

    @cached_property
    def cells(self) -> Sequence[Cell]:
        return self.content.split(self.separator) if isinstance(self.content, str) else self.content

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""

    def text(self, column: int) -> str:
        return cell_text(self.cell(column))

    def texts(self, most: int = 200) -> list[str]:
        return list(map(cell_text, self.cells[: min(most, self.width)]))

    @property
    def first(self) -> str:
        return next(filter(None, map(cell_text, self.cells)), "")

    @cached_property
    def width(self) -> int:
        """The number of cells up to the last one that holds something."""
        return next((at for at in range(len(self.cells), 0, -1) if self.text(at - 1)), 0)


def cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return tidy(cell)
    # Fifteen digits are what a spreadsheet shows: 0.3 and not 0.30000000000000004.
    return str(int(cell)) if abs(cell) < 1e18 and cell == int(cell) else f"{cell:.15g}"


class Sheet:
    """The rows that hold something: the ``head`` to look at, and the rest to be read once.

    The rows of one that ``is_turned`` are the file's columns.
    """

    def __init__(
        self,
        source: Source,
        rows: Iterable[Row],
        name: str = "",
        separator: str | None = None,
        is_turned: bool = False,
    ) -> None:
        self.source, self.name, self.separator, self.is_turned = source, name, separator, is_turned
        self._rest = (row for row in rows if row.separator or row.width)
        self._parse: Callable[[str], Any] = simdjson.Parser().parse
        self.head, cells = list[Row](), 0
        for row in islice(self._rest, _HEAD_ROWS):
            self.head.append(row)
            source.check_size(1, len(row.cells))
            if (cells := cells + len(row.cells)) > _HEAD_CELLS:
                break

    def rows(self, start: int) -> Iterator[Row]:
        return chain(self.head[start:], self._rest)

    def split(
        self, row: Row, before: int, count: int, after: int
    ) -> tuple[list[Cell], Floats] | None:
        """Return a plain line's other cells, and the ``count`` numbers between them; else None.

        This is most of the work on a large table, and a JSON parser is the quickest at numbers.
        """
        if not isinstance(row.content, str):
            return None
        *leading, rest = row.content.split(row.separator, before)
        rest, *trailing = rest.rsplit(row.separator, after)
        if row.separator != ",":
            rest = rest.replace(",", ".").replace(row.separator, ",")
        try:
            values = np.frombuffer(self._parse(f"[{rest}]").as_buffer(of_type="d"))
        except (ValueError, TypeError, RuntimeError):
            return None
        is_whole = (len(leading), len(values), len(trailing)) == (before, count, after)
        return ([*leading, *trailing], values) if is_whole else None

    def numbers(self, row: Row, cells: Sequence[Cell]) -> Floats:
        """Return the spectral cells of a row; a blank one becomes NaN."""
        with suppress(ValueError):
            return np.array(cells, dtype=np.float64)
        return np.array([self._value(row, cell) for cell in cells])

    def _value(self, row: Row, cell: Cell) -> float:
        with suppress(ValueError):
            # No spectrum in use reaches a thousand, so a comma can only be the decimal mark.
            return float(cell.replace(",", ".")) if isinstance(cell, str) else cell
        text = cell_text(cell)
        if plain := plain_number(text, ".") or plain_number(text, ","):
            return float(plain)
        if is_missing(text):
            return math.nan
        place = f"{'point' if self.is_turned else 'column'} {row.cells.index(cell) + 1}"
        raise self.error(
            row,
            Problem(
                "not_a_number",
                "{text!r} in {place} is not a number; correct it or remove the scan",
                text=text[:40],
                place=place,
            ),
        )

    def error(self, row: Row, message: str) -> InputError:
        place = "column" if self.is_turned else "row" if self.name else "line"
        where = f"{f'sheet {self.name!r}, ' * bool(self.name)}{place} {row.number}"
        return self.source.error(Problem.at(where, message))

    def require_width(self, row: Row, least: int, most: int) -> None:
        """Refuse a line of text with too few or too many cells, whose values would be shifted."""
        if self.separator and (len(row.cells) < least or row.width > most):
            raise self.error(
                row,
                Problem(
                    "row_too_wide",
                    "it has {width} cells, but the header has {most}; "
                    "the file may be cut short. If not, name every column, and put quotes around "
                    "cells that hold {separator!r}",
                    width=row.width,
                    most=most,
                    separator=self.separator,
                ),
            )


def sheets_of(source: Source) -> Iterator[Sheet]:
    if source.data.startswith(_WORKBOOK_SIGNATURES):
        yield from load(f"{__package__}.workbook:read_sheets", "formats")(source)
    else:
        separator, rows = _split_text(source)
        yield Sheet(source, rows, separator=separator)


def _split_text(source: Source) -> tuple[str, Iterator[Row]]:
    """Return the separator, and the rows that hold something."""
    lines = source.lines()
    head = list(islice(lines, _HEAD_ROWS))
    if any(_BINARY.search(line[:200]) for line in head[:5]):
        raise source.error(
            "unknown_format",
            "this is not a known format; save it as CSV, Excel, MATLAB, OPUS, SPC, SPA or JCAMP-DX",
        )
    if head and (stated := _SEPARATOR_LINE.fullmatch(head[0])):
        separator, head[0] = stated[1], ""
    else:
        separator = _separator(head)
    return separator, _rows(source, chain(head, lines), separator)


def _rows(source: Source, lines: Iterator[str], separator: str) -> Iterator[Row]:
    numbered, blanks = enumerate(lines, 1), f"{_BLANKS}{separator}"
    for number, line in numbered:
        source.check_size(number, 1)
        if not line.strip(blanks) or line.startswith("```"):
            continue
        if '"' not in line and separator != " ":
            yield Row(number, line.rstrip("\r\n"), separator)
            continue
        # A quoted cell may go on in the next lines.
        record = chain([line.strip() if separator == " " else line], (it for _, it in numbered))
        try:
            cells = next(
                csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error as error:
            raise source.error(
                "not_a_table",
                "line {number}: this cannot be read as a table ({error}); "
                "look for a stray quotation mark, or export the file again",
                number=number,
                error=error,
            ) from None
        yield Row(number, cells)


def _separator(lines: list[str]) -> str:
    """Choose the separator that yields the most numbers, since commas can be decimal marks."""
    starts = [line[:300].rstrip() for line in lines if line.strip()]
    if _ONE_COLUMN.fullmatch("\n".join(starts)):
        return "\t"
    present = [mark for mark in _SEPARATORS if any(mark in line for line in starts)]
    if sum(any(mark in line for mark in present) for line in starts) * 4 <= len(starts):
        present.append(" ")
    if len(present) == 1:
        return present[0]

    def merit(mark: str) -> tuple[int, int]:
        rows = [row for row in (line.split(mark) for line in starts) if len(row) > 1]
        cells = (cell.strip(' "') for row in rows for cell in row)
        return sum(map(is_number, cells)), len(rows)

    return max(present, key=merit)
