"""The text that ISIscan exports: ``#NAME=value`` lines, then each scan over many lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import is_number, tidy
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.vendors.lab_values import lab_cells
from nirmill_drivers.spectra import AxisUnit, Quantity

_SETTING = re.compile(r"#([A-Z_]+)n?\d*=(.*)")


def read(source: Source) -> Iterator[Block]:
    with source.parsing("ISIscan"), np.errstate(all="ignore"):
        settings: dict[str, list[str]] = defaultdict(list)
        lines: list[list[str]] = []
        for line in source.lines():
            if not lines and (setting := _SETTING.match(line)):
                settings[setting[1]].append(tidy(setting[2]))
            elif cells := line.strip("\x1a").split():
                lines.append(cells)
        points = int(settings["NX_VARIABLES"][0])
        names = settings["YNAME"]
        if [str(len(names))] != (settings["NY_VARIABLES"] or ["0"]):
            raise ValueError("its constituents are not all named")
        source.check_size(1, points)
        axis = _axis(settings, points)
        has_ids = settings["SAMPLE_NUMBERS_PRESENT"] != ["N"]
        scans = list(_scans(lines, points + len(names), has_ids))
        source.check_size(len(scans), points)
        values = np.array([numbers for _, numbers in scans]).reshape(-1, points + len(names))
    columns = {name: lab_cells(values[:, points + at].tolist()) for at, name in enumerate(names)}
    samples = source.sample_ids([sample for sample, _ in scans])
    yield Block(values[:, :points], axis, samples, AxisUnit.NM, Quantity.ABSORBANCE, columns)


def _axis(settings: dict[str, list[str]], points: int) -> Floats:
    keys = ("FIRST_WAVELENGTH", "LAST_WAVELENGTH", "WAVELENGTH_INCREMENT")
    segments = [
        (first, last, round((last - first) / step) + 1)
        for first, last, step in zip(
            *(_numbers(settings[key]).tolist() for key in keys), strict=True
        )
    ]
    if sum(abs(count) for *_, count in segments) != points:
        raise ValueError(f"its wavelengths do not add up to {points} points")
    return np.concatenate([np.linspace(*segment) for segment in segments])


def _scans(lines: list[list[str]], size: int, has_ids: bool) -> Iterator[tuple[str, Floats]]:
    """Each scan starts on a new line, and ends with one; anything else is a lost number."""
    sample, numbers = "", list[str]()
    for cells in lines:
        if has_ids and not numbers:
            # An id may hold spaces and digits, but the values all have decimals.
            start = len(cells)
            while start > 1 and is_number(cells[start - 1]) and not cells[start - 1].isdigit():
                start -= 1
            if start == len(cells) and not sample:
                sample = tidy(" ".join(cells))
                continue
            if not sample:
                sample, cells = tidy(" ".join(cells[:start])), cells[start:]
        numbers += cells
        if len(numbers) > size:
            break
        if len(numbers) == size:
            yield sample, _numbers(numbers)
            sample, numbers = "", []
    if numbers or sample:
        raise ValueError(f"the scan {sample[:40]!r} does not have {size} numbers")


def _numbers(cells: Sequence[str]) -> Floats:
    return np.array([cell.replace(",", ".") for cell in cells], dtype=np.float64)
