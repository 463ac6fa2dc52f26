"""Runs a hub process: its collector with the webhooks and alerts, its pages, or both."""

import socket
import threading
from contextlib import ExitStack
from dataclasses import dataclass

from nirmill_agent import systemd
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.alerts.config import HubConfig
from nirmill_agent.hub.alerts.serving import senders_of, sending
from nirmill_agent.hub.ingest.collector import WATCHDOG_S, Collector
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import mark_as_used, open_store
from nirmill_agent.hub.web.process import Setup, serving
from nirmill_agent.mqtt import BrokerSettings


@dataclass(frozen=True)
class Collecting:
    """``name`` signs the receipts; with ``take_over``, in place of a lost hub of that name."""

    broker: BrokerSettings
    name: str
    sites: frozenset[str] | None
    take_over: bool
    config: HubConfig


def run_hub(
    location: Location, collecting: Collecting | None, pages: Setup | None, stop: threading.Event
) -> None:
    senders = senders_of(collecting.config) if collecting else []
    with ExitStack() as stack:
        store = stack.enter_context(open_store(location))
        if collecting and location.file:
            stack.enter_context(occupying(location.file.parent, "hub"))
        mark_as_used(location)
        if pages:
            stack.enter_context(serving(pages))
        if collecting is None:
            systemd.notify("READY=1")
            while not stop.wait(WATCHDOG_S):
                systemd.notify("WATCHDOG=1")
            return
        broker, name, sites = collecting.broker, collecting.name, collecting.sites
        collector = Collector(store, broker, name, sites, collecting.take_over)
        stack.enter_context(
            sending(store, senders, f"{socket.gethostname()} {sorted(sites or ())}")
        )
        systemd.notify("READY=1")
        collector.run(stop)
