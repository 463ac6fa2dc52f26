"""A station's start-up time and resident memory, with a PLS model, over 100,000 scans."""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from nirmill_agent.protocol.signatures.signing import create_key
from tests.support.cli import nirmill
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.station import Station, use_pls_model
from tests.support.tools import wait_until

TARGET_MIB = 75
LONG_RUN_TARGET_MIB = 78


def resident_mib(station):
    return psutil.Process(station.process.pid).memory_info().rss / 2**20


def first_result_s(station, url):
    with Subscriber(url, "nirmill/v1/+/+/result") as subscriber:
        began = time.monotonic()
        station.launch()
        subscriber.wait_for("result")
        return time.monotonic() - began


def main(scans=100_000):
    with tempfile.TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
        keys = {"public_keys": [str(create_key(folder / "rollout.key"))]}
        with Station(folder / "station", broker.url, scan={"every_s": 0}, rollout=keys) as station:
            model = use_pls_model(station)
            print(f"first result after {first_result_s(station, broker.url):.2f} s (target 1 s)")
            for count in (scans // 100, scans // 10, scans // 2, scans):
                while station.health()["seq"] < count:
                    time.sleep(0.5)
                print(f"{count:>7} scans: {resident_mib(station):.1f} MiB (target {TARGET_MIB})")
            station.stop().configure(scan={"every_s": 0.05})
            print(f"restart on that journal: {first_result_s(station, broker.url):.2f} s")
            pushed = folder / "pushed.onnx"
            pushed.write_bytes(use_pls_model(Station(folder / "other"), seed=1))
            wait_until(lambda: station.health()["scanning"])
            to = ("--to", "north-mill/intake-1", "--mqtt", broker.url)
            nirmill("push", pushed, "--yes", "--key", folder / "rollout.key", *to)
            allowed = LONG_RUN_TARGET_MIB + 2 * len(model) / 2**20
            print(f"after a push: {resident_mib(station):.1f} MiB (target {allowed:.1f})")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
