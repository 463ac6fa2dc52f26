"""BUCHI ProxiMate ``.tsv`` files, in which each row carries a polynomial for its wavelengths.

``#X1`` and ``#X2`` are the first and last pixel of each detector, ``#X3`` the coefficients from
the highest power down, and ``#1``, ``#2`` ... the absorbance. The rules for pixels are those of
the maker's R package proximetricsR.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_missing, is_number, tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors import lab_cells
from nirmill_drivers.spectra import AxisUnit, Quantity

_AXIS_COLUMNS = ("#X1", "#X2", "#X3")
_STANDARD_NAMES = {"SNR": "instrument", "SRN": "instrument", "Unit": "instrument"}
_TEXT_COLUMNS = {"Check", "Date", "Barcode", "Note", "Begin", "End", "Recipe", *_STANDARD_NAMES}
# "Result" and "Reference" repeat the lab columns and the instrument's own predictions.
_UNUSED_COLUMNS = {"ROW", "ID", "Result", "Reference", "Composition", "Images"}
# Files may keep only every third pixel of the visible detector.
_VISIBLE_STRIDE = 3


def read(source: Source) -> Iterator[Block]:
    lines = (line.rstrip("\r\n").split("\t") for line in source.lines() if line.strip())
    names = [tidy(name).strip('"') for name in next(lines)]
    while not names[-1]:
        names.pop()
    channels = [at for at, name in enumerate(names) if re.fullmatch(r"#\d+", name)]
    axis_at = [names.index(name) for name in _AXIS_COLUMNS]
    rows = list(lines)
    source.check_size(len(rows), len(channels))
    if short := next((at for at, row in enumerate(rows, 1) if len(row) < len(names)), None):
        raise ValueError(f"scan {short} has fewer cells than the header")
    if not rows:
        raise source.error("no_spectra", "there are no spectra in it; export it again")
    values = np.array([[_number(row[at]) for at in channels] for row in rows])
    samples = source.sample_ids([tidy(row[names.index("ID")]) for row in rows])
    columns = _columns(names, rows)
    # Scans from several instruments, each with its own axis, may share a file.
    stated_axes = [[row[at].strip('" ') for at in axis_at] for row in rows]
    for stated, group in groupby(range(len(rows)), stated_axes.__getitem__):
        axis = _axis(stated, len(channels))
        block = Block(
            values, axis, samples, AxisUnit.NM, Quantity.ABSORBANCE, columns, ids_from="column 'ID'"
        )
        yield block.take(list(group))


def _columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    columns = {}
    for at, name in enumerate(names):
        cells = [tidy(row[at]) for row in rows] if not name.startswith("#") else []
        if name in _UNUSED_COLUMNS or not any(cells):
            continue
        if name not in _TEXT_COLUMNS and all(is_missing(c) or is_number(c) for c in cells):
            cells = lab_cells(_number(cell) if is_number(cell) else 0 for cell in cells)
        columns[_STANDARD_NAMES.get(name, name)] = cells
    return columns


def _number(cell: str) -> float:
    return np.nan if cell.strip() in ("", "-", "NA") else float(cell.replace(",", "."))


def _axis(stated: Sequence[str], points: int) -> Floats:
    # A comma separates detectors only if it does so between their first pixels.
    separator = "[:,|]" if "," in stated[0] else "[:|]"
    firsts, lasts, polynomials = (re.split(separator, text) for text in stated)
    detectors = []
    for first, last, polynomial in zip(firsts, lasts, polynomials, strict=True):
        coefficients = list(map(_number, polynomial.split(";")))
        if not 0 <= int(last) - int(first) <= _VISIBLE_STRIDE * points:
            raise ValueError(f"pixels {first} to {last} do not fit its {points} values")
        # The infrared detector's polynomial, and an even axis, count pixels from one.
        is_even = len(coefficients) == 3 and not coefficients[0]
        shift = int(len(coefficients) == 6 or is_even)
        detectors.append(np.polyval(coefficients, np.arange(int(first), int(last) + 1.0) + shift))
    if len(detectors) == 2 and sum(map(len, detectors)) != points:
        detectors[0] = detectors[0][::_VISIBLE_STRIDE]
    axis: Floats = np.concatenate(detectors)
    if len(axis) != points:
        raise ValueError(f"it gives {len(axis)} wavelengths for {points} values")
    return axis
