"""The open lots and what was entered, and the one transaction in which any lot changes."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from nirmill_agent.protocol.results import Closing, Event, Findings, LotProgress, Result
from nirmill_agent.protocol.wire import builtins_of, timestamp
from nirmill_agent.records.rows import Row, single_key
from nirmill_agent.results.lots.record import LotRecord, epoch_s
from nirmill_agent.results.lots.stream import StreamLot
from nirmill_agent.results.rules import Definition
from nirmill_agent.station import clock
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots.matching import Entry, during
from nirmill_agent.station.lots.stored import StoredLots
from nirmill_drivers.driver import Span
from nirmill_drivers.problems import Problem

# Stands for infinity, which JSON cannot hold.
_FOREVER = 1e15
# A stream's scans are added up again after a restart, so its sums need not be stored with each.
_STREAM_SAVED_EVERY_S = 10.0
# Nothing tells the station that a truck has left. After this long it is taken to be gone.
_LONGEST_WAIT_S = 3600.0
_FURTHER_PROBE = Problem("further_probe", "a further probe was taken")


class State(msgspec.Struct):
    """What survives a restart.

    Attributes
    ----------
    lots : by key, those that have not closed; several only while files wait to be read
    shown : the key of the lot that was last scanned at the station
    touched : when the last entry was made or renewed, or its lot was scanned
    """

    entries: list[Entry]
    lots: dict[str, LotRecord] = {}
    shown: str | None = None
    touched: clock.Moment = msgspec.field(default_factory=clock.now)


class PlcDecision(NamedTuple):
    """The decision on the load at the station. ``made_at`` is on `time.monotonic`."""

    findings: Findings
    lot: LotRecord
    made_at: float


class Ledger:
    """``progress`` and ``verdict`` are the present load, as every output shows it."""

    def __init__(
        self, products: Mapping[str, Definition], journal: Journal, checked: Mapping[str, str]
    ) -> None:
        """``products`` and the models' dates in ``checked`` change with each push."""
        self.stored = StoredLots(products, journal)
        self.progress: LotProgress | None = None
        self.verdict: PlcDecision | None = None
        #: The key of the load that was last scanned, until another is entered or a restart.
        self.at_pit: str | None = None
        #: Counts the decisions. Each comes with a record, so this start is beyond an earlier run's.
        self.verdicts = journal.current.seq + journal.current.newest["lots"]
        #: Every scan that was made before this time has its result.
        self.caught_up_at = -_FOREVER
        self._journal, self._checked = journal, checked
        self._events: list[Event] = []
        self._revisions: list[dict[str, Any]] = []
        self.state = msgspec.convert(journal.store.recall("pit") or self.stored.left_open(), State)
        #: A reboot restarts `time.monotonic`, so a scan from before this may be of any entry.
        self.timed_since = -_FOREVER
        if self.state.touched["boot"] != clock.now()["boot"]:
            for entry in self.state.entries:
                entry.at = time.monotonic()
            self.timed_since = time.monotonic()
        self._is_restored = False

    @property
    def is_behind(self) -> bool:
        """Whether there is anything for `catch_up` to do."""
        return len(self._awaiting_scans) > 1 or bool(
            self.state.lots.keys() - {self._awaiting_scans[0].lot}
        )

    def is_open(self, lot: LotRecord) -> bool:
        return self.state.lots.get(lot.id) is lot

    def reference(self, lot: LotRecord) -> dict[str, Any]:
        """For a reply: its key, and the first revision that will have all that is known now."""
        return {"lot": lot.id, "revision": lot.revision + self.is_open(lot)}

    def joined_key(self, row: Row) -> str:
        """Return the key of the lot that a result joined or, as a single one, has become."""
        own = single_key(row.message)
        return row.lot_key or (own if own in self.state.lots or self._journal.lot(own) else "")

    def with_key(self, key: str) -> LotRecord | None:
        return self.state.lots.get(key) or self.stored.with_key(key)

    def named(self, sample: str | None, with_singles: bool = False) -> Iterator[LotRecord]:
        """Yield the lots that have this id, the newest first."""
        yield from [lot for lot in reversed(self.state.lots.values()) if lot.is_named(sample)]
        yield from self.closed(sample, with_singles)

    def closed(self, sample: str | None, with_singles: bool = False) -> Iterator[LotRecord]:
        """Yield the closed lots that have this id, except one whose next revision is under way."""
        reopened = {key for key, lot in self.state.lots.items() if lot.is_changed}
        return (lot for lot in self.stored.named(sample, with_singles) if lot.id not in reopened)

    def restore(self) -> None:
        """Add the open lots up from the journal, unless that has been done."""
        if not self._is_restored:
            lots = {key: self.stored.restored(lot) for key, lot in self.state.lots.items()}
            shown = lots.get(key := self.state.shown or "")
            shown = shown if shown and shown.is_changed else self.stored.with_key(key)
            self.progress, self._is_restored = shown.progress() if shown else None, True

    @contextmanager
    def changing(self, events: Sequence[Event] = (), commits: bool = True) -> Iterator[None]:
        """Commit ``events`` and what the block does to lots and entries, or else undo it all.

        A block that adds a result ``commits`` by itself, through `add_result`.
        """
        self.restore()
        before = builtins_of(self.state)
        unstored = self.progress, self.verdict, self.at_pit, self.caught_up_at
        self._events, self._revisions = list(events), []
        try:
            yield
            if commits and ((state := self._unsaved()) or events or self._revisions):
                self._journal.add_events(events, self._revisions, **state)
        except BaseException:
            if builtins_of(self.state) != before:
                self.state, self._is_restored = msgspec.convert(before, State), False
            self.progress, self.verdict, self.at_pit, self.caught_up_at = unstored
            raise

    def add_result(
        self, draft: Result, scan: Mapping[str, Any], keys: Iterable[str] = (), **state: Any
    ) -> Result:
        """Commit a result together with the change so far."""
        progress, saved = draft.get("lot"), self._journal.store.recall("pit", {})
        is_routine = (
            progress
            and progress["id"] in saved.get("lots", ())
            and not (progress["needed"] or self._revisions or "corrects" in draft)
            and (clock.age_s(saved["touched"]) or _FOREVER) < _STREAM_SAVED_EVERY_S
        )
        state |= {} if is_routine else self._unsaved()
        return self._journal.add_result(draft, scan, keys, self._events, self._revisions, **state)

    def catch_up(self, at: float, but_for: LotRecord | None = None) -> None:
        """Note that all scans from before ``at`` have results, and close the lots left behind."""
        self.caught_up_at = max(self.caught_up_at, at)
        wanted = {entry.lot for entry in self._awaiting_scans}
        for lot in list(self.state.lots.values()):
            if lot.id not in wanted and lot is not but_for:
                self.close(lot, "next_id")

    def open(self, lot: LotRecord) -> LotRecord:
        """Begin a lot, or take up a closed one again."""
        self.state.lots[lot.id] = self.stored.restored(lot)
        lot.closed_by = None
        return lot

    def ready(self, lot: LotRecord, like: LotRecord | None = None) -> LotRecord:
        """Prepare a lot for a change of its scans. One without a product takes that of ``like``."""
        is_added_up = self.is_open(lot)
        if like and not lot.product:
            lot.product, lot.rules, is_added_up = like.product, like.rules, False
        return lot if is_added_up else self.stored.restored(lot)

    def close(self, lot: LotRecord, why: Closing, tell_plc: bool = False) -> None:
        """Close an open lot. It is published only if it has new scans.

        The PLC hears of a truck only once, and never of a stream's mean, which says nothing of
        what is on the belt.
        """
        is_news = not (lot.is_stream or lot.history or lot.was_complete)
        del self.state.lots[lot.id]
        if lot.is_changed:
            lot.closed_by = why
            self.publish(lot, _FURTHER_PROBE if lot.was_complete else None)
        if tell_plc:
            self.decide(lot, lot.summary if is_news else None)

    def publish(self, lot: LotRecord, why: Problem | None = None) -> None:
        """Add its next revision. With a reason ``why``, that is history, and works no gate."""
        if newest := lot.revision and self._journal.lot(lot.id):
            lot.revision = max(lot.revision, newest.message["revision"])
        remark = {"revised": why, "revised_problem": why.stated, "history": True} if why else {}
        self._revisions.append(lot.revise(self._checked) | remark)
        self.refresh(lot)

    def decide_again(self, lot: LotRecord, why: Problem) -> None:
        """Publish a tagged or settled lot, and tell the PLC if the truck is still at the pit."""
        before = lot.routing
        self.publish(lot, why)
        if lot.summary and lot.routing != before:
            self.withdraw(lot.id)
            is_waiting = lot.id == self.at_pit and lot.pause_s(timestamp()) <= _LONGEST_WAIT_S
            if is_waiting and not (lot.is_stream or lot.id in self.state.lots):
                self._revisions[-1]["history"] = False
                self._show(lot, lot.summary, age_s=0)

    def note_departure(self, source: LotRecord, seq: int, receiver: LotRecord | None) -> None:
        """Follow a scan that a correction has taken out of its lot."""
        if self.at_pit == source.id and seq > max(source.scans, default=0):
            # The last scan was of another load, so this truck may have left.
            self.at_pit = None
        if self.state.shown == source.id and not source.scans:
            self.state.shown, self.progress = receiver.id if receiver else None, None

    def refresh(self, lot: LotRecord) -> None:
        if lot.id == self.state.shown:
            self.progress = lot.progress()

    def decide(self, lot: LotRecord, findings: Findings | None) -> None:
        """Put a decision before the PLC; it is as old as the newest scan that it rests on."""
        self.verdict = None
        if findings:
            age_s = max(time.time() - epoch_s(lot.last_scan), 0)
            age_s += lot.tally.age_s if isinstance(lot.tally, StreamLot) else 0
            self._show(lot, findings, age_s)

    def withdraw(self, key: str) -> None:
        if self.verdict and self.verdict.lot.id == key:
            self.verdict = None

    def _show(self, lot: LotRecord, findings: Findings, age_s: float) -> None:
        self.verdict = PlcDecision(findings, lot, time.monotonic() - age_s)
        self.verdicts += 1

    @property
    def _awaiting_scans(self) -> list[Entry]:
        """The entries to which a scan may yet come."""
        return during(self.state.entries, Span(self.caught_up_at, _FOREVER))

    def _unsaved(self) -> dict[str, Any]:
        """Return the state for the journal, unless it has this one already."""
        state = builtins_of(msgspec.structs.replace(self.state, entries=self._awaiting_scans))
        return {} if state == self._journal.store.recall("pit") else {"pit": state}
