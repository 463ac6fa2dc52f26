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
from nirmill_drivers.formats.tables.sheets.sheet import Cell, cell_text

MIN_CHANNELS = 3
AXIS_LABEL = re.compile(
    r"wave.?(length|n)|wellen|longueur|onda|lambda|λ|raman|\b(nm|wl|wn|x|axis)\b|cm.{0,3}[1¹]|/cm",
    re.IGNORECASE,
)

_USUAL_PREFIX = re.compile(r"(|x|band|wl|wv|nm|spc|nir|abs|refl)[\W_]*", re.IGNORECASE)
_POINT = re.compile(
    r"(?P<before>\D{0,24})(?P<number>\d[\d.,' \u202f]{0,24}?([eE][+-]?\d{1,3})?)"
    r"(?P<after>[\s_]*[(\[]?(nm|[uµμ]m|cm\W{0,3}[1¹]|1/cm)[)\]]?)?",
    re.IGNORECASE,
)


class Point(NamedTuple):
    """A place on an axis, and the text around its number, which all points of one axis share."""

    value: float
    label: str = ""
    is_grouped: bool = False


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis and the positions of the cells that it was found in."""

    values: Floats
    positions: list[int]
    label: str

    @property
    def is_regular(self) -> bool:
        steps = np.diff(np.sort(self.values))
        alike = np.maximum(steps[1:], steps[:-1]) < 1.6 * np.minimum(steps[1:], steps[:-1])
        return len(self.values) >= 8 and bool(alike.mean() >= 0.85)

    @property
    def is_named_like_ids(self) -> bool:
        """Whether the text around its numbers is none that is usual for wavelengths."""
        return not (_USUAL_PREFIX.fullmatch(self.label) or AXIS_LABEL.search(self.label))

    @property
    def is_counter(self) -> bool:
        """Whether it goes up in ones, as numbered samples do."""
        return bool(np.median(np.abs(np.diff(self.values))) == 1)


def axis_scale(label: str) -> float:
    """Return 1000 if a cell announces an axis in micrometres."""
    return unit_named(label)[1] if len(label) < 8 or AXIS_LABEL.search(label) else 1.0


def axis_point(cell: Cell, scale: float = 1.0) -> Point | None:
    """Read one cell as a place on an axis; ``scale`` is 1000 for a column of micrometres."""
    try:
        if AXIS_RANGE[0] <= (value := float(cell) * scale) <= AXIS_RANGE[1]:
            return Point(value)
    except ValueError:
        pass
    text = cell_text(cell).replace("\uff0e", ".")
    if not (found := _POINT.fullmatch(text)) or found["before"] in ("-", "."):
        return None
    label = f"{found['before']} {found['after'] or ''}".strip()
    if found["after"]:
        scale = unit_named(found["after"])[1]
    # The range spans less than a factor of 1000, so only one reading of "1,100" can lie in it.
    plain = (plain_number(found["number"].strip(), mark) for mark in (".", ","))
    readings = [float(number) * scale for number in plain if number]
    inside = [value for value in readings if AXIS_RANGE[0] <= value <= AXIS_RANGE[1]]
    return Point(inside[0], label, inside[0] > min(readings)) if inside else None


def find_axis(cells: Sequence[Cell], scale: float = 1.0) -> Axis | None:
    """Return the longest believable axis among the cells."""
    points = [axis_point(cell, scale) for cell in cells]
    families: dict[str, dict[int, Point]] = {}
    for label, group in groupby(enumerate(points), lambda item: item[1] and item[1].label):
        run = {position: point for position, point in group if point}
        if label is not None and len(run) >= MIN_CHANNELS:
            families.setdefault(label, {}).update(run)
    for label, run in sorted(families.items(), key=lambda family: -len(family[1])):
        axis = Axis(np.array([point.value for point in run.values()]), [*run], label)
        steps = np.diff(axis.values)
        one_way = max(np.mean(steps > 0), np.mean(steps < 0))
        if any(point.is_grouped for point in run.values()):
            # "1.234" is far more often a value with three decimals.
            if one_way == 1 and axis.is_regular:
                return axis
        # Two detectors may overlap, and a program may have sorted the headers as text.
        elif one_way >= 0.9 or axis.is_regular:
            return axis
    return None
