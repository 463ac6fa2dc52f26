"""A record with its amendments, the columns in which both stores keep it, and a search in them."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any, Literal, NamedTuple, Self

from nirmill_agent.codes import fold, indexable
from nirmill_agent.protocol.results import DEFINITION, Decision, Event, Lot, state_of
from nirmill_agent.protocol.wire import Place, Stream, encode, parse_time
from nirmill_agent.results.limits import decision_of
from nirmill_drivers.problems import Problem

#: The field by which each stream counts within a journal.
NUMBER: dict[Stream, str] = {"results": "seq", "events": "number", "lots": "number"}
#: The field in which a message names the result that it amends.
AMENDS: dict[Stream, str] = {"events": "correction", "results": "corrects"}
#: A record's site, station, journal, stream and number.
Numbered = tuple[str, str, str, Stream, int]
_WHY = Problem("product_corrected", "its product was corrected")
_REJUDGED = {"revised": str(_WHY), "revised_problem": _WHY.stated}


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
    "exact" for the present id, letter for letter; "present" for that id, whatever its case, Unicode
    form and spaces; "any" for a former id too; "part" for a part of any, which only a hub can find.

    Only a hub knows the rest. ``only_single`` takes the results that are `Row.is_single`.
    ``only_loads`` leaves out void lots, and takes the single results that have not become a lot:
    those with an id or, with ``only_single`` too, all. ``supplier`` and ``ticket`` compare as ids
    do; an empty one finds the loads without it, and with ``tags_in_part`` a part is enough.
    A record must lie in one of the ``periods``, and be in one of the ``bins`` now.
    ``without_ring_tests`` leaves out the samples with ids such as RING1, unless they have tonnes.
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
    without_ring_tests: bool = False
    match: Literal["exact", "present", "any", "part"] = "any"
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
        if self.match in ("exact", "present") and self.sample is not None:
            wanted["folded"] = fold(self.sample)
        if self.match == "exact":
            wanted["sample"] = self.sample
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


class Row(NamedTuple):
    """A result, event or lot as it was sent, and its amendments.

    ``corrections`` are the events that changed a result's sample id, in order. ``replaced_by`` is
    the place of the result that judged its scan again, or of a lot's later revision.
    """

    id: int
    message: Any
    corrections: Sequence[Event] = ()
    replaced_by: Place | None = None

    @property
    def holds(self) -> bool:
        return self.replaced_by is None

    @property
    def samples(self) -> list[str | None]:
        """Each sample id that the record has had, in order."""
        corrected = (event["correction"]["sample"] for event in self.corrections)
        return [*self.message.get("former_ids", ()), self.message.get("sample"), *corrected]

    @property
    def sample(self) -> str | None:
        return self.samples[-1]

    @property
    def decision(self) -> Decision:
        return decision_of(self.message)

    @property
    def shown(self) -> Any:
        """A result or lot under its present sample id, and with a decision even if it is old."""
        return self.message | {"sample": self.sample, "decision": self.decision}

    @property
    def lot_key(self) -> str:
        """The key of the lot that a result joined when it was made or last corrected, if any."""
        corrected = self.corrections and self.corrections[-1]["correction"].get("lot")
        return str(corrected or self.message.get("lot", {}).get("id") or "")

    @property
    def is_single(self) -> bool:
        """Whether this is a result of a product without lots, and so a load by itself."""
        message = self.message
        return "seq" in message and "lot" not in message and message.get("kind") != "check"

    def as_lot(self) -> "Row":
        """A single result as a lot of one scan. It is stored as one only once it is amended."""
        result = self.shown
        lot = {
            **{name: part for name, part in result.items() if name in Lot.__annotations__},
            **(_REJUDGED if "corrects" in result else {}),
            "id": single_key(result),
            "number": result["seq"],
            "revision": len(self.corrections) + 1,
            "time": [result, *self.corrections][-1]["time"],
            "opened": result["time"],
            "closed_by": "complete",
            "product": result["product"] or "",
            "tags": result.get("tags", {}),
            "checked": {},
            "scans": [result["seq"]],
            "flagged": [] if result["status"] == "ok" else [result["seq"]],
            "complete": result["status"] == "ok",
            "layered": False,
            "stream": None,
        }
        return Row(self.id, lot, (), self.replaced_by)

    def amended_by(self, stream: Stream, later: Any) -> Self:
        """Apply a correction or a replacement. The order in which they come does not matter."""
        target = amended_place(stream, later)
        # A restored card may have given the same number to another result.
        if (target and target["time"] != self.message["time"]) or later in self.corrections:
            return self
        if stream != "events":
            place = Place(journal=later["journal"], seq=later[NUMBER[stream]], time=later["time"])
            return self._replace(replaced_by=place)
        # Clones can give one revision two ids. The first in the alphabet then holds.
        events = sorted([*self.corrections, later], key=lambda e: e["correction"]["sample"])[::-1]
        return self._replace(corrections=sorted(events, key=lambda e: e["correction"]["revision"]))


def amended_place(stream: Stream, message: Any) -> Any:
    """The `Place` of the result that an event corrects or another result replaces, or None."""
    return message.get(AMENDS.get(stream))


def place_key(origin: Mapping[str, Any], journal: str, number: int | None) -> str:
    """Name a station's numbered record. Within a journal, the keys sort by number."""
    return f"{origin['site']}/{origin['station']}/{journal}/{number or 0:016}"


