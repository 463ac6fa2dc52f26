"""The rows of a text table or of a workbook's sheets, before any meaning is given to them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import simdjson

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, plain_number
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheets.delimited import split_text
from nirmill_drivers.formats.tables.sheets.row import Cell, Row, cell_text
from nirmill_drivers.plugins import load
from nirmill_drivers.problems import Problem

#: A header must stand within this many rows.
HEAD_ROWS = 160
_HEAD_CELLS = 2_000_000
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
        for row in islice(self._rest, HEAD_ROWS):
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
        """A line of text with too few or too many cells would shift its values."""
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
    if source.data.startswith(WORKBOOK_SIGNATURES):
        read = load("nirmill_drivers.formats.tables.sheets.workbook:read_sheets", "formats")
        yield from read(source)
    else:
        separator, rows = split_text(source)
        yield Sheet(source, rows, separator=separator)
