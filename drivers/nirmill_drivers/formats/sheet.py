"""The rows of a text table or of a workbook's sheets, before any meaning is given to them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, TypeAlias

from nirmill_drivers.cells import plain_number, tidy
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.plugins import load

#: A workbook knows which of its cells are numbers.
Cell: TypeAlias = str | float

#: A header must stand within this many rows.
HEAD_ROWS = 160
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

_SEPARATORS = "\t;,|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


class Row(NamedTuple):
    number: int
    cells: Sequence[Cell]

    def text(self, column: int) -> str:
        return cell_text(self.cells[column]) if column < len(self.cells) else ""

    @property
    def width(self) -> int:
        """The number of cells up to the last one that holds something."""
        width = len(self.cells)
        while width and not self.text(width - 1):
            width -= 1
        return width


@dataclass
class Sheet:
    """The rows that hold something: the first ones to look at, the rest to be read once."""

    source: Source
    head: list[Row]
    rest: Iterator[Row]
    name: str = ""
    separator: str | None = None

    @classmethod
    def of(
        cls, source: Source, rows: Iterator[Row], name: str = "", separator: str | None = None
    ) -> "Sheet":
        filled = (row for row in rows if _is_filled(row, source))
        head, cells = [], 0
        for row in islice(filled, HEAD_ROWS):
            head.append(row)
            source.check_size(1, len(row.cells))
            if (cells := cells + len(row.cells)) > 3_000_000:
                break
        return cls(source, head, filled, name, separator)

    def rows(self, start: int) -> Iterator[Row]:
        return chain(self.head[start:], self.rest)

    def error(self, row: Row, message: str) -> InputError:
        place = f"sheet '{self.name}', row" if self.name else "line"
        return self.source.error(f"{place} {row.number}: {message}")


def cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return tidy(cell)
    # Fifteen digits are what a spreadsheet shows: 0.3 and not 0.30000000000000004.
    return str(int(cell)) if abs(cell) < 1e18 and cell == int(cell) else f"{cell:.15g}"


def sheets_of(source: Source) -> Iterator[Sheet]:
    if source.data.startswith(WORKBOOK_SIGNATURES):
        yield from load("nirmill_drivers.formats.workbook:read_sheets", "formats")(source)
        return
    lines = source.lines()
    head = list(islice(lines, HEAD_ROWS))
    if head and (stated := _SEPARATOR_LINE.fullmatch(head[0])):
        separator, head[0] = stated[1], ""
    else:
        separator = _separator(head)
    yield Sheet.of(source, _split(source, chain(head, lines), separator), separator=separator)


def _is_filled(row: Row, source: Source) -> bool:
    source.check_size(row.number, 1)
    for cell in row.cells:
        if not isinstance(cell, str):
            return True
        if cell.strip(" \t\0\x1a\xa0"):
            return not cell.startswith("```")
    return False


def _split(source: Source, lines: Iterator[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise source.error(
            f"line {start}: this cannot be read as a table ({error}); "
            "look for a stray quotation mark, or export the file again"
        ) from None


def _separator(lines: list[str]) -> str:
    """Choose the separator that yields the most numbers, since commas can be decimal marks."""
    starts = [line[:300].rstrip("\r\n") for line in lines]
    present = [mark for mark in _SEPARATORS if any(mark in line for line in starts)]
    if not any(mark in line for mark in present for line in starts[-3:]):
        present.append(" ")
    if len(present) == 1:
        return present[0]

    def merit(mark: str) -> tuple[int, int]:
        rows = [row for row in (line.split(mark) for line in starts) if len(row) > 1]
        cells = (cell.strip(' "') for row in rows for cell in row)
        found = sum(bool(plain_number(cell, ".") or plain_number(cell, ",")) for cell in cells)
        return found, len(rows)

    return max(present, key=merit)
