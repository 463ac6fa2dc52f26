"""Lots summed up by supplier, by shift or by bin."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import time
from itertools import product
from typing import NamedTuple

import msgspec

from nirmill_agent.codes import fold, tag_of, tonnes_of
from nirmill_agent.hub.web.display.language import _, spoken
from nirmill_agent.hub.web.display.shifts import shift_at
from nirmill_agent.hub.web.display.text import title
from nirmill_agent.hub.web.display.wording import basis_of
from nirmill_agent.protocol.results import Decision, Lot, Measurement
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.results.limits import decision_of
from nirmill_agent.results.lots.settling import by_the_lab
from nirmill_agent.results.rules import Rules

#: Gives the name of a lot's group, and the search that finds that group's lots.
Grouping = Callable[[Lot], tuple[str, Mapping[str, str]]]

NO_SUPPLIER = "(no supplier)"
_WHOLE_FROM = 200


class Column(NamedTuple):
    """Values in another unit or on another basis are never averaged together.

    The column of an amount of money is a price per tonne ``times`` the weight of that name.
    """

    name: str
    unit: str
    basis: str
    is_entered: bool = False
    times: str = ""

    @classmethod
    def of(cls, name: str, part: Measurement) -> "Column":
        return cls(name, part["unit"] or "", basis_of(part), "entered" in part)

    @property
    def label(self) -> str:
        name = " × ".join(map(title, filter(None, (self.name, self.times))))
        return _("{name} (entered)", name=name) if self.is_entered else name

    @property
    def header(self) -> str:
        times = self.times and f"times {self.times}"
        parts = self.name, times, self.unit, self.basis, "entered" * self.is_entered
        return " ".join(filter(None, parts))


@dataclass
class Sum:
    total: float = 0.0
    #: The lots that lack the value, or whose value is not reliable.
    without: int = 0


@dataclass
class Mean:
    """Weighted by tonnes only if each lot has them, since the others would count for nothing."""

    weighted_sum: float = 0.0
    tonnes: float = 0.0
    plain_sum: float = 0.0
    lots: int = 0
    is_weighted: bool = True

    @property
    def value(self) -> float:
        return self.weighted_sum / self.tonnes if self.is_weighted else self.plain_sum / self.lots


@dataclass
class Group:
    """``query`` narrows the summary's search to its lots."""

    name: str
    query: Mapping[str, str] = field(default_factory=dict)
    lots: int = 0
    tonnes: float = 0.0
    without_tonnes: int = 0
    decisions: Counter[Decision] = field(default_factory=Counter)
    grades: Counter[str] = field(default_factory=Counter)
    means: dict[Column, Mean] = field(default_factory=dict)
    sums: dict[Column, Sum] = field(default_factory=dict)

    def add(self, lot: Lot) -> None:
        """An outlier or invalid lot is counted, but its values are left out of the means."""
        tonnes, numbers = tonnes_of(lot["tags"]) or 0, _numbers(lot)
        self.lots += 1
        self.tonnes += tonnes
        self.without_tonnes += not tonnes
        self.decisions[decision_of(lot)] += 1
        self.grades.update(filter(None, [lot.get("grade")]))
        is_averaged = lot["status"] == "ok" or "settled" in lot
        for name, part in lot["values"].items():
            if is_averaged and name in numbers and not _is_weight(part):
                mean = self.means.setdefault(Column.of(name, part), Mean())
                mean.weighted_sum += tonnes * numbers[name]
                mean.tonnes += tonnes
                mean.plain_sum += numbers[name]
                mean.lots += 1
                mean.is_weighted &= bool(tonnes)
        for column, amount in _amounts(lot, numbers, tonnes or None):
            added = self.sums.setdefault(column, Sum())
            added.total += amount or 0
            added.without += amount is None


class Summary(NamedTuple):
    """One product's lots. Simulated lots have a summary of their own."""

    product: str
    simulated: bool
    groups: list[Group]
    total: Group

    @property
    def columns(self) -> list[Column]:
        return list(self.total.means)

    @property
    def sum_columns(self) -> list[Column]:
        return list(self.total.sums)

    @property
    def decimals(self) -> dict[Column, int]:
        """Of all the means in a column. Only large ones, such as viscosities, do without any."""
        means = (each for group in self.groups for each in group.means.items())
        small = {column for column, mean in means if abs(mean.value) < _WHOLE_FROM}
        return {column: 2 if column in small else 0 for column in self.columns}


