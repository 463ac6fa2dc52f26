"""The chores between scans: saving cursors, repairing the journal, noting clock and trends."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from nirmill_agent.station import heap
from nirmill_agent.station.control.installer import Installer
from nirmill_agent.station.journal.lineage import begin_run
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.parts import Parts
from nirmill_drivers.problems import Problem

_TICK_S = 0.25
_SAVE_S = 2.0
_TREND_S = 3600.0


async def keep_up(parts: Parts, installer: Installer, *at_each_tick: Callable[[], object]) -> None:
    store = parts.journal.store
    threading.Thread(target=store.check_if_large, daemon=True).start()
    await asyncio.gather(
        _every(
            _TICK_S,
            lambda: _repair(parts),
            store.mark.sync,
            lambda: _watch_clock(parts),
            parts.pit.review,
            *at_each_tick,
        ),
        _every(
            _SAVE_S,
            # Saving first lets the next result's commit carry what is remembered after it.
            store.save,
            parts.backlog.remember,
            parts.receipts.remember,
            store.restore_reserve,
            installer.record_changes,
            installer.drop_abandoned,
            parts.alarms.settle,
            parts.disk.review,
            heap.trim,
        ),
        _every(_TREND_S, lambda: _record_trend(parts)),
    )


async def _every(period_s: float, *chores: Callable[[], object]) -> None:
    """A chore that the journal fails is tried again in the next round."""
    while True:
        await asyncio.sleep(period_s)
        for chore in chores:
            with suppress(StorageError):
                chore()


def _repair(parts: Parts) -> None:
    store = parts.journal.store
    if store.damage:
        store.repair()
    if store.recall("salvaged"):
        begin_run(parts.journal)
        parts.backlog.catch_up()


def _watch_clock(parts: Parts) -> None:
    if jump_s := parts.clock.jumped_s():
        message = Problem(
            "clock_jump",
            "the clock was set by {jump_s:+.0f} s; seq still gives the true order",
            jump_s=jump_s,
        )
        parts.alarms.notice("clock_jump", message, jump_s=jump_s)


def _record_trend(parts: Parts) -> None:
    if readings := parts.optics.instrument.diagnostics:
        message = ", ".join(f"{name} {value:.4g}" for name, value in readings.items())
        lamp_level = parts.optics.references.lamp_level
        parts.alarms.notice("trend", message, diagnostics=readings, lamp_level=lamp_level)
