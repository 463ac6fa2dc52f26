"""Gathers the station's state, and says when it is worth sending again."""

import time
from collections.abc import Iterator

from nirmill_agent.model.harvest import When
from nirmill_agent.protocol.health import (
    IDENTIFY,
    ActiveModel,
    Health,
    InForce,
    InstrumentState,
    Product,
)
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.analysis.versions import version_of
from nirmill_agent.station.clock import is_synced
from nirmill_agent.station.parts import Parts
from nirmill_drivers.problems import Problem

_HEARTBEAT_S = 9.0
_PROGRESS_S = 1.5


def health_of(parts: Parts) -> Health:
    config, optics, current = parts.config, parts.optics, parts.journal.current
    pit = parts.pit
    health = Health(
        site=config.site,
        station=config.station,
        time=timestamp(),
        clock=parts.clock.id,
        clock_synced=is_synced(),
        simulated=optics.simulated,
        journal=current.id,
        seq=current.seq,
        journals=parts.receipts.holdings(),
        backlog=parts.backlog.size,
        receipts=parts.receipts.of(current.id),
        disk=parts.disk.state,
        scanning=parts.pipeline.is_scanning,
        trigger=config.scan.trigger,
        remote_commands=config.remote_commands,
        products={name: _product(parts, name) for name in pit.products},
        product=pit.product,
        sample=pit.next_sample,
        open_lots=list(pit.ledger.state.lots),
        instrument=InstrumentState(
            driver=config.driver,
            serial=optics.instrument.serial,
            connected=optics.instrument.identity is not None,
            temperature_c=optics.instrument.temperature_c,
            lamp_level=optics.references.lamp_level,
            lamp_since=optics.references.lamp_since,
        ),
        references=optics.references.states(),
        check_cell=parts.pipeline.chart.state,
        push_counter=parts.catalog.state.counter,
        alarms=list(parts.alarms.standing.values()),
    )
    if pit.next_sample:
        health["tags"] = pit.entered.tags if pit.entered and not pit.entry.is_check else {}
    if pit.is_waiting:
        health["sample_expires_s"] = round(max(pit.left_s, 0), 1)
    if pit.ledger.progress:
        health["lot"] = pit.ledger.progress
    if pit.lost:
        health["lost_id"] = pit.lost
    if config.identify:
        [health["identify"]] = _models(parts.catalog, IDENTIFY, None)
    return health


class Heartbeat:
    def __init__(self) -> None:
        self._sent: Health | None = None
        self._sent_at = 0.0

    def is_due(self, health: Health, anyway: bool) -> bool:
        """Say whether ``health`` has news or the last is old; if so, take it as sent."""
        sent, age_s = self._sent, time.monotonic() - self._sent_at
        if sent and not anyway and age_s < _HEARTBEAT_S and _news(health) == _news(sent):
            has_moved = _position(health) != _position(sent)
            if not has_moved or age_s < _PROGRESS_S:
                return False
        self._sent, self._sent_at = health, time.monotonic()
        return True


def _models(catalog: Catalog, name: str, now: When | None) -> Iterator[ActiveModel]:
    history = catalog.histories[name]
    own = history.own.digests if history.own else {}
    for slot, model in catalog.slots(name).items():
        described = ActiveModel(
            slot=slot,
            id=model.id,
            source="configured" if own.get(slot, "").startswith(model.id) else "pushed",
            why=catalog.how(name),
            targets=model.outputs,
            simulated=model.card["simulated"],
            previous=history.previous_model(slot),
        )
        if now and "harvests" in model.card:
            described["harvests"] = model.card["harvests"]
            described["checked"] = len(model.cover(now).checked) == len(model.targets)
        yield described


def _product(parts: Parts, name: str) -> Product:
    catalog, checks = parts.catalog, parts.pipeline.checks
    now, definition, history = checks.now(name), catalog.products[name], catalog.histories[name]
    in_force = InForce(
        version=definition.version,
        source=catalog.source(name),
        how=catalog.how(name),
        rules=definition.table,
    )
    if history.pushed:
        in_force["previous"] = version_of([history.own, *history.pushed][-2])
    product = Product(
        models=list(_models(catalog, name, now)),
        limits={target: limit.bounds for target, limit in definition.limits.items()},
        definition=in_force,
        harvest=now.name,
    )
    if rule := definition.lot:
        product["lot"] = "probes" if rule.scans else "stream"
    if why := checks.due(name, now):
        product["check_due"], product["problem"] = why, Problem.of(why).stated
    return product


def _news(health: Health) -> object:
    """What an operator or a command's sender should learn at once."""
    return (
        [health["clock"], health["journal"], health["scanning"], health["check_cell"]],
        [health["products"], health["product"], health["sample"], health["push_counter"]],
        [health.get("tags"), health.get("lost_id"), health.get("identify"), _lot_news(health)],
        [
            health["open_lots"],
            health["instrument"]["connected"],
            health["instrument"]["serial"],
            health["instrument"]["lamp_level"],
        ],
        [alarm["code"] for alarm in health["alarms"]],
        [reference["valid"] for reference in health["references"].values()],
    )


def _lot_news(health: Health) -> object:
    """A stream's average moves with every scan, so only its decision and grade are news."""
    lot = health.get("lot")
    if lot and not lot["closed"] and (average := lot.get("average")):
        return lot["id"], average["decision"], average.get("grade")
    return lot


def _position(health: Health) -> object:
    return health["journals"], health["backlog"], health["receipts"]
