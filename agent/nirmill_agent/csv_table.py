"""Tables as CSV, in which no text can act as a spreadsheet formula."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import TextIO, TypeAlias

import msgspec

from nirmill_drivers.cells import guard

Cell: TypeAlias = str | int | float | None

_THREE_DIGITS = 0.01
# Most texts of a table repeat from row to row.
_guard = lru_cache(maxsize=256)(guard)


def write_csv(
    stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Cell]], channels: int = 0
) -> None:
    stream.writelines(csv_lines(header, rows, channels))


def csv_lines(
    header: Sequence[str], rows: Iterable[Sequence[Cell]], channels: int = 0
) -> Iterator[str]:
    """Yield the lines, with full precision. The last ``channels`` cells of a row are numbers."""
    # The writer quotes the characters of its line end, and a cell may hold either of the two.
    line = csv.writer(SimpleNamespace(write=lambda text: text[:-2])).writerow
    yield f"{line(map(_cell, header))}\n"
    for row in rows:
        first = len(row) - channels
        # msgspec writes numbers ten times faster than Python does.
        numbers = msgspec.json.encode(row[first:]).decode()[1:-1].replace("null", "")
        yield f"{line(map(_cell, row[:first]))}{',' if channels else ''}{numbers}\n"


def rounded(cell: Cell) -> Cell:
    """Cut a mean to four decimals, or to three digits if it is too small for that."""
    if not isinstance(cell, float):
        return cell
    return round(cell, 4) if abs(cell) >= _THREE_DIGITS else float(f"{cell:.3g}")


def _cell(cell: Cell) -> Cell:
    """Blank a missing number; guard formula-like text with an apostrophe, which readers drop."""
    if isinstance(cell, str):
        return _guard(cell)
    return None if cell and not math.isfinite(cell) else cell
