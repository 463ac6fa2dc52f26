"""Tables on standard output."""

import math
import sys
from collections.abc import Iterable, Sequence

from nirmill_agent.csv_table import Cell, write_csv

_TERMINAL_COLUMNS = 24


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Print aligned columns on a terminal, and CSV otherwise or where they cannot fit."""
    if not sys.stdout.isatty() or len(header) > _TERMINAL_COLUMNS:
        write_csv(sys.stdout, header, rows)
        return
    lines = [[_shown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.5g}" if math.isfinite(cell) else ""
    text = "" if cell is None else str(cell)
    return text if text.isprintable() else repr(text)
