"""The time of each command that reads files, at a usual size and at ten times that.

On simulated scans of 228 channels, with the default methods. Given another release's command, as in
``python -m tests.benchmarks.command_times old/.venv/bin/nirmill``, it instead compares the two by
CPU time, each with a model that it trained itself.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from nirmill.cli.commands import COMMANDS
from nirmill_drivers.formats import join
from tests.benchmarks.real_data import show
from tests.support.cli import NIRMILL
from tests.support.models import lab, mixtures, with_columns, write_table

AXIS_NM = np.linspace(900, 1700, 228)


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(arguments, repeats=1, program=NIRMILL):
    """Return the median wall time and CPU time."""
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), cpu_seconds()
        subprocess.run([*program, *map(str, arguments)], capture_output=True, check=True)
        times.append((time.perf_counter() - wall, cpu_seconds() - cpu))
    return np.median(times, axis=0)


def commands(folder, n):
    folder.mkdir()
    scans = mixtures(n, 0, axis_nm=AXIS_NM)
    grades = np.where(lab(scans, "protein") > 12, "strong", "weak")
    old = write_table(folder / "old.csv", with_columns(scans, grade=grades))
    scans = mixtures(n, 1, axis_nm=AXIS_NM, prefix="N")
    new = write_table(folder / "new.csv", with_columns(scans, protein=lab(scans, "protein") + 0.3))
    other = write_table(folder / "other.csv", replace(scans, values=1.05 * scans.values))
    units = (
        with_columns(replace(scans, values=scans.values + it / 50), instrument=[it] * n)
        for it in range(3)
    )
    ring = write_table(folder / "ring.csv", join(list(units)))
    model, written = folder / "m.onnx", ("-o", folder / "n.onnx")
    return {
        "train": (old, "--target", "protein", "-o", model),
        "train-authenticity": (old, *written),
        "train-identity": (old, "--label", "grade", *written),
        "convert": (new,),
        "explore": (new, "--model", model, "-o", folder / "new.html"),
        "inspect": (model,),
        "predict": (model, new),
        "select": (model, new),
        "validate": (model, new),
        "adjust": (model, new, *written),
        "transfer": (model, "--from", new, "--to", other, *written),
        "ring-test": (model, ring, *written),
        "simulate": ("durum", "--samples", n, "-o", folder / "durum.csv"),
    }


def own_times(scratch):
    show("--help", f"{seconds(['--help'], 9)[0]:.2f} s", "0.2 s")
    usual, tenfold = commands(scratch / "usual", 100), commands(scratch / "tenfold", 1000)
    for name in usual:
        times = (f"{seconds([name, *each[name]])[0]:.2f} s" for each in (usual, tenfold))
        show(f"{name}: 100 and 1,000 samples", ", ".join(times))
    one = write_table(scratch / "one.csv", mixtures(1, axis_nm=AXIS_NM))
    wall = seconds(["predict", *usual["inspect"], one], 9)[0]
    show("predict, one scan", f"{wall:.2f} s", "0.5 s")
    large = write_table(
        scratch / "large.csv", mixtures(10_000, axis_nm=np.linspace(900, 1700, 700))
    )
    wall = seconds(["explore", large, "-o", scratch / "large.html"], 3)[0]
    show("explore, 10,000 scans of 700 channels", f"{wall:.2f} s", "10 s")
    for name in sorted(COMMANDS.keys() - usual.keys()):
        show(f"{name}: start-up", f"{seconds([name, '--help'])[0]:.2f} s")


def against(program, scratch):
    theirs, ours = commands(scratch / "theirs", 100), commands(scratch / "ours", 100)
    for name in (
        "train",
        "inspect",
        "convert",
        "predict",
        "select",
        "validate",
        "adjust",
        "transfer",
    ):
        repeats = 1 if name == "train" else 5
        before = seconds([name, *theirs[name]], repeats, program)[1]
        now = seconds([name, *ours[name]], repeats)[1]
        figure = f"{before:.2f} s, {now:.2f} s: {before / now:.1f} times "
        show(f"{name}: CPU time of the other release and this", figure, "1 or more")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:]:
            against(sys.argv[1:], Path(folder))
        else:
            own_times(Path(folder))
