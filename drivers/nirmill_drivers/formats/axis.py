"""Recognises a spectral axis among a table's cells: ``1100``, ``1100 nm``, ``X1100``."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import plain_number
from nirmill_drivers.formats.meaning import AXIS_RANGE, unit_named
from nirmill_drivers.formats.sheet import Cell, cell_text

MIN_CHANNELS = 3
AXIS_LABEL = re.compile(
    r"wave.?(length|n)|wellen|longueur|onda|lambda|λ|raman|\b(nm|wl|wn|x|axis)\b|cm.{0,3}[1¹]|/cm",
    re.IGNORECASE,
)

_POINT = re.compile(
    r"(?P<before>\D{0,24})(?P<number>\d[\d.,' \u202f]{0,24}?([eE][+-]?\d{1,3})?)"
    r"(?P<after>[\s_]*[(\[]?(nm|[uµμ]m|cm\W{0,3}[1¹]|1/cm)[)\]]?)?",
    re.IGNORECASE,
)


class Point(NamedTuple):
    """A place on an axis, and the text around its number, which all points of one axis share."""

    value: float
    label: str = ""


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis and the positions of the cells that it was found in."""

    values: Floats
    positions: list[int]
    label: str

    @property
    def merit(self) -> tuple[bool, bool, int]:
        """How much it looks like an instrument's axis, and how little like numbered samples."""
        is_counter = bool((np.abs(np.diff(self.values)) == 1).all())
        return _is_regular(self.values), not is_counter, len(self.values)


def axis_point(cell: Cell, scale: float = 1.0) -> Point | None:
    """Read one cell as a place on an axis; ``scale`` is 1000 for a column of micrometres."""
    try:
        readings, label = [float(cell)], ""
        if AXIS_RANGE[0] <= readings[0] * scale <= AXIS_RANGE[1]:
            return Point(readings[0] * scale)
    except ValueError:
        pass
    if not (found := _POINT.fullmatch(cell_text(cell))) or found["before"] in ("-", "."):
        return None
    label = f"{found['before']} {found['after'] or ''}".strip()
    if found["after"]:
        scale = unit_named(found["after"])[1]
    # The range spans less than a factor of 1000, so only one reading of "1,100" can lie in it.
    plain = (plain_number(found["number"].strip(), mark) for mark in (".", ","))
    readings = [float(text) * scale for text in plain if text]
    inside = [value for value in readings if AXIS_RANGE[0] <= value <= AXIS_RANGE[1]]
    return Point(inside[0], label) if inside else None


def find_axis(cells: Sequence[Cell], scale: float = 1.0) -> Axis | None:
    """Return the longest believable axis among the cells."""
    points = [axis_point(cell, scale) for cell in cells]
    families: dict[str, dict[int, float]] = {}
    for label, group in groupby(enumerate(points), lambda item: item[1] and item[1].label):
        run = {position: point.value for position, point in group if point}
        if label is not None and len(run) >= MIN_CHANNELS:
            families.setdefault(label, {}).update(run)
    axes = [Axis(np.array([*run.values()]), [*run], label) for label, run in families.items()]
    believable = (axis for axis in axes if _is_believable(axis.values))
    return max(believable, key=lambda axis: len(axis.positions), default=None)


def _is_believable(values: Floats) -> bool:
    steps = np.diff(values)
    # Two detectors may overlap, and a program may have sorted the headers as text.
    return bool(max(np.mean(steps > 0), np.mean(steps < 0)) >= 0.9) or _is_regular(values)


def _is_regular(values: Floats) -> bool:
    steps = np.diff(np.sort(values))
    alike = np.maximum(steps[1:], steps[:-1]) < 1.6 * np.minimum(steps[1:], steps[:-1])
    return len(values) >= 8 and bool(alike.mean() >= 0.85)
