"""How far each consumer has stored each journal, and the pruning that this allows."""

import time
from collections.abc import Mapping

from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.health import FormerName, Holding
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_agent.station.journal import lineage
from nirmill_agent.station.journal.journal import Journal, Volume
from nirmill_agent.station.journal.tables import Tables

_MAX_GUESTS = 32
# A second store under a consumer's name is taken to be gone once it has been silent for this long.
_RIVAL_GONE_S = 60.0
# The keys of the journal's state. Each holds numbers by consumer and journal.
_STATE: dict[Stream, str] = {
    "results": "receipts",
    "events": "event_receipts",
    "lots": "lot_receipts",
}

_LARGEST_BATCH = 200
_END_OF_TIME = "~"
# A new hub needs the corrections of the results that are still held. Trace needs their references,
# and the definitions that judged them.
_DELETE_OTHERS = """
DELETE FROM {0} WHERE time < :before AND id IN (
    WITH oldest AS (SELECT * FROM results WHERE journal = :journal ORDER BY number LIMIT 1)
    SELECT id FROM {0} WHERE journal = :journal AND number <= :last
    AND kind NOT IN ('correction', 'definition') AND (
        kind != 'reference' OR time < coalesce((SELECT time FROM oldest), :if_no_results)
        AND NOT EXISTS (
            SELECT 1 FROM oldest
            WHERE instr({0}.about, json_extract(oldest.message, '$.reference'))
        )
    ) ORDER BY number LIMIT :most
)""".format


class Receipts:
    """Any consumer's receipts set the pace. Only the configured ones allow pruning.

    A configured name belongs to the first store that uses it, so that a second hub under the same
    name cannot release what the first one lacks. ``rivals`` lists such names.
    """

    def __init__(self, journal: Journal, consumers: list[str]) -> None:
        self.consumers = consumers
        self.rivals: dict[str, float] = {}
        self._journal = journal
        recall = journal.store.recall
        self._numbers: dict[Stream, dict[str, dict[str, int]]] = {
            stream: dict(recall(key, {})) for stream, key in _STATE.items()
        }
        self._stores: dict[str, str] = dict(recall("consumer_stores", {}))

    def take(self, consumer: str, receipt: Receipt) -> None:
        """Believe the newest receipt, also a lower one: a consumer may have lost its store."""
        volume = self._journal.volumes.get(receipt["journal"])
        if volume is None:
            return
        is_listed = consumer in self.consumers
        if is_listed and not self._is_owner(consumer, receipt):
            consumer, is_listed = f"{consumer} (second)", False
        known = self._numbers["results"]
        if not (is_listed or consumer in known or len(known) < _MAX_GUESTS):
            return
        if self._fits(volume, receipt, is_listed):
            stated = {"results": receipt["seq"], **receipt}
            for stream, by_consumer in self._numbers.items():
                # A number beyond the journal's is of another card, and vouches for nothing here.
                if isinstance(number := stated.get(stream), int):
                    held = number if number <= volume.newest[stream] else 0
                    by_consumer[consumer] = by_consumer.get(consumer, {}) | {volume.id: held}

    def _is_owner(self, consumer: str, receipt: Receipt) -> bool:
        """Whether the receipt is from the store that the name belongs to. Note any other."""
        if "store" not in receipt:
            return True
        if receipt.get("replaces") and self._stores.get(consumer) != receipt["store"]:
            self._stores[consumer] = receipt["store"]
            self.rivals.pop(consumer, None)
            for by_consumer in self._numbers.values():
                by_consumer.pop(consumer, None)
                by_consumer.pop(f"{consumer} (second)", None)
        if self._stores.setdefault(consumer, receipt["store"]) != receipt["store"]:
            self.rivals[consumer] = time.monotonic()
            return False
        if time.monotonic() - self.rivals.get(consumer, 0) > _RIVAL_GONE_S:
            self.rivals.pop(consumer, None)
        return True

    def _fits(self, volume: Volume, receipt: Receipt, is_listed: bool) -> bool:
        """Return whether the receipt is about results that this station made.

        If a configured consumer's is not, the journal goes on under a new id.
        """
        journal, seq = self._journal, receipt["seq"]
        if "time" not in receipt or seq == 0:
            return seq <= volume.seq
        own = journal.result_from(volume, seq)
        own_time = own.message["time"] if own and own.message["seq"] == seq else None
        fits = seq <= volume.seq and (not own_time or _same_moment(own_time, receipt["time"]))
        if is_listed and volume is journal.current:
            if not fits:
                lineage.fork(journal, seq)
            elif own_time:
                lineage.confirm(journal, seq)
        return fits

    def remember(self) -> None:
        kept: dict[str, Mapping[str, object]] = {"consumer_stores": self._stores}
        kept |= {key: self._numbers[stream] for stream, key in _STATE.items()}
        for key, by_consumer in kept.items():
            listed = {name: each for name, each in by_consumer.items() if name in self.consumers}
            self._journal.store.remember(key, listed)

    def of(self, journal: str, stream: Stream = "results") -> dict[str, int]:
        """Return the position of each consumer that has sent a receipt for ``journal``."""
        by_consumer = self._numbers[stream].items()
        return {name: numbers[journal] for name, numbers in by_consumer if journal in numbers}

    def safe(self, journal: str, stream: Stream = "results", if_silent: int = 0) -> int:
        """Return the number up to which every configured consumer holds everything."""
        positions = self.of(journal, stream)
        return min((positions.get(name, if_silent) for name in self.consumers), default=0)

    @property
    def silent(self) -> list[str]:
        """The configured consumers that have never sent a receipt."""
        return [name for name in self.consumers if name not in self._numbers["results"]]

    def holdings(self) -> list[Holding]:
        """Describe the journals that this station offers under its present name."""
        inherited: dict[str, int] = self._journal.store.recall("inherited", {})
        holdings = []
        for volume in self._journal.volumes.values():
            holding = Holding(
                journal=volume.id,
                oldest_seq=volume.oldest_seq,
                seq=volume.seq,
                events=volume.newest["events"],
                lots=volume.newest["lots"],
            )
            if volume.origin != self._journal.origin:
                if volume.id not in inherited:
                    continue
                holding["formerly"] = FormerName(**volume.origin, oldest_seq=volume.oldest_seq)
                holding["oldest_seq"] = max(volume.oldest_seq, inherited[volume.id] + 1)
            holdings.append(holding)
        return holdings

    def stranded(self) -> list[Volume]:
        """Return the journals that came with a copy of another station's folder, undelivered."""
        offered = {holding["journal"] for holding in self.holdings()}
        return [
            volume
            for volume in self._journal.volumes.values()
            if volume.id not in offered
            and max(self.safe(volume.id), volume.oldest_seq - 1) < volume.seq
        ]


