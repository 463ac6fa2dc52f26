"""The bytes that a running station writes for each result, as Linux counts them.

Each commit is synced. The journal holds 3,000 results at the start, and the last case is at its
budget, so that it prunes as it goes. Arguments name another release's command, for comparison.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil

from tests.support.cli import NIRMILL
from tests.support.models import mixtures, write_table
from tests.support.mosquitto import Mosquitto
from tests.support.station import Station, toy_model

# /tmp may be in memory, where nothing counts as written.
ON_DISK = "/var/tmp"
WARM_UP, MEASURED = 3000, 1024
CASES = {
    "141 points": (141, {}),
    "228 points": (228, {}),
    "141 points, pruning": (141, {"budget_mb": 4, "prune_unreceipted": True}),
}


def counters(station, seq):
    health = station.wait_for(lambda health: health["seq"] >= seq)
    written = psutil.Process(station.process.pid).io_counters().write_bytes
    return health["seq"], written


def main(*command):
    with tempfile.TemporaryDirectory(dir=ON_DISK) as scratch, Mosquitto(Path(scratch)) as broker:
        for number, (name, (points, storage)) in enumerate(CASES.items()):
            folder = Path(scratch).resolve() / str(number)
            with Station(folder, broker.url, scan={"every_s": 0}, storage=storage) as station:
                axis_nm = np.linspace(950, 1650, points)
                (folder / "protein.onnx").write_bytes(toy_model(axis_nm=axis_nm, format=1))
                write_table(folder / "scans.csv", mixtures(45, seed=99, axis_nm=axis_nm))
                station.start(command or NIRMILL)
                for seq in range(500, WARM_UP + 1, 500):
                    first, before = counters(station, seq)
                last, after = counters(station, first + MEASURED)
                print(f"{name}: {(after - before) / (last - first) / 1000:.1f} kB for each result")


if __name__ == "__main__":
    main(*sys.argv[1:])
