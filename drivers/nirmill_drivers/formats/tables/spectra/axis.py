"""Recognises a spectral axis among a table's cells: ``1100``, ``X1100``, ``1100_Reflectance``."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.cells import plain_number
from nirmill_drivers.formats.meaning.labels import (
    names_raw_signal,
    quantity_named,
    unit_named,
)
from nirmill_drivers.formats.meaning.settle import AXIS_RANGE, is_counter
from nirmill_drivers.formats.tables.sheet import Cell, cell_text
from nirmill_drivers.spectra import Quantity

MIN_CHANNELS = 3
#: With fewer points, a row of numbers may be an axis by chance.
LEAST_SURE_POINTS = 8
AXIS_LABEL = re.compile(
    r"wave.?(length|n)|wellen|longueur|onda|lambda|λ|raman|\b(nm|wl|wvl|wave|wn|x|axis)\b"
    r"|cm.{0,3}[1¹]|/cm|波[长数]",
    re.IGNORECASE,
)

_USUAL_PREFIX = re.compile(r"(|x|band|wl|wv|nm|spc|nir|abs|refl)[\W_]*", re.IGNORECASE)
_POINT = re.compile(
    r"(?P<before>(?:log.{0,2}1 ?/ ?[rt])?\D{0,24})"
    r"(?P<number>\d[\d.,' \u202f]{0,24}?([eE][+-]?\d{1,3})?)"
    r"[)\]]?(?P<unit>[\s_]*[(\[]?(nm|[uµμ]m|cm\W{0,3}[1¹]|1/cm)[)\]]?)?"
    r"(?P<after>[\s_]*[(\[%]?(?:log.{0,2}1 ?/ ?[rt]\W{0,2}|[^\W\d_]\D{0,24}))?",
    re.IGNORECASE,
)
_SUFFIX = re.compile(r"[\W_]*(raw|sample|[art]|au)[\W_]*", re.IGNORECASE)
_CHANNEL = re.compile(r"(?P<before>\D{0,24})(?P<number>\d{1,6})([.,]0+)?[)\]]?")
_EV_NM = 1239.842


class Point(NamedTuple):
    """A place on an axis, and the text around its number, which all points of one axis share."""

    value: float
    label: str = ""
    has_thousands_mark: bool = False


@dataclass(frozen=True, eq=False)
class Axis:
    """An axis and the positions of the cells that it was found in.

    Attributes
    ----------
    left_out : the positions of the same wavelengths under another label, such as raw signal
    """

    values: Floats
    positions: list[int]
    label: str
    is_channels: bool = False
    left_out: Sequence[int] = ()

    @property
    def is_regular(self) -> bool:
        steps = np.diff(sorted(set(self.values.tolist())))
        if len(steps) + 1 < LEAST_SURE_POINTS:
            return False
        alike = np.maximum(steps[1:], steps[:-1]) < 1.6 * np.minimum(steps[1:], steps[:-1])
        return bool(alike.mean() >= 0.85)

    @property
    def is_named_like_ids(self) -> bool:
        """Whether the text around its numbers is none that is usual for wavelengths."""
        label = self.label
        return not (
            _USUAL_PREFIX.fullmatch(label) or AXIS_LABEL.search(label) or quantity_named(label)
        )

    @property
    def is_counter(self) -> bool:
        return is_counter(self.values)


def axis_point(cell: Cell, scale: float = 1.0) -> Point | None:
    """Read one cell as a place on an axis; ``scale`` is 1000 for a column of micrometres."""
    try:
        if AXIS_RANGE[0] <= (value := float(cell) * scale) <= AXIS_RANGE[1]:
            return Point(value)
        if not isinstance(cell, str) or value < 1:
            return None
    except ValueError:
        pass
    text = cell_text(cell).replace("\uff0e", ".")
    if not (found := _POINT.fullmatch(text)) or found["before"] in ("-", "."):
        return None
    before, unit, after = found["before"], found["unit"] or "", found["after"] or ""
    if after and not (quantity_named(after) or names_raw_signal(after) or _SUFFIX.fullmatch(after)):
        return None
    if unit:
        scale = unit_named(unit)[1]
    # The range spans less than a factor of 1000, so only one reading of "1,100" can lie in it.
    plain = (plain_number(found["number"].strip(), mark) for mark in (".", ","))
    readings = [float(number) * scale for number in plain if number]
    inside = [value for value in readings if AXIS_RANGE[0] <= value <= AXIS_RANGE[1]]
    label = " ".join(filter(None, (before, unit, after))).strip()
    return Point(inside[0], label, inside[0] > min(readings)) if inside else None


def channel_point(cell: Cell) -> Point | None:
    found = _CHANNEL.fullmatch(cell_text(cell))
    if not found or found["before"] in ("-", ".", ",", "-.", "-,"):
        return None
    return Point(float(found["number"]), found["before"])


def find_axis(cells: Sequence[Cell]) -> Axis | None:
    """Return the most believable axis among the cells: wavelengths, or else channel numbers."""
    labels = (
        it for it in cells[:40] if isinstance(it, str) and (len(it) < 8 or AXIS_LABEL.search(it))
    )
    scale = max((unit_named(it)[1] for it in labels if not it[:1].isdigit()), default=1.0)
    found = list(_axes_by_label(cells, lambda cell: axis_point(cell, scale)))
    best = min(found, key=_preference, default=None)
    is_sure = best is not None and len(best.positions) >= LEAST_SURE_POINTS
    if best and is_sure:
        twins = [a for a in found if a is not best and np.array_equal(a.values, best.values)]
        best = replace(best, left_out=[at for twin in twins for at in twin.positions])
    # Channel numbers from 150 up look like wavelengths, so see whether they go on below that.
    if best is None or not is_sure or best.is_counter or best.values.min() < 2 * AXIS_RANGE[0]:
        channels = _channels(cells, any_step=is_sure)
        if channels and (best is None or len(channels.positions) > len(best.positions)):
            return channels
    return best


def restates_axis(values: Floats, axis: Floats) -> bool:
    """Whether a row or column of numbers is the axis again: in other units, or as channels."""
    # A look at the first value spares nearly all the work.
    if any(abs(values[0] - first) <= 2e-3 * first for first in _in_all_units(axis[0])):
        return any(np.allclose(values, form, rtol=2e-3, atol=0) for form in _in_all_units(axis))
    counts_up = len(values) >= LEAST_SURE_POINTS and values[1] - values[0] == 1
    return bool(counts_up and (np.diff(values) == 1).all())


def _in_all_units(axis: Floats) -> list[Floats]:
    return [axis, axis / 1000, 1e7 / axis, 1e4 / axis, _EV_NM / axis]


def _axes_by_label(
    cells: Sequence[Cell], read_point: Callable[[Cell], Point | None]
) -> Iterator[Axis]:
    """Yield, for each label, the cells that carry it if their numbers can be an axis."""
    families: dict[str, dict[int, Point]] = {}
    points = enumerate(map(read_point, cells))
    for label, group in groupby(points, lambda item: item[1] and item[1].label):
        run = {position: point for position, point in group if point}
        # Quantities may alternate, as in 950_Raw, 950_Reflectance, 952_Raw.
        if label is not None and (
            len(run) >= MIN_CHANNELS or quantity_named(label) or names_raw_signal(label)
        ):
            families.setdefault(label, {}).update(run)
    for label, run in families.items():
        if len(run) >= MIN_CHANNELS and (axis := _as_axis(label, run)):
            yield axis


def _as_axis(label: str, run: dict[int, Point]) -> Axis | None:
    """Return the points, which are keyed by position, as an axis if they run one way."""
    axis = Axis(np.array([point.value for point in run.values()]), [*run], label)
    steps = np.diff(axis.values)
    one_way = max(np.mean(steps >= 0), np.mean(steps <= 0)) if np.mean(steps == 0) < 0.5 else 0
    if any(point.has_thousands_mark for point in run.values()):
        # "1.234" is far more often a value with three decimals.
        return axis if one_way == 1 and steps.all() and axis.is_regular else None
    if len(run) < LEAST_SURE_POINTS and (
        not steps.all() or (axis.is_counter and axis.is_named_like_ids)
    ):
        return None
    # Two detectors may overlap, and a program may have sorted the headers as text.
    is_in_order = one_way >= 0.9 or (axis.is_regular and np.mean(steps == 0) < 0.1)
    return axis if is_in_order else None


def _channels(cells: Sequence[Cell], any_step: bool) -> Axis | None:
    """Return the longest run of channel numbers; with ``any_step``, they may skip evenly."""
    # Most rows hold values, and two cells from the middle show that quickly.
    if not any(map(channel_point, cells[len(cells) // 2 :][:2])):
        return None
    counters = [
        axis
        for axis in _axes_by_label(cells, channel_point)
        if axis.is_regular and axis.values.min() < AXIS_RANGE[0]
        if axis.is_counter or (any_step and len(set(np.diff(axis.values).tolist())) == 1)
    ]
    longest = max(counters, key=lambda axis: len(axis.positions), default=None)
    return longest and replace(longest, is_channels=True)


def _preference(axis: Axis) -> tuple[bool, int, int]:
    """Sort long axes before short ones, absorbance before other quantities, raw signal last."""
    order = [*Quantity, None].index(quantity_named(axis.label))
    is_signal = order == len(Quantity) and names_raw_signal(axis.label)
    return len(axis.positions) < LEAST_SURE_POINTS, order + is_signal, -len(axis.positions)
