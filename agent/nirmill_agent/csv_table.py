"""Tables as CSV, in which no text can act as a spreadsheet formula."""

import csv
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import TextIO, TypeAlias

import msgspec

from nirmill_drivers.cells import guard

Cell: TypeAlias = str | int | float | None
_json = msgspec.json.Encoder(enc_hook=float).encode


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
