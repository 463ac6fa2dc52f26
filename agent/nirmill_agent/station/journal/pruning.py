"""Deletes the oldest records, a few at a time."""

from nirmill_agent.protocol.wire import Stream
from nirmill_agent.station.journal.journal import Journal, Volume
from nirmill_agent.station.journal.receipts import Receipts
from nirmill_agent.station.journal.tables import Tables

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
