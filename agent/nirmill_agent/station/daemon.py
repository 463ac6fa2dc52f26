"""Puts a station together and runs it until it is told to stop.

Everything runs on one event loop, but for the driver, the broker link and the tests of a push.
Scans take turns under one lock, and pushes under another.
"""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from nirmill_agent.protocol.wire import Origin
from nirmill_agent.station import heap
from nirmill_agent.station.acquisition.barcode import read_barcodes
from nirmill_agent.station.acquisition.instrument import GRACE_S
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.fitness import require_fit
from nirmill_agent.station.config.settings import StationConfig, load_config
from nirmill_agent.station.control.commands import Commands
from nirmill_agent.station.control.installer import Installer
from nirmill_agent.station.control.server import occupy, serve
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.lineage import begin_run
from nirmill_agent.station.journal.store import Store
from nirmill_agent.station.outputs.uplink import Uplink
from nirmill_agent.station.parts import Parts, assemble
from nirmill_agent.station.upkeep import keep_up
from nirmill_agent.systemd import notify
from nirmill_drivers.errors import InstrumentError

log = logging.getLogger(__name__)

# Besides the repeats: opening, two references and the notice of commit.
_OTHER_CALLS_PER_ROUND = 4


def launch(file: Path | str, verbose: bool = False) -> None:
    """Run the station that ``file`` configures, until SIGTERM or SIGINT."""
    heap.configure()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nirmill_agent").setLevel(logging.DEBUG if verbose else logging.INFO)
    asyncio.run(_run_until_signal(load_config(Path(file))))


async def _run_until_signal(config: StationConfig) -> None:
    running = asyncio.create_task(_run(config))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, _stop, running)
    with suppress(asyncio.CancelledError):
        await running
    log.info("stopped")


def _stop(running: asyncio.Task[None]) -> None:
    if not running.cancelling():
        notify("STOPPING=1")
        running.cancel()


async def _run(config: StationConfig) -> None:
    loop = asyncio.get_running_loop()

    # A driver asks from its own thread, and only this loop may use the journal.
    async def look_up(key: str) -> bool:
        return journal.is_taken(key)

    def is_taken(key: str) -> bool:
        return asyncio.run_coroutine_threadsafe(look_up(key), loop).result()

    catalog = Catalog(config)
    context = replace(catalog.driver_context(), is_taken=is_taken)
    driver = config.create_driver(context)
    with occupy(config.data_dir) as listener, closing(Store(config.data_dir)) as store:
        journal = Journal(store, Origin(site=config.site, station=config.station))
        begin_run(journal)
        parts = assemble(config, catalog, journal, driver, lambda: config.create_driver(context))
        with closing(parts.optics.instrument):
            await _require_fitting_models(parts)
            catalog.keep_copies()
            await _serve(parts, listener)


async def _require_fitting_models(parts: Parts) -> None:
    """An absent instrument does not stop the start; a model that cannot serve it does."""
    notify(f"EXTEND_TIMEOUT_USEC={(parts.config.scan.timeout_s + 60) * 1e6:.0f}")
    with suppress(InstrumentError):
        await parts.optics.connect()
    for model in parts.catalog.loaded.values():
        require_fit(model, parts.optics.instrument.identity)


def _feed_watchdog(parts: Parts) -> None:
    """Have systemd restart the station if its scan loop or its driver is stuck."""
    scan = parts.config.scan
    longest_round_s = (scan.repeats + _OTHER_CALLS_PER_ROUND) * (scan.timeout_s + GRACE_S)
    is_looping = time.monotonic() - parts.pipeline.last_round_at <= longest_round_s
    if is_looping and not parts.optics.instrument.is_beyond_help:
        notify("WATCHDOG=1")


async def _serve(parts: Parts, listener: socket.socket) -> None:
    config = parts.config
    installer = Installer(parts)
    commands = Commands(parts, installer)
    chores: list[Callable[[], object]] = [lambda: _feed_watchdog(parts)]
    try:
        async with asyncio.TaskGroup() as tasks:
            if config.mqtt:
                uplink = Uplink(config.mqtt, parts, commands)
                chores.append(uplink.send_health)
                tasks.create_task(uplink.run())
                await uplink.first_contact()
            installer.record_changes()
            parts.pit.review()
            if config.modbus:
                from nirmill_agent.station.outputs.plc import ModbusOutput

                tasks.create_task(ModbusOutput(config.modbus, parts).run())
            tasks.create_task(parts.pipeline.run())
            tasks.create_task(serve(listener, commands))
            tasks.create_task(keep_up(parts, installer, *chores))
            if config.barcode:
                enter = parts.pipeline.label
                tasks.create_task(read_barcodes(config.barcode, parts.pit, enter, parts.alarms))
            name = f"{config.site}/{config.station}"
            log.info("%s is running, in journal %s", name, parts.journal.current.id)
            heap.trim()
            notify("READY=1")
    finally:
        parts.backlog.remember()
        parts.receipts.remember()
