"""The parts of one station, and how they are joined."""

from collections.abc import Callable
from dataclasses import dataclass

from nirmill_agent.station.acquisition.instrument import Instrument
from nirmill_agent.station.acquisition.optics import Optics
from nirmill_agent.station.acquisition.sampler import Sampler
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.check_cell import CheckChart
from nirmill_agent.station.clock import Clock
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.disk import DiskKeeper
from nirmill_agent.station.journal.backlog import Backlog
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.receipts import Receipts
from nirmill_agent.station.lots.ledger import Ledger
from nirmill_agent.station.lots.pit import Pit
from nirmill_agent.station.pipeline import Pipeline
from nirmill_drivers.driver import Driver


@dataclass(frozen=True)
class Parts:
    config: StationConfig
    catalog: Catalog
    journal: Journal
    alarms: Alarms
    clock: Clock
    receipts: Receipts
    backlog: Backlog
    disk: DiskKeeper
    optics: Optics
    pit: Pit
    pipeline: Pipeline


def assemble(
    config: StationConfig,
    catalog: Catalog,
    journal: Journal,
    driver: Driver,
    replace_driver: Callable[[], Driver],
) -> Parts:
    alarms = Alarms(journal)
    receipts = Receipts(journal, config.storage.consumers)
    every_s = (
        config.scan.every_s if config.scan.trigger == "interval" and not driver.watches else None
    )
    disk = DiskKeeper(journal, receipts, alarms, config.storage, every_s=every_s)
    instrument = Instrument(driver, replace_driver, config.scan.timeout_s, alarms)
    if driver.recorded and (last := journal.latest()):
        # No serial is known until the next file comes, but a hub needs one to choose a model.
        instrument.serial = last.message["instrument"]["serial"]
    optics = Optics(instrument, journal, alarms, config)
    pit = Pit(config, Ledger(catalog.products, journal, catalog.check_dates), journal, alarms)
    sampler = Sampler(config.scan, optics, pit, alarms)
    chart = CheckChart(journal, alarms)
    return Parts(
        config=config,
        catalog=catalog,
        journal=journal,
        alarms=alarms,
        clock=Clock(),
        receipts=receipts,
        backlog=Backlog(journal, receipts, config.storage.backlog_per_s),
        disk=disk,
        optics=optics,
        pit=pit,
        pipeline=Pipeline(config, optics, pit, sampler, catalog, chart, disk, alarms),
    )
