"""How long corrections in a long stream take, and how long they hold up the station."""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.intake import WHEAT
from tests.support.station import Station
from tests.support.tools import wait_until


def timed_ms(call):
    began = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - began)


def report(station, what, **which):
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(timed_ms, lambda: station.ask("correct", by="a", why="b", **which))
        waits_ms = [timed_ms(station.health)]
        while not taken.done():
            waits_ms.append(timed_ms(station.health))
    print(f"{what}: {taken.result():,.0f} ms; longest wait for status {max(waits_ms):.0f} ms")


def main(scans="21000"):
    belt = {"wheat": WHEAT | {"lot": {"window_s": 60}}}
    with (
        tempfile.TemporaryDirectory() as folder,
        Station(Path(folder), products=belt).start() as station,
    ):
        station.ask("label", sample="BIN-4")
        station.stop().configure(scan={"every_s": 0}).start()
        wait_until(lambda: station.health()["seq"] >= int(scans), "the scans", 3600)
        station.stop().configure(scan={"trigger": "command"}).start()
        report(station, f"one scan out of {scans}, while it runs", seq=5, sample="BIN-3")
        station.ask("close")
        report(station, "one scan, once it has closed", seq=6, sample="BIN-3")
        report(station, "renaming all", lot="BIN-4", sample="BIN-5")


if __name__ == "__main__":
    main(*sys.argv[1:])
