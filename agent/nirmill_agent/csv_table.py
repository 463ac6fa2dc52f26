"""Tables as CSV, in which no text can act as a spreadsheet formula."""

import csv
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import TextIO, TypeAlias

from nirmill_drivers.cells import guard

Cell: TypeAlias = str | int | float | None


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write CSV with full precision, in which no text can act as a spreadsheet formula."""
    # The writer quotes the characters of its line end, and a cell may hold either of the two.
    lines = SimpleNamespace(write=lambda line: stream.write(f"{line[:-2]}\n"))
    csv.writer(lines).writerows(map(csv_cell, row) for row in chain([header], rows))


def csv_cell(cell: Cell) -> Cell:
    """Blank a missing number; guard formula-like text with an apostrophe, which readers drop."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    return guard(cell) if isinstance(cell, str) else cell
