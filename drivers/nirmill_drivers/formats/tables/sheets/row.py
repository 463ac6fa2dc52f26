"""One row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from nirmill_drivers.cells import tidy

#: A workbook knows which of its cells are numbers.
Cell: TypeAlias = str | float


@dataclass(eq=False)
class Row:
    """``content`` is its cells, or a line without quotes, which is split only if need be."""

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
