"""Opens, fills, closes and revises a station's lots."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

import msgspec

from nirmill_agent.codes import plain_tags
from nirmill_agent.protocol.lots import Closing
from nirmill_agent.protocol.results import LotProgress, Result
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.rules import LotRule, Rules
from nirmill_agent.station.acquisition.labels import Labels, Request
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.lots.builder import PROBE_TIMEOUT_S, LotBuilder, LotState, epoch_s
from nirmill_agent.station.lots.stored import LotFinder
from nirmill_drivers.errors import InputError

#: The one reason for a revision that leaves the lot's decision as it was.
TAGS_ADDED = "tags were added"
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
        #: The open lot, or else the last one to close. Never a lot of old files.
        self.progress: LotProgress | None = None
        self._journal = journal
        self._labels = labels
        self._checked = checked
        self._finder = LotFinder(products, journal)
        self._open: LotBuilder | None = None
        self._is_loaded = False
        self._idle_since = -PROBE_TIMEOUT_S
        labels.subscribe(self._hear_label)

    async def run(self) -> None:
        while True:
            self.review()
            await asyncio.sleep(_LOOK_EVERY_S)

    def review(self) -> None:
        """Close a lot that has waited too long, or whose journal or kind of rule is gone."""
        with suppress(StorageError), self._changing(commits=True) as change:
            idle_s = time.monotonic() - self._idle_since
            if lot := self._open:
                place = self._journal.current.id, self._finder.rule_of(lot.state.product)
                if idle_s > lot.state.timeout_s or (lot.state.journal, lot.state.rule) != place:
                    self._close(change, "timeout")
            elif idle_s > PROBE_TIMEOUT_S:
                # An id can be in use without a lot: after a restart, or an unrecognised probe.
                self._labels.release_used(except_for=None)

    @contextmanager
    def adding(self, draft: dict[str, Any]) -> Iterator[Change]:
        """Give a result its lot. The block must commit it, with the change."""
        place = {"journal": self._journal.current.id, "seq": self._journal.next_seq}
        with self._changing() as change:
            draft.pop("lot", None)
            if draft["kind"] == "sample" and (
                lot := self._add(change, cast(Result, draft | place))
            ):
                draft["lot"] = lot
            yield change

    def close(self, sample: str | None) -> LotProgress:
        """Close the open lot on command, provided that it is that of ``sample``."""
        with self._changing(commits=True) as change:
            if self._open is None:
                raise InputError("no lot is open")
            if sample not in (None, self._open.state.sample):
                raise InputError(f"the open lot is {self._open.state.sample}, not {sample}")
            return self._close(change, "command")

    def tag_closed(self, request: Request) -> dict[str, str] | None:
        """If the request is about a lot that has just closed, add its tags and return them all.

        A truck's net weight is known only after it has tipped, when the next is being probed.
        """
        with self._changing(commits=True) as change:
            if not request.tags or (self._open and self._open.state.sample == request.sample):
                return None
            lot = self._finder.just_closed(request.sample, request.product, timestamp())
            if lot is None:
                return None
            tags = plain_tags({**lot["tags"], **request.tags})
            if tags != lot["tags"]:
                revision = {"time": timestamp(), "revision": lot["revision"] + 1, "tags": tags}
                change.lots.append({**lot, **revision, "revised": TAGS_ADDED, "history": True})
            # To enter an incomplete lot again just as before is to go on probing it.
            return tags if change.lots or lot["complete"] else None

    @contextmanager
    def moving(self, old: Result, new: Result, why: str) -> Iterator[Change]:
        """Revise the lots that a correction touches. The block must commit it, with the change.

        ``old`` is the result under its id so far, and ``new`` is it, or its replacement, after.
        ``new`` gets the lot that it joins.
        """
        with self._changing() as change:
            opened = self._open.state if self._open else None
            left, joined = self._finder.holder(old, opened), self._finder.receiver(new, opened)
            for stored in {each.state.id: each for each in (left, joined) if each}.values():
                lot = self._finder.rebuild(stored, old, new if stored is joined else None)
                if stored.closed_by:
                    change.lots.append(
                        lot.revise(stored.closed_by, self._checked(), revised=why, history=True)
                    )
                    progress = lot.progress(change.lots[-1])
                    if self.progress and self.progress["id"] == lot.state.id:
                        self.progress = progress
                elif lot.is_finished or not lot.state.seqs:
                    self._open = lot
                    progress = self._close(change, "correction")
                else:
                    self._open = lot
                    self._store(change)
                    progress = self._report(lot)
                if stored is joined:
                    new["lot"] = progress
            yield change

    def _add(self, change: Change, result: Result) -> LotProgress | None:
        rule = self._finder.rule_of(result["product"])
        if self._open and not self._open.owns(result):
            if self._open.is_later_than(result):
                return self._add_aside(change, result, rule)
            self._close(change, "next_id")
        self._idle_since = time.monotonic()
        if self._open is None:
            if rule is None:
                return None
            if rule.scans and result["sample"] is None:
                advice = "enter the sample id, then probe again"
                self.progress = LotProgress(
                    id=None, sample=None, scans=0, needed=rule.scans, closed=False, advice=advice
                )
                return self.progress
            self._open = self._finder.lot_for(result, rule)
        lot, standing = self._open, self._open.standing
        lot.state.touched = timestamp()
        must_store = lot.add(result)
        if lot.is_finished:
            return self._close(change, "complete")
        if lot.standing != standing:
            change.lots.append(lot.revise(None, self._checked()))
        if must_store or change.lots:
            self._store(change)
        return self._report(lot)

    def _add_aside(self, change: Change, old: Result, rule: LotRule | None) -> LotProgress | None:
        """Give an old file's probe its lot, without disturbing the load at the station."""
        if not (rule and rule.scans and old["sample"]):
            return None
        lot = self._finder.lot_for(old, rule)
        lot.add(old)
        change.lots.append(
            lot.revise("complete" if lot.is_finished else "next_id", self._checked())
        )
        return lot.progress(change.lots[-1])

    def _close(self, change: Change, why: Closing) -> LotProgress:
        lot, self._open = cast(LotBuilder, self._open), None
        change.lots.append(lot.revise(why, self._checked()))
        self._store(change)
        return self._report(lot, change.lots[-1])

    def _report(self, lot: LotBuilder, closed: Any = None) -> LotProgress:
        progress = lot.progress(closed)
        if not lot.is_history:
            self.progress = progress
        elif self.progress and self.progress["id"] == progress["id"]:
            self.progress = None
        return progress

    def _store(self, change: Change) -> None:
        change.state[_STATE_KEY] = self._open and msgspec.to_builtins(self._open.state)

    def _hear_label(self, sample: str | None, product: str | None, tags: Mapping[str, str]) -> None:
        with suppress(StorageError), self._changing(commits=True) as change:
            if (lot := self._open) and sample and sample == lot.state.sample:
                lot.state.tags |= tags
                self._store(change)
            # Files that still wait may be this lot's last scans. The next one's will close it.
            elif lot and (sample or product != lot.state.product) and not self._labels.is_behind:
                self._close(change, "next_id")

    @contextmanager
    def _changing(self, commits: bool = False) -> Iterator[Change]:
        change, progress = Change(), self.progress
        try:
            if not self._is_loaded:
                self._load()
            yield change
            if commits and (change.lots or change.state):
                self._journal.add_lots(change.lots, **change.state)
        except BaseException:
            self._is_loaded, self.progress = False, progress
            raise
        if _STATE_KEY in change.state:
            self._labels.release_used(except_for=self._open.state.sample if self._open else None)

    def _load(self) -> None:
        stored = self._journal.store.recall(_STATE_KEY)
        self._open = self._finder.restore(msgspec.convert(stored, LotState)) if stored else None
        if self._open:
            self._report(self._open)
            idle_s = time.time() - epoch_s(self._open.state.touched)
            # A clock that went back tells nothing of how long the station was off.
            self._idle_since = time.monotonic() - abs(idle_s) * bool(self._open.state.rule.scans)
        self._is_loaded = True
