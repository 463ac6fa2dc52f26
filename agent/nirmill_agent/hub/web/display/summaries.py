"""Lots summed up by supplier or by shift, with means that are weighted by tonnes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import NamedTuple

from nirmill_agent.codes import fold, tag_of, tonnes_of
from nirmill_agent.hub.web.display.wording import basis_of
from nirmill_agent.protocol.lots import Lot, state_of
from nirmill_agent.protocol.results import Decision
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.results.decision import decision_of
from nirmill_drivers.errors import InputError

NO_SUPPLIER = "(no supplier)"
_MAX_SHIFTS = 8


class Column(NamedTuple):
    """Values in another unit or on another basis are never averaged together."""

    name: str
    unit: str
    basis: str


@dataclass
class Mean:
    """Weighted by tonnes. Only where no lot has tonnes does each count the same."""

    weighted_sum: float = 0.0
    tonnes: float = 0.0
    plain_sum: float = 0.0
    lots: int = 0

    @property
    def value(self) -> float:
        return self.weighted_sum / self.tonnes if self.tonnes else self.plain_sum / self.lots


@dataclass
class Group:
    name: str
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


class Summary(NamedTuple):
    """One product's lots. Simulated lots have a summary of their own."""

    product: str
    simulated: bool
    groups: list[Group]
    total: Group

    @property
    def columns(self) -> list[Column]:
        return list(self.total.means)


def summarise(lots: Iterable[Lot], group_of: Callable[[Lot], str]) -> list[Summary]:
    """Names that differ only in case or spaces are one group. Void and running lots are skipped."""
    groups: dict[tuple[str, bool], dict[str, Group]] = {}
    totals: dict[tuple[str, bool], Group] = {}
    for lot in lots:
        if state_of(lot) == "closed":
            key, name = (lot["product"], lot["simulated"]), group_of(lot)
            groups.setdefault(key, {}).setdefault(fold(name), Group(name)).add(lot)
            totals.setdefault(key, Group("All")).add(lot)
    return [
        Summary(*key, [named[name] for name in sorted(named)], totals[key])
        for key, named in sorted(groups.items())
    ]


def supplier_of(lot: Lot) -> str:
    return tag_of(lot["tags"], "supplier") or NO_SUPPLIER


def parse_shifts(text: str) -> list[time]:
    try:
        starts = {
            datetime.strptime(each, "%H:%M").time() for each in text.replace(",", " ").split()
        }
    except ValueError:
        starts = set()
    if not 0 < len(starts) <= _MAX_SHIFTS:
        raise InputError(
            "bad_shifts",
            "give 1 to {max_shifts} times at which shifts start, as in 06:00 14:00 22:00",
            max_shifts=_MAX_SHIFTS,
        )
    return sorted(starts)


def shift_start(moment: datetime, starts: Sequence[time]) -> datetime:
    """When the shift that holds ``moment`` began, by the hub's wall clock."""
    local = moment.astimezone().replace(tzinfo=None)
    days = (local.date() - timedelta(1), local.date())
    return max(
        s for day in days for start in starts if (s := datetime.combine(day, start)) <= local
    )


def shift_of(lot: Lot, starts: Sequence[time]) -> str:
    """A lot belongs to the shift of its first scan, also when it is revised later."""
    start = shift_start(parse_time(lot["opened"]), starts)
    end = starts[(starts.index(start.time()) + 1) % len(starts)]
    return f"{start:%Y-%m-%d %H:%M} to {end:%H:%M}"
