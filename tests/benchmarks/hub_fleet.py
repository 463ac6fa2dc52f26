"""One hub with 1,000 scripted stations at one result a second each, and its fleet page open.

Arguments: the number of stations, the seconds, and "sqlite" or "postgresql" (default: both).
The stations of a site share a connection, so that they leave some of the machine to the hub.
"""

import json
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import msgspec
import numpy as np
import psutil

from nirmill_agent.mqtt import BrokerSettings, Link, Message, Subscription
from nirmill_agent.protocol.wire import Topic, encode, timestamp
from tests.support.hub import Hub, health, result, spectrum
from tests.support.mosquitto import Mosquitto
from tests.support.postgresql import hub_options
from tests.support.tools import wait_until

POINTS, SITES, HEALTH_EVERY = 228, 20, 10
SCAN = {
    "wavelengths_nm": msgspec.Raw(encode(np.linspace(901.3, 1700.7, POINTS).tolist())),
    "absorbance": msgspec.Raw(encode(np.random.default_rng(0).random(POINTS).tolist())),
}


class ScriptedSite:
    """Its stations never replay, so each result must get through at the first try."""

    def __init__(self, name, url):
        self.name, self.delays_s = name, []
        self._sent_at, self._receipted = {}, {}
        receipts = Subscription(str(Topic(name, "+", "receipt", "hub")))
        self.link = Link(BrokerSettings(url), name, self._on_event, [receipts])

    def scan(self, number):
        station = f"intake-{number:04}"
        sent_at = self._sent_at.setdefault(station, [])
        sent_at.append(time.monotonic())
        seq, own = len(sent_at), {"site": self.name, "station": station, "time": timestamp()}
        messages = {"result": result(seq, **own), "spectrum": spectrum(seq, **own, **SCAN)}
        if seq == 1 or (seq + number // SITES) % HEALTH_EVERY == 0:
            messages["health"] = health(seq, **own)
        for kind, message in messages.items():
            self.link.publish(str(Topic(self.name, station, kind)), encode(message))

    def _on_event(self, event):
        if isinstance(event, Message):
            station, seq = event.topic.split("/")[3], json.loads(event.payload)["seq"]
            covered = self._sent_at[station][self._receipted.get(station, 0) : seq]
            self._receipted[station] = max(seq, self._receipted.get(station, 0))
            self.delays_s += [time.monotonic() - moment for moment in covered]


def watch_fleet_page(url, done):
    with httpx.stream("GET", f"{url}/live/fleet", trust_env=False, timeout=60) as stream:
        for _ in stream.raise_for_status().iter_raw():
            if done.is_set():
                return


def measure(database, stations, seconds):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # A fleet of this size needs more than the default queue of 1,000 messages.
        broker = stack.enter_context(Mosquitto(folder, "max_queued_messages 20000"))
        options = stack.enter_context(hub_options(database))
        hub = stack.enter_context(Hub(folder / "hub", broker.url, *options)).start().serving()
        sites = [ScriptedSite(f"mill-{number}", broker.url) for number in range(SITES)]
        for site in sites:
            stack.enter_context(site.link).wait_connected()
        done = threading.Event()
        viewer = threading.Thread(target=watch_fleet_page, args=(hub.url, done), daemon=True)
        viewer.start()
        collector = psutil.Process(hub.process.pid)
        processes, memory, total = [collector, *collector.children()], [], seconds * stations
        cpu_before, began = [sum(each.cpu_times()[:2]) for each in processes], time.monotonic()
        for tick in range(total):
            time.sleep(max(0, began + tick / stations - time.monotonic()))
            sites[tick % stations % SITES].scan(tick % stations)
            if tick in (total // 4, total - 1):
                memory.append(collector.memory_info().rss / 2**20)
        rate = total / (time.monotonic() - began)
        wait_until(lambda: sum(len(site.delays_s) for site in sites) == total, "every receipt")
        cpu = [sum(p.cpu_times()[:2]) - was for p, was in zip(processes, cpu_before, strict=True)]
        done.set()
        viewer.join()
        stored = hub.count()
    median, worst = np.percentile(np.concatenate([s.delays_s for s in sites]), [50, 99]) * 1000
    print(f"{database}: {stations:,} stations sent {rate:,.0f} results a second for {seconds} s")
    print(f"  stored: {stored:,} (target {total:,})")
    print(f"  result to receipt: median {median:.0f} ms, 99th percentile {worst:.0f} ms")
    print(f"  collector: {cpu[0] / seconds:.0%} of a core; pages: {cpu[1] / seconds:.0%}")
    print("  collector: {:.0f} MiB after a quarter, {:.0f} MiB at the end".format(*memory))


def main(stations="1000", seconds="40", *databases):
    for database in databases or ("sqlite", "postgresql"):
        measure(database, int(stations), int(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
