"""Puts a station together and runs it until it is told to stop.

One scan goes instrument -> optics -> judge -> recorder -> journal -> publisher. All of that
but the driver and the network runs on one event loop, so nothing needs a lock.
"""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from nirmill_agent.messages import Origin
from nirmill_agent.station import control
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.backlog import Backlog
from nirmill_agent.station.barcode import read_barcodes
from nirmill_agent.station.catalog import Catalog, require_fit
from nirmill_agent.station.check_cell import CheckChart
from nirmill_agent.station.clock import Clock
from nirmill_agent.station.commands import Commands
from nirmill_agent.station.config import StationConfig, load_config
from nirmill_agent.station.disk import DiskKeeper
from nirmill_agent.station.gate import Gate
from nirmill_agent.station.health import HealthReport
from nirmill_agent.station.installer import Installer
from nirmill_agent.station.instrument import GRACE_S, Instrument
from nirmill_agent.station.journal import Journal
from nirmill_agent.station.labels import Labels
from nirmill_agent.station.lineage import begin_run
from nirmill_agent.station.optics import Optics
from nirmill_agent.station.receipts import Receipts
from nirmill_agent.station.recorder import Recorder
from nirmill_agent.station.references import References
from nirmill_agent.station.scanner import Scanner
from nirmill_agent.station.store import Store
from nirmill_agent.station.systemd import Watchdog, notify
from nirmill_agent.station.upkeep import Upkeep
from nirmill_agent.station.uplink import Uplink
from nirmill_drivers.driver import Context, Driver
from nirmill_drivers.errors import InstrumentError

log = logging.getLogger(__name__)

# Besides the repeats: opening, two references and the notice of commit.
_OTHER_CALLS_PER_ROUND = 4


def run_station(file: Path | str, verbose: bool = False) -> None:
    """Run the station that ``file`` configures, until SIGTERM or SIGINT."""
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

    async def look_up(key: str) -> bool:
        return journal.is_taken(key)

    def is_taken(key: str) -> bool:
        return asyncio.run_coroutine_threadsafe(look_up(key), loop).result()

    context = Context(config.folder, is_taken)
    driver, catalog = config.create_driver(context), Catalog(config)
    if config.rollout.public_keys:
        from nirmill_agent.rollout.signing import read_public_key

        for path in config.rollout.public_keys:
            read_public_key(path)
    with control.occupy(config.data_dir) as listener, closing(Store(config.data_dir)) as store:
        journal = Journal(store, Origin(site=config.site, station=config.station))
        begin_run(journal)
        report = _assemble(config, catalog, journal, driver, lambda: config.create_driver(context))
        with closing(report.scanner.optics.instrument):
            await _require_fitting_models(report.scanner)
            catalog.keep_copies()
            await _serve(report, listener)


def _assemble(
    config: StationConfig,
    catalog: Catalog,
    journal: Journal,
    driver: Driver,
    replace_driver: Callable[[], Driver],
) -> HealthReport:
    alarms = Alarms(journal)
    receipts = Receipts(journal, config.storage.consumers)
    instrument = Instrument(driver, replace_driver, config.scan.timeout_s, alarms)
    optics = Optics(instrument, References(journal, alarms, config.references), alarms, config)
    scanner = Scanner(
        config.scan,
        optics,
        Labels(config, journal.store, alarms),
        Recorder(journal, catalog, optics, alarms, config.driver),
        DiskKeeper(journal, receipts, alarms, config.storage),
        catalog,
        CheckChart(journal, alarms),
        alarms,
    )
    backlog = Backlog(journal, receipts, config.storage.backlog_per_s)
    return HealthReport(config, scanner, journal, backlog, receipts, Clock())


async def _require_fitting_models(scanner: Scanner) -> None:
    """An absent instrument does not stop the start; a model that cannot serve it does."""
    instrument = scanner.optics.instrument
    notify(f"EXTEND_TIMEOUT_USEC={(scanner.config.timeout_s + 60) * 1e6:.0f}")
    with suppress(InstrumentError):
        await scanner.optics.connect()
    for model in scanner.catalog.all_models():
        require_fit(model, instrument.identity, instrument.recorded)


async def _serve(report: HealthReport, listener: socket.socket) -> None:
    config, scanner, journal = report.config, report.scanner, report.journal
    installer = Installer(
        config, scanner.catalog, scanner.optics.instrument, journal, scanner.alarms
    )
    gate = Gate(journal.store, report.clock, config.remote_commands)
    commands = Commands(gate, scanner, journal, report.backlog, installer, report.now)
    uplink = Uplink(config.broker, commands, report) if config.broker else None
    calls = config.scan.repeats + _OTHER_CALLS_PER_ROUND
    watchdog = Watchdog(longest_round_s=calls * (config.scan.timeout_s + GRACE_S))
    upkeep = Upkeep(report, installer, watchdog, uplink.send_health if uplink else lambda: None)
    try:
        async with asyncio.TaskGroup() as tasks:
            if uplink:
                tasks.create_task(uplink.run())
                await uplink.first_contact()
            installer.record_changes()
            tasks.create_task(scanner.run(watchdog.note_progress))
            tasks.create_task(control.serve(listener, commands))
            tasks.create_task(upkeep.run())
            if config.barcode:
                tasks.create_task(read_barcodes(config.barcode, scanner.labels, scanner.alarms))
            log.info("%s/%s is running, in journal %s", *journal.current.key)
            notify("READY=1")
    finally:
        upkeep.remember()
