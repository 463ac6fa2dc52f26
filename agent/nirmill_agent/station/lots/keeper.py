"""Opens, fills, closes and revises a station's lots."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec

from nirmill_agent.protocol.lots import Closing, Lot
from nirmill_agent.protocol.results import LotProgress, Result
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.results.lots.stream import StreamLot
from nirmill_agent.results.rules import LotRule, Rules
from nirmill_agent.station.acquisition.labels import Labels
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.lots.assembly import Assembly, LotState
from nirmill_agent.station.lots.shelf import Shelf
from nirmill_drivers.errors import InputError

_LOOK_EVERY_S = 0.25
_STATE_KEY = "open_lot"


@dataclass
class Change:
    """What the journal must commit at once: revisions of lots, and the state of the open one."""

    lots: list[Any] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)


class LotKeeper:
    """At most one lot is open. After a failed commit it is read back from the journal."""

    def __init__(
        self,
        products: Mapping[str, Rules],
        journal: Journal,
        labels: Labels,
        checked: Callable[[], dict[str, str]],
    ) -> None:
        #: The open lot, or else the last one to close.
        self.progress: LotProgress | None = None
        self._products = products
        self._journal = journal
        self._labels = labels
        self._checked = checked
        self._shelf = Shelf(products, journal)
        self._open: Assembly | None = None
        self._is_loaded = False
        self._idle_since = 0.0
        labels.subscribe(self._hear_label)

    async def run(self) -> None:
        """Close a lot that has waited too long, or whose journal has been replaced."""
        while True:
            with suppress(StorageError), self._changing(commits=True) as change:
                if lot := self._open:
                    is_late = time.monotonic() - self._idle_since > lot.state.timeout_s
                    if is_late or lot.state.journal != self._journal.current.id:
                        self._close(change, "timeout")
            await asyncio.sleep(_LOOK_EVERY_S)

    @contextmanager
    def adding(self, draft: dict[str, Any]) -> Iterator[Change]:
        """Give a result its lot. The block must commit it, with the change."""
        place = {"journal": self._journal.current.id, "seq": self._journal.next_seq}
        result = cast(Result, draft | place)
        rule = self._shelf.rule_of(result["product"])
        with self._changing() as change:
            if result.get("kind") != "check":
                if self._open and not self._open.owns(result):
                    self._close(change, "next_id")
                if rule := self._open.state.rule if self._open else rule:
                    draft["lot"] = self.progress = self._add(change, result, rule)
            yield change

    def close(self, sample: str | None) -> LotProgress:
        """Close the open lot on command, provided that it is that of ``sample``."""
        with self._changing(commits=True) as change:
            if self._open is None:
                raise InputError("no lot is open")
            if sample not in (None, self._open.state.sample):
                raise InputError(f"the open lot is {self._open.state.sample}, not {sample}")
            return self._close(change, "command")

    @contextmanager
    def moving(self, old: Result, new: Result, why: str) -> Iterator[Change]:
        """Revise the lots that a correction touches. The block must commit it, with the change.

        ``old`` is the result under its id so far, and ``new`` is it, or its replacement, after.
        """
        with self._changing() as change:
            opened = self._open
            if opened and opened.owns(old) and self._shelf.has(opened.state, old["seq"]):
                self._open = self._shelf.rebuild(opened.state, without=old)
                self._go_on(change)
            elif left := self._shelf.lot_holding(old):
                self._revise(change, self._shelf.reopen(left, without=old), left["closed_by"], why)
            if self._open and self._open.owns(new) and self._open.state.product == new["product"]:
                self._open = self._shelf.rebuild(self._open.state, adding=new)
                self._go_on(change)
            elif joined := self._shelf.lot_nearest(new):
                self._revise(
                    change, self._shelf.reopen(joined, adding=new), joined["closed_by"], why
                )
            elif new["sample"] and (rule := self._shelf.rule_of(new["product"])):
                self._revise(change, self._shelf.begin(new, rule, [new]), "correction", why)
            yield change

    def _add(self, change: Change, result: Result, rule: LotRule) -> LotProgress:
        if rule.scans and result["sample"] is None:
            advice = "enter the sample id, then probe again"
            return LotProgress(
                id=None, sample=None, scans=0, needed=rule.scans, closed=False, advice=advice
            )
        if self._open is None:
            earlier = self._shelf.unidentified(result) if rule.scans else []
            self._open = self._shelf.resume(result) or self._shelf.begin(result, rule, earlier)
        lot = self._open
        standing = self._standing()
        self._idle_since, lot.state.touched = time.monotonic(), timestamp()
        if lot.add(result):
            self._store(change)
        if lot.is_finished:
            return self._close(change, "complete")
        if self._standing() != standing:
            change.lots.append(lot.revise(None, self._checked()))
            self._store(change)
        return lot.progress()

    def _standing(self) -> tuple[object, object] | None:
        """What a running stream is sent again for, if it changes."""
        if self._open and isinstance(stream := self._open.lot, StreamLot):
            return stream.average.get("decision"), stream.average.get("grade")
        return None

    def _go_on(self, change: Change) -> None:
        """Store the open lot after a correction, which may have completed or emptied it."""
        if lot := self._open:
            self.progress = lot.progress()
            self._store(change)
            if lot.is_finished or not lot.state.seqs:
                self._close(change, "correction")

    def _close(self, change: Change, why: Closing) -> LotProgress:
        lot, self._open = cast(Assembly, self._open), None
        change.lots.append(lot.revise(why, self._checked()))
        self._store(change)
        self.progress = lot.progress(change.lots[-1])
        return self.progress

    def _revise(self, change: Change, lot: Assembly, closed_by: Closing | None, why: str) -> None:
        change.lots.append(lot.revise(closed_by, self._checked(), revised=why, history=True))
        if self.progress and self.progress["id"] == lot.state.id:
            self.progress = lot.progress(change.lots[-1])

    def _store(self, change: Change) -> None:
        change.state[_STATE_KEY] = self._open and msgspec.to_builtins(self._open.state)

    def _hear_label(self, sample: str | None, product: str | None, tags: Mapping[str, str]) -> None:
        with suppress(StorageError), self._changing(commits=True) as change:
            if (lot := self._open) and sample and sample == lot.state.sample:
                lot.state.tags |= tags
                self._store(change)
            elif lot and (sample or product != lot.state.product):
                self._close(change, "next_id")
            elif tags and (closed := self._shelf.lot_just_closed(sample, timestamp())):
                self._add_tags(change, closed, tags)

    def _add_tags(self, change: Change, closed: Lot, tags: Mapping[str, str]) -> None:
        """A truck's net weight is known only after it has been probed and has tipped."""
        if not tags.items() <= closed["tags"].items():
            lot = self._shelf.reopen(closed)
            lot.state.tags |= tags
            self._revise(change, lot, closed["closed_by"], "tags were added")

    @contextmanager
    def _changing(self, commits: bool = False) -> Iterator[Change]:
        change = Change()
        try:
            if not self._is_loaded:
                self._load()
            yield change
            if commits and (change.lots or change.state):
                self._journal.add_lots(change.lots, **change.state)
        except BaseException:
            self._is_loaded = False
            raise
        if _STATE_KEY in change.state:
            self._release_id()

    def _load(self) -> None:
        stored = self._journal.store.recall(_STATE_KEY)
        self._open = self._shelf.restore(msgspec.convert(stored, LotState)) if stored else None
        self.progress = self._open.progress() if self._open else None
        if self._open:
            idle_s = time.time() - parse_time(self._open.state.touched).timestamp()
            # A clock that went back tells nothing of how long the station was off.
            self._idle_since = time.monotonic() - abs(idle_s) * bool(self._open.state.rule.scans)
        self._is_loaded = True
        self._release_id()

    def _release_id(self) -> None:
        """An id that has been used holds only while its lot is open."""
        held = self._labels.next_id
        if held and held.is_used and not (self._open and self._open.state.sample == held.sample):
            self._labels.release(held.sample)
