"""Reads closed lots, their scans and their rules back from the journal."""

import math
from collections.abc import Iterable, Iterator, Mapping
from heapq import merge
from itertools import chain, takewhile
from typing import Any

import msgspec

from nirmill_agent.records.rows import Row, single_place
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.results.lots.stream import MOST_SCANS_LISTED
from nirmill_agent.results.rules import Definition
from nirmill_agent.station.journal.journal import Journal
from nirmill_drivers.errors import InputError

# A number plate comes back for years. A command by id looks this many visits back.
_MOST_VISITS = 50


class StoredLots:
    def __init__(self, products: Mapping[str, Definition], journal: Journal) -> None:
        #: The definitions in force.
        self.products = products
        self._journal = journal

    def with_key(self, key: str) -> LotRecord | None:
        row = self._journal.lot(key) or self._single(key)
        return self._record(row) if row and row.message["closed_by"] else None

    def before_retest(self, retest: LotRecord) -> LotRecord | None:
        """Return the lot as it stood before, unless corrections have taken some of those scans."""
        lot = next(self._before_retests(retest), None)
        is_intact = lot and all(_is_still_of(retest, it) for it in self.results(lot, lot.scans))
        return lot if is_intact else None

    def replaced_probes(self, lot: LotRecord) -> list[Row]:
        """Return those that its retests replaced, unless corrections have taken them elsewhere."""
        rows = {
            row.id: row
            for earlier in self._before_retests(lot)
            for row in self.results(earlier, earlier.scans)
        }
        own = {row.id for row in self.results(lot, lot.scans)}
        return [row for key, row in rows.items() if key not in own and _is_still_of(lot, row)]

    def named(self, sample: str | None, with_singles: bool) -> Iterator[LotRecord]:
        """Yield the closed lots that have this id and are not void, the newest first.

        A single result counts as a lot, but is stored as one only once that is amended.
        """
        results = self._journal.newest("results", sample, _MOST_VISITS) if with_singles else ()
        singles = (row.as_lot() for row in results if row.is_single)
        unstored = (row for row in singles if not self._journal.lot(row.message["id"]))
        stored = self._journal.newest("lots", sample, _MOST_VISITS)
        rows = merge(stored, unstored, key=lambda row: row.message["opened"], reverse=True)
        return (self._record(row) for row in rows if row.message["closed_by"])

    def rules_at(self, product: str, time: str, version: str | None = None) -> Definition:
        """Return the definition that judged a scan of this time.

        An old file or a corrected scan is judged after its own time, so its ``version`` comes
        first. Results of earlier releases state none.
        """
        if (today := self.products.get(product)) and today.version == version:
            return today
        since = self._definitions_since(product, time)
        first = next(since)
        return next((it for it in chain([first], since) if version in (None, it.version)), first)

    def results(self, lot: LotRecord, seqs: Iterable[int]) -> list[Row]:
        """Return those that the journal still has."""
        return list(filter(None, (self._journal.result_at(lot.scans_journal, seq) for seq in seqs)))

    def scans(self, lot: LotRecord, from_seq: int = 1) -> Iterator[Row]:
        """Yield a lot's results in order. Those of a stream that runs go beyond its ``scans``."""
        if not lot.is_stream:
            return iter(self.results(lot, (seq for seq in lot.scans if seq >= from_seq)))
        rows = self._journal.holding(lot.scans_journal, lot.sample, max(from_seq, lot.first_seq))
        last_seq = lot.scans[-1] if lot.closed_by else math.inf
        rows = takewhile(lambda row: row.message["seq"] <= last_seq, rows)
        return (row for row in rows if lot.has_scan(row.message["seq"], row.lot_key))

    def restored(self, lot: LotRecord) -> LotRecord:
        """Return the lot, ready to take scans or give them up. A closed stream needs only sums."""
        rows: list[Row] = []
        if lot.scans and not (lot.closed_by and lot.sums):
            # A running stream lists one scan, but its moving average needs those before.
            rows = list(self.scans(lot, lot.scans[0] - (0 if lot.closed_by else MOST_SCANS_LISTED)))
            # Release 0.2.0 kept no sums with a stream, and listed only its last scans.
            if lot.closed_by and (len(rows) < len(lot.scans) or lot.first_seq < lot.scans[0]):
                raise InputError(
                    "lot_pruned",
                    "the first scans of {lot} have been pruned or are too many, so it cannot be "
                    "added up again; nothing was changed",
                    lot=lot,
                )
        lot.restore(row.shown for row in rows)
        return lot

    def left_open(self) -> dict[str, Any]:
        """Return the product and the open lot of a journal from release 0.2.0 or 0.1.0."""
        recall = self._journal.store.recall
        labels = recall("labels", {})
        timeline = labels.get("timeline", {})
        chosen = timeline.get("choices") or [{"product": recall("product")}]
        entry = {"at": 0, "product": chosen[-1]["product"]}
        if not (old := recall("open_lot")):
            return {"entries": [entry]}
        lot = old | old["facts"] | {"scans_journal": old["journal"], "scans": old["seqs"]}
        lot |= {"last_scan": old["touched"], "is_changed": True}
        rules = self.rules_at(old["product"], old["opened"])
        today = self.products.get(old["product"])
        rules = today if today and today.judging == rules.judging else rules
        lot["rules"] = msgspec.to_builtins(rules) | {"lot": old["rule"]}
        if old["sums"]:
            lot["scans"] = [old["seqs"][0] - 1]
            for sums in old["sums"][0]["pool"]["values"].values():
                sums["ends"] = [sums["least"], sums["most"]]
        is_entered = any(each["sample"] == old["sample"] for each in timeline.get("ids", ()))
        entry |= {"lot": old["id"], "is_entered": is_entered}
        touched = {"touched": labels["saved"]} if labels else {}
        return {"entries": [entry], "lots": {old["id"]: lot}, "shown": old["id"], **touched}

    def _before_retests(self, lot: LotRecord) -> Iterator[LotRecord]:
        """Yield its revisions from before its last retest, the newest first."""
        rows = filter(None, chain(self._journal.revisions(lot.id), [self._single(lot.id)]))
        return (self._record(it) for it in rows if it.message.get("retests", 0) < lot.retests)

    def _definitions_since(self, product: str, time: str) -> Iterator[Definition]:
        """Yield the one that was in force at ``time``, and each that followed."""
        changes = (event["data"] for event in self._journal.changes_since(time))
        replaced = (data["previous"] for data in changes if data["product"] == product)
        # Until a start has recorded its changes, this is the one of the run before.
        recorded = self._journal.store.recall("rules", {}).get(product)
        for table in filter(None, chain(replaced, [recorded])):
            yield msgspec.convert(table, Definition)
        yield self.products.get(product, Definition())

    def _single(self, key: str) -> Row | None:
        place = single_place(key)
        result = self._journal.result_at(*place) if place else None
        return result.as_lot() if result and result.holds and result.is_single else None

    def _record(self, row: Row) -> LotRecord:
        lot = LotRecord.of(row.message)
        lot.rules = lot.rules or self.rules_at(lot.product, lot.opened, lot.product_version)
        return lot


def _is_still_of(lot: LotRecord, scan: Row) -> bool:
    return scan.holds and lot.is_named(scan.sample) and scan.lot_key in (lot.id, "")
