"""Gathers the station's state, and says when it is worth sending again."""

import time
from dataclasses import dataclass

from nirmill_agent.messages import Health, Holding, InstrumentState, Product, timestamp
from nirmill_agent.station.backlog import Backlog
from nirmill_agent.station.catalog import bounds_of
from nirmill_agent.station.clock import Clock, is_synced
from nirmill_agent.station.config import StationConfig
from nirmill_agent.station.journal import Journal
from nirmill_agent.station.receipts import Receipts
from nirmill_agent.station.scanner import Scanner

_HEARTBEAT_S = 9.0
_PROGRESS_S = 1.5


@dataclass
class HealthReport:
    config: StationConfig
    scanner: Scanner
    journal: Journal
    backlog: Backlog
    receipts: Receipts
    clock: Clock

    def __post_init__(self) -> None:
        self._sent: Health | None = None
        self._sent_at = 0.0

    def now(self) -> Health:
        config, scanner, optics = self.config, self.scanner, self.scanner.optics
        current = self.journal.current
        lamp_level, lamp_since = optics.references.lamp
        return Health(
            site=config.site,
            station=config.station,
            time=timestamp(),
            clock=self.clock.id,
            clock_synced=is_synced(),
            simulated=optics.simulated,
            journal=current.id,
            seq=current.seq,
            journals=self._holdings(),
            backlog=self.backlog.size,
            receipts=self.receipts.of(current.id),
            disk=scanner.disk.state,
            scanning=scanner.is_scanning,
            trigger=config.scan.trigger,
            remote_commands=config.remote_commands,
            products={name: self._product(name) for name in config.products},
            product=scanner.labels.product,
            sample=scanner.labels.sample,
            instrument=InstrumentState(
                driver=config.driver,
                serial=optics.instrument.serial,
                connected=optics.instrument.identity is not None,
                temperature_c=optics.temperature_c,
                lamp_level=lamp_level,
                lamp_since=lamp_since,
            ),
            references=optics.references.states(optics.temperature_c),
            check_cell=scanner.chart.state,
            push_counter=scanner.catalog.state.counter,
            alarms=list(scanner.alarms.standing.values()),
        )

    def if_due(self, anyway: bool = False) -> Health | None:
        """Return the state if it has changed or is old, and take it as sent."""
        health, sent, age_s = self.now(), self._sent, time.monotonic() - self._sent_at
        if sent and not anyway and age_s < _HEARTBEAT_S and _news(health) == _news(sent):
            has_moved = _position(health) != _position(sent)
            if not has_moved or age_s < _PROGRESS_S:
                return None
        self._sent, self._sent_at = health, time.monotonic()
        return health

    def _holdings(self) -> list[Holding]:
        return [
            Holding(journal=each.id, oldest_seq=each.oldest_seq, seq=each.seq, events=each.events)
            for each in self.journal.volumes.values()
            if (each.site, each.station) == (self.config.site, self.config.station)
        ]

    def _product(self, name: str) -> Product:
        catalog = self.scanner.catalog
        return Product(
            models=[slot.describe(slot_name) for slot_name, slot in catalog.slots[name].items()],
            limits={target: bounds_of(limit) for target, limit in catalog.limits(name).items()},
        )


def _news(health: Health) -> object:
    """What an operator or a command's sender should learn at once."""
    return (
        [health["clock"], health["journal"], health["scanning"], health["check_cell"]],
        [health["products"], health["product"], health["sample"], health["push_counter"]],
        [health["instrument"]["connected"], health["instrument"]["lamp_level"]],
        [alarm["code"] for alarm in health["alarms"]],
    )


def _position(health: Health) -> object:
    return health["journals"], health["backlog"], health["receipts"]
