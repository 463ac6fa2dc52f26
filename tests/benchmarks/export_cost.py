"""The processor time that export takes for a station's journal.

Arguments name another release's command, for comparison. Each release writes its own journal.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.support.cli import NIRMILL
from tests.support.models import mixtures, write_table
from tests.support.station import Station, toy_model

RESULTS, POINTS = 20_000, 228


def processor_s(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(*command):
    command, axis_nm = command or NIRMILL, np.linspace(950, 1650, POINTS)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Station(Path(scratch), scan={"every_s": 0}) as station,
    ):
        (station.folder / "protein.onnx").write_bytes(toy_model(axis_nm=axis_nm, format=1))
        write_table(station.folder / "scans.csv", mixtures(45, seed=99, axis_nm=axis_nm))
        station.start(command)
        for seq in range(1000, RESULTS + 1, 1000):
            count = station.wait_for(lambda health, seq=seq: health["seq"] >= seq)["seq"]
        station.stop()
        for options in ((), ("--spectra",)):
            least_s = min(processor_s(*command, "export", station.data, *options) for _ in range(3))
            print(f"export {' '.join(options)}: {1e6 * least_s / count:.0f} µs for each result")


if __name__ == "__main__":
    main(*sys.argv[1:])
