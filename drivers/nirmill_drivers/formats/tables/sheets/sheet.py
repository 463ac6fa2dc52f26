"""The rows of a text table or of a workbook's sheets, before any meaning is given to them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, starmap
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, plain_number, tidy
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheets.delimited import split_text
from nirmill_drivers.plugins import load

#: A workbook knows which of its cells are numbers.
Cell: TypeAlias = str | float

#: A header must stand within this many rows.
HEAD_ROWS = 160
_HEAD_CELLS = 2_000_000
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Row(NamedTuple):
    number: int
    cells: Sequence[Cell]

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""

    def text(self, column: int) -> str:
        return cell_text(self.cell(column))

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
            if (cells := cells + len(row.cells)) > _HEAD_CELLS:
                break
        return cls(source, head, filled, name, separator)

    def rows(self, start: int) -> Iterator[Row]:
        return chain(self.head[start:], self.rest)

    def numbers(self, row: Row, cells: Sequence[Cell]) -> Floats:
        """Return the spectral cells of a row; a blank one becomes NaN."""
        try:
            if self.separator is None or len(cells) < 2:
                return np.array(cells, dtype=np.float64)
            # No spectrum in use reaches a thousand, so a comma can only be the decimal mark.
            line = "\t".join(cast(Sequence[str], cells)).replace(",", ".")
            return np.loadtxt([line], delimiter="\t", comments=None).reshape(len(cells))
        except ValueError:
            return np.array([self._value(row, cell) for cell in cells])

    def _value(self, row: Row, cell: Cell) -> float:
        try:
            return float(cell.replace(",", ".")) if isinstance(cell, str) else cell
        except ValueError:
            text = cell_text(cell)
        if plain := plain_number(text, ".") or plain_number(text, ","):
            return float(plain)
        if is_missing(text):
            return math.nan
        raise self.error(
            row,
            f"{text[:40]!r} in column {row.cells.index(cell) + 1} is not a number; "
            "correct it or remove the scan",
        )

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
        yield from load("nirmill_drivers.formats.tables.sheets.workbook:read_sheets", "formats")(
            source
        )
        return
    separator, rows = split_text(source)
    yield Sheet.of(source, starmap(Row, rows), separator=separator)


def _is_filled(row: Row, source: Source) -> bool:
    source.check_size(row.number, 1)
    for cell in row.cells:
        if not isinstance(cell, str):
            return True
        if cell.strip(" \t\0\x1a\xa0"):
            return not cell.startswith("```")
    return False