def _same_moment(own: str, stated: str) -> bool:
    """A consumer's database may write a time in another zone, and cut or round its fraction."""
    moment = parse_time(stated)
    digits = len(f"{moment.microsecond:06}".rstrip("0"))
    return abs((parse_time(own) - moment).total_seconds()) < max(10.0**-digits, 0.001) - 1e-7


def prune(journal: Journal, receipts: Receipts | None) -> bool:
    """Delete one batch of the oldest records, and return whether there was one.

    With ``receipts``, only what every configured consumer holds may go.
    """
    steps = (_results, _events_and_lots_alone)
    volumes = journal.volumes.values()
    return any(step(journal, volume, receipts) for step in steps for volume in volumes)


def _results(journal: Journal, volume: Volume, receipts: Receipts | None) -> bool:
    """Delete the oldest results, with the events and lots of their time."""
    last = _receipted(volume, receipts)
    last_seq = min(
        last["results"],
        # The newest result stays, for `latest` and to check receipts against.
        volume.seq - (volume is journal.current),
        volume.oldest_seq + min(_LARGEST_BATCH, (volume.seq - volume.oldest_seq) // 20),
    )
    if last_seq < volume.oldest_seq:
        return False
    if receipts:
        # A consumer that counts no events vouches for them by its results.
        last["events"] = receipts.safe(volume.id, "events", volume.newest["events"])
    kept = journal.result_from(volume, last_seq + 1)
    with journal.store.transaction() as tables:
        at = {"journal": volume.id, "last": last_seq}
        tables.execute("DELETE FROM results WHERE journal = :journal AND number <= :last", at)
        tables.execute("UPDATE journals SET seq = max(seq, :last) WHERE journal = :journal", at)
        before = kept.message["time"] if kept else _END_OF_TIME
        _delete_others(journal, tables, volume, last, before, 10 * _LARGEST_BATCH)
    volume.oldest_seq = last_seq + 1
    return True


def _events_and_lots_alone(journal: Journal, volume: Volume, receipts: Receipts | None) -> bool:
    with journal.store.transaction() as tables:
        last = _receipted(volume, receipts)
        return _delete_others(journal, tables, volume, last, _END_OF_TIME, _LARGEST_BATCH) > 0


def _receipted(volume: Volume, receipts: Receipts | None) -> dict[Stream, int]:
    """Return the highest number that may be deleted in each stream."""
    if receipts is None:
        return dict(volume.newest)
    return {stream: receipts.safe(volume.id, stream) for stream in volume.newest}


def _delete_others(
    journal: Journal,
    tables: Tables,
    volume: Volume,
    last: dict[Stream, int],
    before: str,
    most: int,
) -> int:
    """Delete events and lots. The newest of each stays, since the next number follows from it."""
    if_no_results = "" if volume is journal.current else _END_OF_TIME
    limits = {"journal": volume.id, "before": before, "most": most, "if_no_results": if_no_results}
    highest = {s: min(last[s], volume.newest[s] - 1) for s in last if s != "results"}
    return sum(
        tables.execute(_DELETE_OTHERS(stream), limits | {"last": number}).rowcount
        for stream, number in highest.items()
    )
