"""One hub with 200 scripted stations, each on its own connection, at one result a second."""

import json
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import psutil

from nirmill_agent.mqtt import BrokerSettings, Link, Message, Subscription
from nirmill_agent.protocol.wire import Topic, encode, timestamp
from tests.support.hub import Hub, health, result, spectrum
from tests.support.mosquitto import Mosquitto
from tests.support.tools import wait_until

STATIONS, SECONDS, POINTS = 200, 60, 228
SCAN = {
    "wavelengths_nm": np.linspace(901.3, 1700.7, POINTS).tolist(),
    "absorbance": np.random.default_rng(0).random(POINTS).tolist(),
}


class ScriptedStation:
    """Never replays, so each result must get through at the first try."""

    def __init__(self, name, url):
        self.name, self.sent_at, self.delays_s = name, [], []
        receipts = Subscription(self._topic("receipt", "hub"))
        self.link = Link(BrokerSettings(url), name, self._on_event, [receipts])

    def scan(self):
        self.sent_at.append(time.monotonic())
        seq, own = len(self.sent_at), {"station": self.name, "time": timestamp()}
        self.link.publish(self._topic("result"), encode(result(seq, **own)))
        self.link.publish(self._topic("spectrum"), encode(spectrum(seq, **own, **SCAN)))
        if seq % 2:
            self.link.publish(self._topic("health"), encode(health(seq, **own)), retain=True)

    def _on_event(self, event):
        if isinstance(event, Message):
            covered = self.sent_at[len(self.delays_s) : json.loads(event.payload)["seq"]]
            self.delays_s += [time.monotonic() - moment for moment in covered]

    def _topic(self, *levels):
        return str(Topic("north-mill", self.name, *levels))


def watch_fleet_page(url, done):
    with httpx.stream("GET", f"{url}/live/fleet", trust_env=False, timeout=60) as stream:
        for _ in stream.iter_raw():
            if done.is_set():
                return


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        hub = stack.enter_context(Hub(folder / "hub", broker.url)).start().serving()
        stations = [ScriptedStation(f"intake-{n:03}", broker.url) for n in range(STATIONS)]
        for station in stations:
            stack.enter_context(station.link).wait_connected()
        done = threading.Event()
        viewer = threading.Thread(target=watch_fleet_page, args=(hub.url, done), daemon=True)
        viewer.start()
        collector = psutil.Process(hub.process.pid)
        collector.cpu_percent()
        began = time.monotonic()
        for tick in range(SECONDS * STATIONS):
            time.sleep(max(0, began + tick / STATIONS - time.monotonic()))
            stations[tick % STATIONS].scan()
        rate, load = SECONDS * STATIONS / (time.monotonic() - began), collector.cpu_percent()
        wait_until(lambda: all(len(s.delays_s) == SECONDS for s in stations), "every receipt")
        done.set()
        viewer.join()
        stored, memory = hub.count(), collector.memory_info().rss / 2**20
    median, worst = np.percentile([station.delays_s for station in stations], [50, 99]) * 1000
    print(f"{STATIONS} stations sent {rate:.0f} results a second, with the fleet page open")
    print(f"stored: {stored:,} (target {SECONDS * STATIONS:,})")
    print(f"result to receipt: median {median:.0f} ms, 99th percentile {worst:.0f} ms")
    print(f"collector: {load:.0f}% of one core, {memory:.0f} MiB")


if __name__ == "__main__":
    main()
