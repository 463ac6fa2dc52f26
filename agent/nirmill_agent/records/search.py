"""Which records to take, from a station's journal or from a hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple

from nirmill_agent.codes import fold, indexable


class Period(NamedTuple):
    """Stretches of time at some sites. Each has a ``since`` and an ``until``, as a search has."""

    sites: Sequence[str]
    spans: Sequence[Sequence[datetime | None]]


class Bin(NamedTuple):
    """``emptied_ms`` is 0 if it never was."""

    site: str
    number: int
    emptied_ms: int


@dataclass(frozen=True)
class Search:
    """``until`` is the first moment that is too late. A lot's time is that of its first scan.

    ``kind`` is a result's or an event's, or a lot's state. ``match`` says what ``sample`` is:
    "exact" for the present id, letter for letter; "any" for a present or former id, whatever its
    case, Unicode form and spaces; "part" for a part of such an id, which only a hub can find.

    Only a hub knows the rest. ``only_single`` takes the results that are `Row.is_single`.
    ``only_loads`` leaves out void lots, and takes the single results that have not become a lot:
    those with an id or, with ``only_single`` too, all. ``supplier`` and ``ticket`` compare as ids
    do; an empty one finds the loads without it, and with ``tags_in_part`` a part is enough.
    A record must lie in one of the ``periods``, and be in one of the ``bins`` now.
    """

    site: str | None = None
    station: str | None = None
    product: str | None = None
    sample: str | None = None
    decision: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    kind: str | None = None
    only_holding: bool = False
    only_loads: bool = False
    only_single: bool = False
    match: Literal["exact", "any", "part"] = "any"
    supplier: str | None = None
    ticket: str | None = None
    tags_in_part: bool = False
    simulated: bool | None = None
    periods: tuple[Period, ...] | None = None
    bins: tuple[Bin, ...] | None = None

    @property
    def equal(self) -> dict[str, str | bool]:
        """The columns that must have one value."""
        wanted = {n: getattr(self, n) for n in ("site", "station", "product", "decision", "kind")}
        if self.match == "exact" and self.sample is not None:
            wanted |= {"sample": self.sample, "folded": fold(self.sample)}
        texts = {name: indexable(text) for name, text in wanted.items() if text is not None}
        return {**texts, "holds": True} if self.only_holding else {**texts}


def day_span(first: date | None, last: date | None) -> tuple[datetime | None, datetime | None]:
    """Return ``since`` and ``until`` for local days, both included."""
    return _midnight(first, 0) if first else None, _midnight(last, 1) if last else None


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def _midnight(day: date, days_later: int) -> datetime:
    # Dates at the ends of the calendar have no neighbours to convert through.
    bounded = min(max(day, date(1971, 1, 1)), date(9000, 1, 1)) + timedelta(days_later)
    return datetime.combine(bounded, time()).astimezone()
