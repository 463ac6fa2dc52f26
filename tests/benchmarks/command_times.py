"""The wall time of each command that reads files, at a usual size and at ten times that.

On simulated scans of 228 channels, with the default methods.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from tests.benchmarks.real_data import show
from tests.support.cli import nirmill
from tests.support.models import lab, mixtures, with_columns, write_table

AXIS_NM = np.linspace(900, 1700, 228)


def seconds(arguments, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        nirmill(*arguments)
        times.append(time.perf_counter() - start)
    return f"{np.median(times):.2f} s"


def commands(folder, n):
    old = write_table(folder / "old.csv", mixtures(n, 0, axis_nm=AXIS_NM))
    scans = mixtures(n, 1, axis_nm=AXIS_NM, prefix="N")
    new = write_table(folder / "new.csv", with_columns(scans, protein=lab(scans, "protein") + 0.3))
    other = write_table(folder / "other.csv", replace(scans, values=1.05 * scans.values))
    model, written = folder / "m.onnx", ("-o", folder / "n.onnx")
    return [
        ("train", old, "--target", "protein", "-o", model),
        ("train-authenticity", old, *written),
        ("convert", new),
        ("inspect", model),
        ("predict", model, new),
        ("select", model, new),
        ("validate", model, new),
        ("adjust", model, new, *written),
        ("transfer", model, "--from", new, "--to", other, *written),
        ("simulate", "durum", "--samples", n, "-o", folder / "durum.csv"),
    ]


if __name__ == "__main__":
    show("--help", seconds(["--help"], 9), "0.2 s")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for usual, tenfold in zip(
            commands(Path(small), 100), commands(Path(large), 1000), strict=True
        ):
            show(f"{usual[0]}: 100 and 1,000 samples", f"{seconds(usual)}, {seconds(tenfold)}")
        one = write_table(Path(small) / "one.csv", mixtures(1, axis_nm=AXIS_NM))
        show("predict, one scan", seconds(["predict", Path(small) / "m.onnx", one], 9), "0.5 s")
