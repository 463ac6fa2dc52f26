"""Time and memory of ``nirmill train``, validation and report included. Part of `accuracy`."""

import subprocess
import time
import timeit
from contextlib import suppress

import numpy as np
import psutil

from nirmill_agent.model import Model
from nirmill_drivers.simulator import simulate_table
from nirmill_drivers.spectra import Spectra
from tests.benchmarks.real_data import show
from tests.support.cli import NIRMILL


def timed(*arguments):
    """Return the wall time, and the peak resident memory of all the command's processes."""
    start, peak = time.perf_counter(), 0
    command = [*NIRMILL, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    assert process.returncode == 0, command
    return f"{time.perf_counter() - start:.1f} s, {peak / 2**30:.2f} GiB"


def cost(bench):
    path = bench.scratch / "cost.onnx"
    wheat = bench.data / "wheat" / "train.csv"
    both = ("--target", "protein", "--target", "moisture")
    show("wheat, two targets", timed("train", wheat, *both, "-o", path), "20 s")

    rice = simulate_table("rice")
    show(
        "simulated 326 x 1,154, pasting",
        timed("train", bench.table(rice), "--pasting", "-o", path),
        "180 s",
    )
    model, scan = Model.load(path), rice.absorbance()[:1].copy()
    seconds = np.median(timeit.repeat(lambda: model.predict(scan), number=1, repeat=1000))
    show(
        "  file size, time for one scan",
        f"{path.stat().st_size / 1e6:.1f} MB, {seconds * 1e3:.2f} ms",
        "10 MB, 1 ms",
    )

    sipls = ("--pasting", "--method", "sipls")
    show("  the same by siPLS", timed("train", bench.table(rice), *sipls, "-o", path), "40 s")

    many = simulate_table("rice", samples=10_000)
    many = many.take(np.unique(many.samples, return_index=True)[1])
    axis = np.linspace(1100, 2498, 700)
    table = bench.table(
        Spectra(many.absorbance(axis).round(6), axis, many.samples, columns=many.columns)
    )
    show(
        "simulated 10,000 x 700",
        timed("train", table, "--target", "peak", "-o", path),
        "600 s, 4 GiB",
    )
