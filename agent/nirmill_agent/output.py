"""How commands speak: results on standard output, notes on standard error, files whole."""

import csv
import math
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import TextIO, TypeAlias

import msgspec

from nirmill_drivers.cells import guard
from nirmill_drivers.errors import InputError

Cell: TypeAlias = str | int | float | None

_TERMINAL_COLUMNS = 24
_json = msgspec.json.Encoder(enc_hook=float).encode


def note(message: str) -> None:
    print(message, file=sys.stderr)


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Write CSV with full precision, in which no text can act as a spreadsheet formula."""
    # The writer returns what its file's `write` does: here, the line itself.
    quoted = csv.writer(SimpleNamespace(write=str)).writerow
    n_leading = len(header)
    while n_leading > 1 and header[n_leading - 1].replace(".", "", 1).isdecimal():
        n_leading -= 1
    for row in chain([header], rows):
        # Under wavelengths there are only numbers, which JSON spells ten times faster.
        spectrum = _json(row[n_leading:])[1:-1].decode()
        if spectrum and '"' not in spectrum:
            leading = quoted(map(csv_cell, row[:n_leading]))[:-2]
            stream.write(f"{leading},{spectrum.replace('null', '')}\n")
        else:
            stream.write(f"{quoted(map(csv_cell, row))[:-2]}\n")


def csv_cell(cell: Cell) -> Cell:
    """Blank a missing number; guard formula-like text with an apostrophe, which readers drop."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    return guard(cell) if isinstance(cell, str) else cell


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


def require_writable(path: Path) -> None:
    """Fail before long work, not after it."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(f"{path}: cannot write there; name a file in an existing folder")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that durably becomes ``path`` if the block succeeds."""
    require_writable(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
