"""Finds earlier lots in the journal, and puts them together again from their results."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import takewhile

from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.results.rules import MOST_PROBES, LotRule, Rules
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots.assembly import Assembly, LotState

# Ids such as a truck's plate come back, so a corrected scan joins only a lot of about its time.
_SAME_DELIVERY_S = 2 * 3600.0


class Shelf:
    def __init__(self, products: Mapping[str, Rules], journal: Journal) -> None:
        self._products = products
        self._journal = journal

    def rule_of(self, product: str | None) -> LotRule | None:
        return self._rules(product).lot

    def begin(self, first: Result, rule: LotRule, results: Iterable[Result] = ()) -> Assembly:
        product = first["product"] or ""
        state = LotState(first["sample"], product, first["journal"], rule, first["time"])
        return Assembly(state, self._rules(product), results)

    def unidentified(self, probe: Result) -> list[Result]:
        """Return the probes under this id, just before it, whose product could not be told."""
        earlier = self._journal.holding(
            self._journal.current, probe["sample"], probe["seq"] - MOST_PROBES
        )
        return list(takewhile(lambda each: each["product"] is None, reversed(list(earlier))))[::-1]

    def restore(self, state: LotState) -> Assembly:
        """Return the lot that was open when the station stopped."""
        results = self._results(state, state.seqs if state.rule.scans else _onward(state.seqs[0]))
        return Assembly(state, self._rules(state.product), results)

    def resume(self, probe: Result) -> Assembly | None:
        """Return the lot that a further probe belongs to, although it has closed."""
        lot = self.lot_just_closed(probe["sample"], probe["time"])
        has_room = lot and lot["product"] == probe["product"] and len(lot["scans"]) < MOST_PROBES
        return self.reopen(lot) if lot and has_room else None

    def reopen(
        self, lot: Lot, without: Result | None = None, adding: Result | None = None
    ) -> Assembly:
        # Only lots whose product has a rule are found.
        state = LotState.after(lot, self.rule_of(lot["product"]) or LotRule(scans=1))
        return self._assemble(state, _seqs_of(lot), without, adding)

    def rebuild(
        self, state: LotState, without: Result | None = None, adding: Result | None = None
    ) -> Assembly:
        """Put the open lot together again, from its first scan."""
        seqs = _seqs_of_open(state)
        state.sums = None
        return self._assemble(state, seqs, without, adding)

    def has(self, state: LotState, seq: int) -> bool:
        return seq in _seqs_of_open(state)

    def lot_holding(self, result: Result) -> Lot | None:
        lots = self._closed_lots(result["sample"], result["journal"])
        return next((lot for lot in lots if result["seq"] in _seqs_of(lot)), None)

    def lot_nearest(self, result: Result) -> Lot | None:
        def distance_s(lot: Lot) -> float:
            since_s = (parse_time(result["time"]) - parse_time(lot["opened"])).total_seconds()
            return max(-since_s, since_s - (lot["stream"]["duration_s"] if lot["stream"] else 0), 0)

        lots = self._closed_lots(result["sample"], result["journal"])
        nearest = min(
            (lot for lot in lots if lot["product"] == result["product"]),
            key=distance_s,
            default=None,
        )
        return nearest if nearest and distance_s(nearest) <= _SAME_DELIVERY_S else None

    def lot_just_closed(self, sample: str | None, time: str) -> Lot | None:
        """Return the lot of this id whose last probe is within its time-out of ``time``."""
        lot = next(self._closed_lots(sample, self._journal.current.id), None)
        rule = lot and self.rule_of(lot["product"])
        if lot is None or rule is None or lot["stream"] or not rule.scans:
            return None
        state = LotState.after(lot, rule)
        last = next(self._results(state, lot["scans"][-1:]), None)
        pause_s = last and (parse_time(time) - parse_time(last["time"])).total_seconds()
        return lot if pause_s is not None and abs(pause_s) <= state.timeout_s else None

    def _rules(self, product: str | None) -> Rules:
        return self._products.get(product or "", Rules())

    def _closed_lots(self, sample: str | None, journal: str) -> Iterator[Lot]:
        for lot in self._journal.lots_of(sample) if sample else ():
            if lot["closed_by"] and self.rule_of(lot["product"]) and _scans_journal(lot) == journal:
                yield lot

    def _assemble(
        self,
        state: LotState,
        seqs: range | list[int],
        without: Result | None,
        adding: Result | None,
    ) -> Assembly:
        kept = (
            each
            for each in self._results(state, seqs)
            if not without or each["seq"] != without["seq"]
        )
        results = merge(kept, [adding] if adding else [], key=lambda result: result["seq"])
        return Assembly(state, self._rules(state.product), results)

    def _results(self, state: LotState, seqs: range | list[int]) -> Iterator[Result]:
        """Yield those of these results that still hold, and still have the lot's id."""
        volume = self._journal.volumes.get(state.journal)
        held = self._journal.holding(volume, state.sample, seqs[0]) if volume and seqs else ()
        for result in takewhile(lambda result: result["seq"] <= seqs[-1], held):
            if result["seq"] in seqs and (state.rule.scans or result["product"] == state.product):
                yield result


def _scans_journal(lot: Lot) -> str:
    return lot.get("scans_journal", lot["journal"])


def _onward(first_seq: int) -> range:
    return range(first_seq, 2**53)


def _seqs_of(lot: Lot) -> range | list[int]:
    """A long stream lists only its last scans."""
    if lot["stream"] and lot["scans"]:
        return range(lot["stream"]["first_seq"], lot["scans"][-1] + 1)
    return lot["scans"]


def _seqs_of_open(state: LotState) -> range | list[int]:
    if state.rule.scans:
        return state.seqs
    return _onward(state.sums.totals["first_seq"] if state.sums else state.seqs[0])
