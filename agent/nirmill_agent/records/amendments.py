"""What has changed since a record was made: corrected ids, scans judged again, revised lots."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Result
from nirmill_agent.records.sealed import DamagedRecordError, Key, Sealed, key_of
from nirmill_agent.records.source import Records, Selection

_REMEDY = "a station salvages its journal when it starts; for a hub, see docs/hub.md"


class Amendments:
    """Reads the corrections themselves, since no checksum covers the columns that find a result."""

    def __init__(self, records: Records, selection: Selection) -> None:
        self.corrections: dict[Key, list[Event]] = {}
        self._replacements: dict[Key, Result] = {}
        try:
            for event in map(Sealed.open, records.events("correction", selection)):
                if "correction" in event:
                    key = key_of(event, event["correction"])
                    self.corrections.setdefault(key, []).append(event)
            for result in map(Sealed.open, records.rejudged()):
                if "corrects" in result:
                    self._replacements[key_of(result, result["corrects"])] = result
        except DamagedRecordError as error:
            raise DamagedRecordError(f"{error}, and may correct any result; {_REMEDY}") from None

    def sample(self, result: Result) -> str | None:
        """Return the result's present id."""
        if not (events := self.corrections.get(key_of(result, result))):
            return result["sample"]
        corrections = (event["correction"] for event in events)
        return min(corrections, key=lambda each: (-each["revision"], each["sample"]))["sample"]

    def replacement(self, result: Result) -> Result | None:
        """Return the result that holds in place of this one, after a product correction."""
        return self._replacements.get(key_of(result, result))


class Sieve:
    """Opens records, and sets aside those that fail their checksum."""

    def __init__(self) -> None:
        self._faults: dict[str, None] = {}

    @contextmanager
    def skipping_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedRecordError as error:
            self._faults[str(error)] = None

    def sound(self, records: Iterable[Sealed]) -> Iterator[Any]:
        for record in records:
            try:
                yield record.open()
            except DamagedRecordError as error:
                self._faults[str(error)] = None

    def require_no_damage(self) -> None:
        if self._faults:
            first, *others = self._faults
            more = f" (and {len(others)} more)" if others else ""
            raise DamagedRecordError(f"{first}{more}, and was left out; {_REMEDY}")


def newest_lots(records: Records, selection: Selection, sieve: Sieve) -> list[Lot]:
    """Return the revision that holds of each lot that was opened on the selected days."""
    newest: dict[tuple[str, str, str], Lot] = {}
    for lot in sieve.sound(records.lots(replace(selection, until=None))):
        key = lot["site"], lot["station"], lot["id"]
        if key not in newest or lot["revision"] > newest[key]["revision"]:
            newest[key] = lot
    start, end = selection.start or "", selection.end
    return [
        lot
        for lot in newest.values()
        if start <= lot["opened"] and (not end or lot["opened"] < end)
    ]
