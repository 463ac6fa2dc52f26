"""Lots summed up by supplier or by shift."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import time
from typing import NamedTuple

from nirmill_agent.codes import fold, tag_of, tonnes_of
from nirmill_agent.hub.web.display.shifts import shift_at
from nirmill_agent.hub.web.display.wording import basis_of
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Decision
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.results.decision import decision_of

NO_SUPPLIER = "(no supplier)"


class Column(NamedTuple):
    """Values in another unit or on another basis are never averaged together."""

    name: str
    unit: str
    basis: str


@dataclass
class Mean:
    """Weighted by tonnes only if each of its lots has them: else those few would be the mean."""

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

    def add(self, lot: Lot) -> None:
        """An outlier or invalid lot is counted, but its values are left out of the means."""
        tonnes = tonnes_of(lot["tags"]) or 0
        self.lots += 1
        self.tonnes += tonnes
        self.without_tonnes += not tonnes
        self.decisions[decision_of(lot)] += 1
        self.grades.update(filter(None, [lot.get("grade")]))
        for name, part in lot["values"].items() if lot["status"] == "ok" else ():
            if part["value"] is not None:
                column = Column(name, part["unit"] or "", basis_of(part))
                mean = self.means.setdefault(column, Mean())
                mean.weighted_sum += tonnes * part["value"]
                mean.tonnes += tonnes
                mean.plain_sum += part["value"]
                mean.lots += 1
                mean.is_weighted &= bool(tonnes)


class Summary(NamedTuple):
    """One product's lots. Simulated lots have a summary of their own."""

    product: str
    simulated: bool
    groups: list[Group]
    total: Group

    @property
    def columns(self) -> list[Column]:
        return list(self.total.means)


def summarise(
    lots: Iterable[Lot], group_of: Callable[[Lot], tuple[str, Mapping[str, str]]]
) -> list[Summary]:
    """Names that differ only in case or spaces are one group."""
    groups: dict[tuple[str, bool], dict[str, Group]] = {}
    totals: dict[tuple[str, bool], Group] = {}
    for lot in lots:
        key, (name, query) = (lot["product"], lot["simulated"]), group_of(lot)
        groups.setdefault(key, {}).setdefault(fold(name), Group(name, query)).add(lot)
        totals.setdefault(key, Group("All")).add(lot)
    return [
        Summary(*key, [named[name] for name in sorted(named)], totals[key])
        for key, named in sorted(groups.items())
    ]


def by_supplier(lot: Lot) -> tuple[str, dict[str, str]]:
    name = tag_of(lot["tags"], "supplier")
    name = name if fold(name) else NO_SUPPLIER
    return name, {"supplier": name}


def by_shift(lot: Lot, starts: Sequence[time]) -> tuple[str, dict[str, str]]:
    """A lot belongs to the shift of its first scan, also when it is revised later."""
    shift = shift_at(parse_time(lot["opened"]), starts)
    query = {"shift": shift.name, "since": str(shift.day), "until": str(shift.day)}
    return f"{shift.day} {shift.name}", query
