"""Finds earlier lots in the journal, and puts them together again from their results."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import takewhile
from typing import NamedTuple

from nirmill_agent.protocol.lots import Closing, Lot
from nirmill_agent.protocol.results import Result
from nirmill_agent.results.rules import MOST_PROBES, LotRule, Rules
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots.builder import LotBuilder, LotState, epoch_s
from nirmill_drivers.errors import InputError

# Ids such as a truck's plate come back, so a corrected scan joins only a lot of about its time.
_SAME_DELIVERY_S = 2 * 3600.0
_NO_END = 2**53


class StoredLot(NamedTuple):
    """Where a lot's scans are. ``closed_by`` is None for the open lot."""

    state: LotState
    seqs: range | list[int]
    closed_by: Closing | None
    duration_s: float

    @classmethod
    def of_open(cls, state: LotState) -> "StoredLot":
        first_seq = state.sums.totals["first_seq"] if state.sums else state.seqs[0]
        seqs = state.seqs if state.rule.scans else range(first_seq, _NO_END)
        return cls(state, seqs, None, float("inf"))

    @classmethod
    def of_closed(cls, lot: Lot, rule: LotRule) -> "StoredLot":
        stream, seqs = lot["stream"], lot["scans"]
        return cls(
            LotState.after(lot, rule),
            # A long stream lists only its last scans.
            range(stream["first_seq"], seqs[-1] + 1) if stream and seqs else seqs,
            lot["closed_by"],
            stream["duration_s"] if stream else 0,
        )

    def distance_s(self, result: Result) -> float:
        since_s = epoch_s(result["time"]) - epoch_s(self.state.opened)
        return max(-since_s, since_s - self.duration_s, 0)


class LotFinder:
    def __init__(self, products: Mapping[str, Rules], journal: Journal) -> None:
        self._products = products
        self._journal = journal

    def rule_of(self, product: str | None) -> LotRule | None:
        return self._rules(product).lot

    def restore(self, state: LotState) -> LotBuilder:
        """Return the lot that was open when the station stopped, under today's rule."""
        rule = self.rule_of(state.product)
        if rule and bool(rule.scans) == bool(state.rule.scans):
            state.rule = rule
        seqs = state.seqs if state.rule.scans else range(state.seqs[0], _NO_END)
        return LotBuilder(state, self._rules(state.product), self._results(state, seqs))

    def lot_for(self, result: Result, rule: LotRule) -> LotBuilder:
        """Return the closed lot that a further probe continues, or else a new lot.

        Once another sample has followed a complete lot, its id may well be another load's.
        """
        state = LotState.beginning_with(result, rule)
        earlier: Iterable[Result] = ()
        if rule.scans:
            lot = self.just_closed(result["sample"], result["product"], result["time"])
            has_room = lot and len(lot["scans"]) < MOST_PROBES
            if lot and has_room and (not lot["complete"] or self._is_last_scanned(lot)):
                state = LotState.after(lot, rule)
                earlier = self._results(state, lot["scans"])
            else:
                earlier = self._unidentified(result)
        return LotBuilder(state, self._rules(state.product), earlier)

    def just_closed(self, sample: str | None, product: str | None, time: str) -> Lot | None:
        """Return the lot of this id whose last probe is within its time-out of ``time``."""
        for lot, rule in self._closed_lots(sample, self._journal.current.id) if sample else ():
            if lot["scans"] and rule.scans and product in (None, lot["product"]):
                state = LotState.after(lot, rule)
                last = next(self._results(state, lot["scans"][-1:]), None)
                is_recent = last and abs(epoch_s(time) - epoch_s(last["time"])) <= state.timeout_s
                return lot if is_recent else None
        return None

    def holder(self, result: Result, opened: LotState | None) -> StoredLot | None:
        """Return the lot that has this result."""
        return next((lot for lot in self._lots(result, opened) if result["seq"] in lot.seqs), None)

    def receiver(self, result: Result, opened: LotState | None) -> StoredLot | None:
        """Return the lot that a corrected result belongs in: the nearest in time, or a new one."""
        rule = self.rule_of(result["product"])
        # A result from before its product had lots may lack values that a lot needs.
        if rule is None or not ("lot" in result or "corrects" in result):
            return None
        near = [
            lot
            for lot in self._lots(result, opened)
            if lot.state.product == result["product"] and lot.distance_s(result) <= _SAME_DELIVERY_S
        ]
        if near or result["sample"] is None:
            return min(near, key=lambda lot: lot.distance_s(result), default=None)
        return StoredLot(LotState.beginning_with(result, rule), [], "correction", 0)

    def rebuild(self, lot: StoredLot, without: Result, adding: Result | None) -> LotBuilder:
        """Put a lot together again from its first scan, as a correction leaves it."""
        state, seqs = lot.state, lot.seqs
        if seqs and seqs[0] < self._journal.volumes[state.journal].oldest_seq:
            raise InputError(
                f"the first scans of lot {state.sample or state.id} have been pruned, so it "
                "cannot be added up again; nothing was corrected"
            )
        state.sums = None
        kept = (
            each
            for each in self._results(state, seqs)
            if (each["journal"], each["seq"]) != (without["journal"], without["seq"])
        )
        results = merge(kept, [adding] if adding else [], key=lambda result: result["seq"])
        return LotBuilder(state, self._rules(state.product), results)

    def _rules(self, product: str | None) -> Rules:
        return self._products.get(product or "", Rules())

    def _is_last_scanned(self, lot: Lot) -> bool:
        last = self._journal.latest(or_history=True)
        return last is not None and last.sample == lot["sample"]

    def _unidentified(self, probe: Result) -> list[Result]:
        """Return the probes under this id, just before it, whose product could not be told."""
        earlier = self._journal.holding(
            self._journal.current, probe["sample"], probe["seq"] - MOST_PROBES
        )
        return list(takewhile(lambda each: each["product"] is None, reversed(list(earlier))))[::-1]

    def _lots(self, result: Result, opened: LotState | None) -> Iterator[StoredLot]:
        """Yield the lots under this result's id, the open one first."""
        sample, journal = result["sample"], result["journal"]
        if opened and (opened.sample, opened.journal) == (sample, journal):
            yield StoredLot.of_open(opened)
        # Only a stream can lack an id.
        if sample or ((rule := self.rule_of(result["product"])) and rule.window_s):
            for lot, its_rule in self._closed_lots(sample, journal):
                if not opened or lot["id"] != opened.id:
                    yield StoredLot.of_closed(lot, its_rule)

    def _closed_lots(self, sample: str | None, journal: str) -> Iterator[tuple[Lot, LotRule]]:
        for lot in self._journal.lots_of(sample):
            is_wanted = (lot["sample"], lot.get("scans_journal")) == (sample, journal)
            rule = self.rule_of(lot["product"]) if is_wanted and lot["closed_by"] else None
            if rule and bool(rule.window_s) == bool(lot["stream"]):
                yield lot, rule

    def _results(self, state: LotState, seqs: range | list[int]) -> Iterator[Result]:
        """Yield those of these results that still hold, and still have the lot's id."""
        volume = self._journal.volumes.get(state.journal)
        held = self._journal.holding(volume, state.sample, seqs[0]) if volume and seqs else ()
        for result in takewhile(lambda result: result["seq"] <= seqs[-1], held):
            is_of_stream = result["product"] == state.product and "lot" in result
            if result["seq"] in seqs and (state.rule.scans or is_of_stream):
                yield result
