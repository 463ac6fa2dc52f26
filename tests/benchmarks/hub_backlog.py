"""How fast a real station's backlog reaches a real hub, and whether their memory stays flat."""

import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from nirmill_agent.mqtt import Message
from nirmill_agent.records.tables import JOURNAL_FILE, open_database, store_result, store_spectrum
from tests.support.hub import Hub, spectrum
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.station import Station
from tests.support.tools import wait_until

RESULTS = 100_000


def fill(station, points):
    """Copy one real result, with a spectrum at full precision, since scanning would take long."""
    first = station.start().scan()
    station.stop()
    rng, axis = np.random.default_rng(0), np.linspace(901.3, 1700.7, points).tolist()
    with closing(open_database(station.data / JOURNAL_FILE, "")) as journal, journal:
        for seq in range(2, RESULTS + 1):
            place = {"journal": first["journal"], "seq": seq, "time": first["time"]}
            scan = {"wavelengths_nm": axis, "absorbance": rng.random(points).tolist()}
            store_result(journal, first | place | {"sample": f"{seq:06}"})
            store_spectrum(journal, spectrum() | place | scan)


def main(points):
    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        Station(Path(folder, "station")) as station,
        Hub(Path(folder, "hub"), broker.url) as hub,
        Subscriber(broker.url, "nirmill/v1/+/+/receipt/hub") as receipts,
    ):
        fill(station, points)
        hub.start()
        station.configure(mqtt={"url": broker.url}).launch()
        began, memory = time.monotonic(), []
        for seq in (RESULTS // 10, RESULTS):
            wait_until(lambda seq=seq: receipted(receipts) >= seq, "the hub's receipt", 900)
            processes = (psutil.Process(part.process.pid) for part in (station, hub))
            memory.append([process.memory_info().rss / 2**20 for process in processes])
        rate = RESULTS / (time.monotonic() - began)
        assert hub.count() == hub.count("spectra") == RESULTS
    print(f"{RESULTS:,} results with spectra of {points} points, stored and receipted")
    print(f"rate: {rate:,.0f} a second (target 1,000)")
    for name, early, late in zip(("station", "hub collector"), *memory, strict=True):
        print(f"{name}: {early:.0f} MiB after a tenth, {late:.0f} MiB at the end (target: flat)")


def receipted(subscriber):
    newest = subscriber.events[-1]
    return json.loads(newest.payload)["seq"] if isinstance(newest, Message) else 0


if __name__ == "__main__":
    main(points=int(sys.argv[1]) if sys.argv[1:] else 228)
