"""Tables on standard output: CSV with every digit for a program, and less for a person."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence

from nirmill_agent.csv_table import Cell, write_csv
from nirmill_drivers.text import CONTROL

# A wide table leaves out its empty columns. One that is too wide holds spectra, and stays CSV.
_WIDE, _TOO_WIDE = 24, 100
# Columns that describe a value, by their suffix, and their words where all rows agree.
_TERMS = {
    "_unit": "in {}",
    "_moisture_basis": "at {}% moisture",
    "_min": "min {}",
    "_max": "max {}",
}

Columns = dict[str, list[Cell]]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], channels: int = 0) -> None:
    """Print aligned columns on a terminal, and CSV otherwise or where they cannot fit."""
    if not sys.stdout.isatty() or len(header) > _TOO_WIDE:
        write_csv(sys.stdout, header, rows, channels)
        return
    columns = {str(name): cells for name, *cells in zip(header, *rows, strict=True)}
    for line in _take_terms(columns):
        print(line)
    _round_intervals(columns)
    if "reasons" in columns:
        # Long sentences would push the columns after them off the screen.
        columns["reasons"] = columns.pop("reasons")
    texts = [list(map(_shown, (name, *cells))) for name, cells in columns.items()]
    if len(texts) > _WIDE and len(texts[0]) > 1:
        texts = [column for column in texts if any(column[1:])]
    widths = [max(map(len, column)) for column in texts]
    for cells in zip(*texts, strict=True):
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


def _take_terms(columns: Columns) -> Iterator[str]:
    """Turn each value's unit, basis and limit into one line, where all rows have the same."""
    for value in [name for name in columns if f"{name}_low" in columns]:
        terms: list[str] = []
        measured = [row for row, cell in enumerate(columns[value]) if cell is not None]
        for suffix, words in _TERMS.items():
            cells = columns.get(value + suffix, [])
            stated = set(map(_shown, cells)) - {""}
            if cells and len(stated) <= 1 and len({_shown(cells[row]) for row in measured}) <= 1:
                del columns[value + suffix]
                terms += map(words.format, stated)
        if terms:
            yield f"{_shown(value)}: {', '.join(terms)}"


def _round_intervals(columns: Columns) -> None:
    """Keep two digits of each interval's half width, since further ones would be noise."""
    for value in [name for name in columns if {f"{name}_low", f"{name}_high"} <= columns.keys()]:
        widths = sorted(
            high - low
            for low, high in zip(columns[f"{value}_low"], columns[f"{value}_high"], strict=True)
            if isinstance(low, float) and isinstance(high, float) and 0 < high - low < math.inf
        )
        if not widths:
            continue
        decimals = max(0, 1 - math.floor(math.log10(widths[0] / 2)))
        for name in columns.keys() & {value + end for end in ("", "_low", "_high", "_spread")}:
            columns[name] = [
                f"{cell:z.{decimals}f}" if isinstance(cell, float) and math.isfinite(cell) else cell
                for cell in columns[name]
            ]


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.5g}" if math.isfinite(cell) else ""
    text = "" if cell is None else str(cell)
    return repr(text) if CONTROL.search(text) else text


def aligned(facts: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Lay out named facts, with no control character that a terminal would obey."""
    for name, text in facts:
        line = f"{name:<13} {text}".rstrip()
        yield repr(line)[1:-1] if CONTROL.search(line) else line
