"""Keeps the journal within its budget, deleting only what consumers have safely stored."""

from nirmill_agent.protocol.health import Disk
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StorageConfig
from nirmill_agent.station.journal.journal import IN_VOLUME, Journal, Volume
from nirmill_agent.station.journal.receipts import Receipts
from nirmill_agent.station.journal.store import RESERVE_BYTES

_WARN_AT = 0.8
_LARGEST_BATCH = 200
_BATCHES_AT_ONCE = 10


class DiskKeeper:
    def __init__(
        self, journal: Journal, receipts: Receipts, alarms: Alarms, config: StorageConfig
    ) -> None:
        self.state = Disk(used_bytes=0, budget_bytes=int(config.budget_mb * 1e6), free_bytes=0)
        self._journal = journal
        self._receipts = receipts
        self._alarms = alarms
        self._prune_unreceipted = config.prune_unreceipted

    def make_room(self) -> bool:
        """Prune if that is needed and allowed; return whether there is room for another scan."""
        fullness = self._measure()
        for _ in range(_BATCHES_AT_ONCE):
            if fullness < 1 or not self._prune():
                break
            fullness = self._measure()
        held, receipted = self._count()
        stuck = fullness >= 1 and not self._oldest_prunable()
        waiting_for = " and ".join(self._receipts.consumers)
        remedy = f"let {waiting_for} store the results, or free the disk or raise storage.budget_mb"
        is_filling = fullness * (1 - receipted / max(held, 1)) >= _WARN_AT
        outcome = "the oldest are deleted" if self._prune_unreceipted else "scanning stops"
        filling = f"results without receipts are filling the disk, and then {outcome}; {remedy}"
        self._alarms.set("disk_filling", filling if is_filling and waiting_for else None)
        self._alarms.set("disk_full", f"scanning has stopped: no room; {remedy}" if stuck else None)
        return not stuck

    def _measure(self) -> float:
        """Return the share in use of the budget, or of the disk if that is smaller."""
        used, reusable, free = self._journal.store.usage()
        self.state = {**self.state, "used_bytes": used, "free_bytes": free}
        capacity = used + reusable + max(0, free - RESERVE_BYTES)
        return used / min(self.state["budget_bytes"], capacity)

    def _count(self) -> tuple[int, int]:
        held = receipted = 0
        for volume in self._journal.volumes.values():
            held += volume.seq - volume.oldest_seq + 1
            safe_seq = min(self._receipts.safe_seq(volume.id), volume.seq)
            receipted += max(0, safe_seq - volume.oldest_seq + 1)
        return held, receipted

    def _oldest_prunable(self) -> tuple[Volume, int] | None:
        """Return the oldest volume with records to spare, and the last of them."""
        volumes = self._journal.volumes.values()
        candidates = [(volume, self._receipts.safe_seq(volume.id)) for volume in volumes]
        if self._prune_unreceipted:
            candidates += [(volume, volume.seq) for volume in volumes]
        for volume, last in candidates:
            # The newest result stays, for `latest` and to check receipts against.
            last = min(last, volume.seq - (volume is self._journal.current))
            if last >= volume.oldest_seq:
                return volume, last
        return None

    def _prune(self) -> bool:
        if not (prunable := self._oldest_prunable()):
            return False
        volume, last = prunable
        batch = min(_LARGEST_BATCH, (volume.seq - volume.oldest_seq) // 20)
        last = min(last, volume.oldest_seq + batch)
        with self._journal.store.transaction() as database:
            for table in ("results", "spectra"):
                query = f"DELETE FROM {table} WHERE {IN_VOLUME} AND seq <= ?"
                database.execute(query, (*volume.key, last))
            database.execute("UPDATE journals SET seq = ? WHERE journal = ?", (last, volume.id))
        volume.oldest_seq = last + 1
        return True