def summarise(lots: Iterable[Lot], group_of: Grouping) -> list[Summary]:
    """Names that differ only in case or spaces are one group."""
    groups: dict[tuple[str, bool], dict[str, Group]] = {}
    totals: dict[tuple[str, bool], Group] = {}
    for lot in lots:
        key, (name, query) = (lot["product"], lot["simulated"]), group_of(lot)
        order = fold(" ".join(query.values()))
        groups.setdefault(key, {}).setdefault(order, Group(name, query)).add(lot)
        totals.setdefault(key, Group(_("All"))).add(lot)
    return [
        Summary(*key, [named[name] for name in sorted(named)], totals[key])
        for key, named in sorted(groups.items())
    ]


def by_supplier(lot: Lot) -> tuple[str, dict[str, str]]:
    name = tag_of(lot["tags"], "supplier")
    if not fold(name):
        return _("(no supplier)"), {"supplier": NO_SUPPLIER}
    return name, {"supplier": name}


def by_shift(lot: Lot, starts: Sequence[time]) -> tuple[str, dict[str, str]]:
    """A lot belongs to the shift of its first scan, also when it is revised later."""
    shift = shift_at(parse_time(lot["opened"]), starts)
    query = {"since": str(shift.day), "until": str(shift.day), "shift": shift.name}
    return f"{spoken().day(shift.day)} {shift.label}", query


def by_bin(lot: Lot) -> tuple[str, dict[str, str]]:
    """Groups are sorted by their query, so its number is padded with zeros."""
    name = _("{site}, bin {bin}", site=lot["site"], bin=lot["bin"])
    return name, {"site": lot["site"], "bin": f"{lot['bin']:05}"}


def _numbers(lot: Lot) -> dict[str, float]:
    """The values that can be trusted. The lab's take the place of the scans'."""
    lab = lot["settled"]["lab"] if "settled" in lot else {}
    derived = _derived_from_lab(lot, lab) if lab else {}
    own = {
        name: part["value"]
        for name, part in (lot["values"] | derived).items()
        if part["value"] is not None
        and (part["status"] if "of_load" in part or name in derived else lot["status"]) == "ok"
    }
    return own | lab


def _derived_from_lab(lot: Lot, lab: Mapping[str, float]) -> dict[str, Measurement]:
    """A settled lot stores a value such as protein at 12% moisture as its scans gave it."""
    derived = {
        name: part
        for name, part in lot["values"].items()
        if "derived_from" in part and "of_load" not in part
    }
    if not derived:
        return {}
    try:
        rules = msgspec.convert(lot.get("rules"), Rules)
    except msgspec.ValidationError:
        # A newer station's rules may be unknown here. No value is better than the scans' one.
        return {name: part | {"value": None} for name, part in derived.items()}
    values = by_the_lab(lot, rules, lot["tags"], lab)["values"]
    return {name: values[name] for name in derived}


def _is_weight(part: Measurement) -> bool:
    return "of_load" in part and part["unit"] == "t"


def _amounts(
    lot: Lot, numbers: Mapping[str, float], tonnes: float | None
) -> Iterator[tuple[Column, float | None]]:
    """Yield what a lot that was taken in weighs, and what each price per tonne comes to.

    Contracts differ in the weight that they pay for, so each weight has its own amount.
    """
    values, weights = lot["values"], {Column("tonnes", "t", ""): tonnes}
    prices = {name: it["unit"] for name, it in values.items() if (it["unit"] or "").endswith("/t")}
    for name, part in values.items():
        if _is_weight(part) and name != "tonnes":
            weights[Column.of(name, part)] = numbers.get(name)
    if decision_of(lot) in ("pass", "measured") and (prices or len(weights) > 1):
        yield from weights.items()
        for (name, unit), (weight, amount) in product(prices.items(), weights.items()):
            column = Column(name, str(unit).removesuffix("/t"), "", times=weight.name)
            yield column, numbers[name] * amount if name in numbers and amount else None
