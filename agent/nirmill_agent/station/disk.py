"""Keeps the journal within its budget, deleting only what consumers have safely stored."""

from contextlib import suppress

from nirmill_agent.protocol.health import Disk
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StorageConfig
from nirmill_agent.station.forecast import TYPICAL_RESULT_BYTES, with_forecast
from nirmill_agent.station.journal.copying import ASIDE_PATTERN
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.receipts import Receipts, prune
from nirmill_agent.station.journal.store import RESERVE_BYTES, StorageError
from nirmill_drivers.problems import Problem

_WARN_AT = 0.8
_BATCHES_AT_ONCE = 10
_ENOUGH_TO_MEASURE = 100
_LONG_ENOUGH_S = 3600
_RATE_OVER_RESULTS = 5000

_WITHOUT_HUB = Problem(
    "without_hub", "with no hub, storage.prune_unreceipted = true keeps a rolling history"
)
_OLDEST_GO = Problem("oldest_deleted", "the oldest are deleted")
_SCANNING_STOPS = Problem("scanning_stops", "scanning stops")


class DiskKeeper:
    """``every_s`` is the time between scans, if the station scans by the clock."""

    def __init__(
        self,
        journal: Journal,
        receipts: Receipts,
        alarms: Alarms,
        config: StorageConfig,
        every_s: float | None = None,
    ) -> None:
        self.state = Disk(used_bytes=0, budget_bytes=int(config.budget_mb * 1e6), free_bytes=0)
        self._journal = journal
        self._receipts = receipts
        self._set_alarm = alarms.set
        self._prune_unreceipted = config.prune_unreceipted
        self._every_s = every_s
        self._capacity_bytes = self.state["budget_bytes"]
        with suppress(StorageError):
            self._forecast()

    def make_room(self) -> bool:
        """Prune if that is needed and allowed; return whether there is room for another scan."""
        fullness, stuck = self._measure(), False
        for _ in range(_BATCHES_AT_ONCE):
            if fullness < 1 or (stuck := not self._prune()):
                break
            fullness = self._measure()
        held, receipted = self._count()
        waiting_for = " and ".join(self._receipts.consumers)
        remedy = Problem(
            "make_room",
            "let {consumers} store the results, or free the disk or raise storage.budget_mb",
            consumers=waiting_for,
        )
        if self._receipts.silent:
            remedy = Problem.joined("; ", [remedy, _WITHOUT_HUB])
        is_filling = fullness * (1 - receipted / max(held, 1)) >= _WARN_AT
        outcome = _OLDEST_GO if self._prune_unreceipted else _SCANNING_STOPS
        filling = Problem(
            "disk_filling",
            "results without receipts are filling the disk, and then {outcome}; {remedy}",
            outcome=outcome,
            remedy=remedy,
        )
        self._set_alarm("disk_filling", filling if is_filling and waiting_for else None)
        self._set_alarm(
            "disk_full",
            Problem("disk_full", "scanning has stopped: no room; {remedy}", remedy=remedy)
            if stuck
            else None,
        )
        return not stuck

    def review(self) -> None:
        """Renew the forecast in `state`, and the alarms about what the journal holds."""
        self._forecast()
        damage = rival = stranded = None
        for folder in self._journal.store.folder.glob(ASIDE_PATTERN):
            damage = Problem(
                "journal_damaged",
                "the journal was damaged, and results may be lost; "
                "check the card, and remove {folder} to clear this alarm",
                folder=folder,
            )
        for name in self._receipts.rivals:
            rival = Problem(
                "second_consumer",
                "a second store sends receipts as {name}, and they are not counted; "
                "give it its own consumer name or, if it replaces the first, start it so "
                "that it takes over",
                name=name,
            )
        for volume in self._receipts.stranded():
            site, station = volume.origin["site"], volume.origin["station"]
            stranded = Problem(
                "former_name",
                "the data folder holds results of {site}/{station} that have no receipt and "
                "cannot be fetched. If that was this station, start it once under that name, "
                "then rename it; if this is a clone, begin with an empty data folder",
                site=site,
                station=station,
            )
        self._set_alarm("journal_damaged", damage)
        self._set_alarm("second_consumer", rival)
        self._set_alarm("former_name", stranded)

    def _forecast(self) -> None:
        self._measure()
        held, receipted = self._count()
        used = self.state["used_bytes"]
        each = used / held if held >= _ENOUGH_TO_MEASURE else TYPICAL_RESULT_BYTES
        self.state = with_forecast(
            self.state,
            self._capacity_bytes - used + receipted * each,
            self._measured_interval_s() or self._every_s,
            self._receipts.silent,
            self._prune_unreceipted,
            each,
        )

    def _measured_interval_s(self) -> float | None:
        volume = self._journal.current
        ends = [self._journal.result_from(volume, volume.seq - n) for n in (_RATE_OVER_RESULTS, 0)]
        if not all(ends):
            return None
        first, last = (row.message for row in ends if row)
        count = last["seq"] - first["seq"]
        span_s = (parse_time(last["time"]) - parse_time(first["time"])).total_seconds()
        # A few scans in quick succession say nothing about a day.
        is_telling = span_s >= _LONG_ENOUGH_S or (span_s > 0 and count >= _ENOUGH_TO_MEASURE)
        return span_s / count if is_telling else None

    def _measure(self) -> float:
        """Return the share in use of the budget, or of the disk if that is smaller."""
        used, reusable, free = self._journal.store.usage()
        self.state = {**self.state, "used_bytes": used, "free_bytes": free}
        on_disk = used + reusable + max(0, free - RESERVE_BYTES)
        self._capacity_bytes = min(self.state["budget_bytes"], on_disk)
        return used / self._capacity_bytes

    def _count(self) -> tuple[int, int]:
        """Return how many results the journal holds, and how many of them have receipts."""
        held = receipted = 0
        for volume in self._journal.volumes.values():
            held += volume.seq - volume.oldest_seq + 1
            safe_seq = min(self._receipts.safe(volume.id), volume.seq)
            receipted += max(0, safe_seq - volume.oldest_seq + 1)
        return held, receipted

    def _prune(self) -> bool:
        """Delete one batch, receipted records first; return whether there was any to delete."""
        is_pruned = prune(self._journal, self._receipts)
        return is_pruned or (self._prune_unreceipted and prune(self._journal, None))
