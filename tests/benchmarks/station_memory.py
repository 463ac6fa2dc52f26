"""A station's start-up time and resident memory, over 100,000 scans.

It has a default model of simulated wheat, with lots, grades, Modbus and MQTT. Give the number of
scans, that of the instruments that the model is to serve, and that of its channels; 780 channels
make a model of about 3 MB.
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from nirmill import read, transfer
from nirmill_agent.protocol.signing import create_key
from nirmill_drivers.spectra import resample
from tests.support.cli import nirmill
from tests.support.models import with_columns, write_table
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.station import Station
from tests.support.tools import free_port, wait_until

TARGET_MIB = 85
WHEAT = {
    "models": ["wheat.onnx"],
    "limits": {"moisture": {"max": 15}},
    "lot": {"scans": 3},
    "derived": {"protein_12": {"from": "protein", "moisture": "moisture", "basis": 12}},
    "grades": [{"name": "A", "bin": 1, "limits": {"protein_12": {"min": 13}}}, {"name": "B"}],
}


def resident_mib(station):
    return psutil.Process(station.process.pid).memory_info().rss / 2**20


def first_result_s(station, url):
    with Subscriber(url, "nirmill/v1/+/+/result") as subscriber:
        began = time.monotonic()
        station.launch()
        subscriber.wait_for("result")
        return time.monotonic() - began


def train(folder, name, seed, instruments, channels):
    nirmill("simulate", "wheat", "--seed", seed, "-o", folder / "wheat.csv")
    if channels:
        table = read(folder / "wheat.csv")
        axis = np.linspace(*table.wavelengths_nm[[0, -1]], channels)
        noise = np.random.default_rng(seed).normal(0, 2e-4, (len(table), channels))
        values = resample(table.wavelengths_nm, table.values, axis) + noise
        write_table(folder / "wheat.csv", replace(table, values=values, axis=axis))
    targets = ("--target", "protein", "--target", "moisture", "--unit", "%")
    nirmill("train", folder / "wheat.csv", *targets, "-o", folder / name)
    if instruments > 1:
        own = read(folder / "wheat.csv").take(range(15))
        others = [
            with_columns(replace(own, values=own.values * (1 + n / 500)), instrument=[n] * len(own))
            for n in range(1, instruments)
        ]
        transfer(
            folder / name, others, from_=with_columns(own, instrument=["simulated-wheat"] * 15)
        ).save(folder / name)
    return folder / name


def main(scans=100_000, instruments=1, channels=0):
    with tempfile.TemporaryDirectory() as scratch, Mosquitto(folder := Path(scratch)) as broker:
        config = {
            "scan": {"every_s": 0},
            "products": {"wheat": WHEAT},
            "instrument": {"driver": "simulated", "material": "wheat", "probes": 3},
            "modbus": {"port": free_port(), "values": ["protein_12", "moisture"]},
            "rollout": {"public_keys": [str(create_key(folder / "rollout.key"))]},
        }
        with Station(folder / "station", broker.url, **config) as station:
            pushed = train(station.folder, "pushed.onnx", 1, instruments, channels)
            model = train(station.folder, "wheat.onnx", 0, instruments, channels)
            print(f"the model has {model.stat().st_size / 1e6:.1f} MB")
            print(f"first result after {first_result_s(station, broker.url):.2f} s (target 1 s)")
            for count in (scans // 100, scans // 10, scans // 2, scans):
                while station.health()["seq"] < count:
                    time.sleep(0.5)
                print(f"{count:>7} scans: {resident_mib(station):.1f} MiB (target {TARGET_MIB})")
            station.stop().configure(scan={"every_s": 0.05})
            print(f"restart on that journal: {first_result_s(station, broker.url):.2f} s")
            wait_until(lambda: station.health()["scanning"])
            to = ("--to", "north-mill/intake-1", "--mqtt", broker.url, "--yes")
            nirmill("push", pushed, "--key", folder / "rollout.key", *to)
            # An open lot still uses the old model, whose memory is given back within two seconds.
            time.sleep(3)
            print(f"after a push: {resident_mib(station):.1f} MiB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