def place_of(stream: Stream, message: Any) -> str:
    return place_key(message, message["journal"], message[NUMBER[stream]])


def scan_keys(lot: Lot, seqs: Iterable[int]) -> list[str]:
    return [place_key(lot, lot.get("scans_journal", lot["journal"]), seq) for seq in seqs]


def single_key(result: Mapping[str, Any]) -> str:
    return f"{result['journal']}-{result['seq']}"


def single_place(key: str) -> tuple[str, int] | None:
    """Return the journal and seq in a `single_key`; None for the key of another lot."""
    match = re.fullmatch(r"(.+)-([0-9]{1,15})", key)
    return (match[1], int(match[2])) if match else None


def is_unstored(lot: Lot) -> bool:
    """Whether this lot is only `Row.as_lot` of a single result."""
    return bool(single_place(lot["id"])) and "scans_journal" not in lot


def subject_key(origin: Mapping[str, Any], subject: str) -> str:
    """Name a station's lot or reference by its id."""
    return indexable(f"{origin['site']}/{origin['station']}/{subject}")


def columns_of(stream: Stream, row: Row) -> dict[str, Any]:
    """The message and its amendments with their checksum, and the columns that only find them."""
    message = row.message
    # A replayed copy gives the same bytes as the live one.
    content = encode({**message, "replayed": False})
    amendments = encode(row[2:]) if row.corrections or row.replaced_by else b""
    *former, sample = [None] if stream == "events" else row.samples
    former_ids = "".join(f"{fold(each)}\n" for each in former if each)
    kind = state_of(message) if stream == "lots" else message.get("kind", "sample")
    # A product's versions get a kind of their own, by which they are found and never pruned.
    kind = DEFINITION if message.get("code") == DEFINITION else kind
    return {
        **{name: message[name] for name in ("site", "station", "journal", "time")},
        "number": message[NUMBER[stream]],
        "time_ms": milliseconds(parse_time(message["opened" if stream == "lots" else "time"])),
        "sample": sample and indexable(sample),
        "folded": fold(sample or ""),
        "former": f"\n{former_ids}" if former_ids else None,
        "product": "" if stream == "events" else indexable(message["product"] or ""),
        "decision": "" if stream == "events" else row.decision,
        "kind": kind,
        "holds": row.holds,
        "history": bool(message.get("history")),
        "about": about(stream, message),
        "checksum": zlib.crc32(content + amendments),
        "amendments": amendments.decode(),
        "message": content.decode(),
    }


def about(stream: Stream, message: Any) -> str | None:
    """The key of the lot, the amended result or the reference that a message tells of."""
    if stream == "lots":
        return subject_key(message, message["id"])
    if target := amended_place(stream, message):
        return place_key(message, target["journal"], target["seq"])
    reference = message.get("kind") == "reference" and message["data"].get("reference")
    return subject_key(message, reference) if reference else None
