"""A record with what has happened to it since, and the columns in which both stores keep it."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from nirmill_agent.codes import fold, indexable
from nirmill_agent.protocol.events import DEFINITION, Event
from nirmill_agent.protocol.lots import Lot, state_of
from nirmill_agent.protocol.results import Decision
from nirmill_agent.protocol.wire import Place, Stream, encode, parse_time
from nirmill_agent.records.search import milliseconds
from nirmill_agent.results.decision import decision_of
from nirmill_drivers.problems import Problem

#: The field by which each stream counts within a journal.
NUMBER: dict[Stream, str] = {"results": "seq", "events": "number", "lots": "number"}
#: The field in which a message names the result that it amends.
AMENDS: dict[Stream, str] = {"events": "correction", "results": "corrects"}
#: A record's site, station, journal, stream and number.
Numbered = tuple[str, str, str, Stream, int]
_WHY = Problem("product_corrected", "its product was corrected")
_REJUDGED = {"revised": str(_WHY), "revised_problem": _WHY.stated}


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
