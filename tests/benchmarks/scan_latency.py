"""From a finished scan to a subscriber on loopback: PLS model, synced commit and Mosquitto."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from nirmill_agent.mqtt import BrokerSettings, Link, Message, Subscription
from tests.support.mosquitto import Mosquitto
from tests.support.station import TOPIC, Station, use_pls_model

SCANS = 2000
TARGET_MS = 10


def main():
    arrivals = []

    def hear(event):
        if isinstance(event, Message):
            arrivals.append((time.monotonic(), event.payload))

    with (
        tempfile.TemporaryDirectory() as scratch,
        Mosquitto(Path(scratch)) as broker,
        Station(Path(scratch, "station"), broker.url, scan={"every_s": 0.02}) as station,
        Link(BrokerSettings(broker.url), "bench", hear, [Subscription(f"{TOPIC}/result")]) as link,
    ):
        link.wait_connected()
        use_pls_model(station)
        station.plug_in("StampingReplay", path="scans.csv", repeat=True).start()
        while len(arrivals) < SCANS:
            time.sleep(1)
    delays_ms = [1e3 * (at - float(json.loads(payload)["sample"])) for at, payload in arrivals]
    median, p99, worst = np.percentile(delays_ms, [50, 99, 100])
    print(
        f"scan to subscriber, {len(delays_ms)} scans: median {median:.1f} ms, "
        f"99th percentile {p99:.1f} ms (target {TARGET_MS}), worst {worst:.1f} ms"
    )


if __name__ == "__main__":
    main()
