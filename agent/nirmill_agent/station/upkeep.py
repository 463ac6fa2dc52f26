"""The chores between scans: saving cursors, repairing the journal, noting clock and trends."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from nirmill_agent.station.control.installer import Installer
from nirmill_agent.station.journal.lineage import begin_run
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.parts import Parts
from nirmill_agent.systemd import Watchdog
from nirmill_drivers.problems import Problem

_TICK_S = 0.25
_SAVE_S = 2.0
_TREND_S = 3600.0


class Upkeep:
    def __init__(
        self,
        parts: Parts,
        installer: Installer,
        watchdog: Watchdog,
        send_health: Callable[[], object],
    ) -> None:
        self._parts = parts
        self._watchdog = watchdog
        self._journal = parts.journal
        self._alarms = parts.alarms
        # Each chore has its period, and its first run comes after one period.
        self._chores: list[tuple[float, Callable[[], object]]] = [
            (0, self._repair),
            (0, self._journal.store.mark.sync),
            (0, self._watch_clock),
            (0, parts.pit.review),
            (0, send_health),
            (0, self._feed_watchdog),
            # Saving first lets the next result's commit carry what is noted after it.
            (_SAVE_S, self._journal.store.save),
            (_SAVE_S, self.remember),
            (_SAVE_S, self._journal.store.restore_reserve),
            (_SAVE_S, installer.record_changes),
            (_SAVE_S, installer.drop_abandoned),
            (_SAVE_S, self._alarms.settle),
            (_SAVE_S, parts.disk.review),
            (_TREND_S, self._record_trend),
        ]

    async def run(self) -> None:
        threading.Thread(target=self._journal.store.check_if_large, daemon=True).start()
        done_at = [time.monotonic()] * len(self._chores)
        while True:
            await asyncio.sleep(_TICK_S)
            now = time.monotonic()
            for index, (period_s, chore) in enumerate(self._chores):
                if now - done_at[index] >= period_s:
                    done_at[index] = now
                    with suppress(StorageError):
                        chore()

    def remember(self) -> None:
        self._parts.backlog.remember()
        self._parts.receipts.remember()

    def _repair(self) -> None:
        store = self._journal.store
        if store.damage:
            store.repair()
        if store.recall("salvaged"):
            begin_run(self._journal)
            self._parts.backlog.catch_up()

    def _feed_watchdog(self) -> None:
        if not self._parts.optics.instrument.is_beyond_help:
            self._watchdog.feed()

    def _watch_clock(self) -> None:
        if jump_s := self._parts.clock.jumped_s():
            message = Problem(
                "clock_jump",
                "the clock was set by {jump_s:+.0f} s; seq still gives the true order",
                jump_s=jump_s,
            )
            self._alarms.notice("clock_jump", message, jump_s=jump_s)

    def _record_trend(self) -> None:
        optics = self._parts.optics
        if readings := optics.instrument.diagnostics:
            message = ", ".join(f"{name} {value:.4g}" for name, value in readings.items())
            white_level, _ = optics.references.lamp
            self._alarms.notice("trend", message, diagnostics=readings, lamp_level=white_level)
