"""Time and peak memory of loading a table, at two sizes and in three spellings."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CHANNELS = 700

_LOAD = """
import json, re, sys, time
from pathlib import Path
{imports}
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
before, started = peak(), time.perf_counter()
scans = len({call})
print(json.dumps([scans, time.perf_counter() - started, peak() - before]))
"""
_NIRMILL = _LOAD.format(
    imports="from nirmill_drivers.formats import read_spectra",
    call="read_spectra([Path(sys.argv[1])])",
)
_PANDAS = _LOAD.format(imports="import pandas", call="pandas.read_csv(sys.argv[1])")


def write(path, megabytes, spelling):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (100, CHANNELS))
    scans = int(megabytes * 1e6 / (9 * CHANNELS + 15))
    axis = [str(1100 + 2 * step) for step in range(CHANNELS)]
    cells = np.char.mod("%.6f", values)
    if spelling == "columns":
        header = ["wavelength", *(f"wheat {scan}" for scan in range(scans))]
        lines = (",".join([nm, *np.resize(cells[:, at], scans)]) for at, nm in enumerate(axis))
    else:
        header, bodies = ["sample", "protein", *axis], [",".join(row) for row in cells]
        lines = (f"Mühle {scan},12.5,{bodies[scan % 100]}" for scan in range(scans))
    is_windows = spelling == "semicolons"
    with path.open("w", encoding="cp1252" if is_windows else "utf-8") as file:
        for line in (line for part in ([",".join(header)], lines) for line in part):
            print(line.replace(",", ";").replace(".", ",") if is_windows else line, file=file)
    return scans


def measure(program, path, scans):
    output = subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True)
    found, seconds, memory = json.loads(output.stdout)
    assert found == scans
    return seconds, memory / path.stat().st_size


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for spelling in ("columns", "semicolons", "rows"):
            times = []
            for megabytes in (20, 200):
                scans = write(path, megabytes, spelling)
                seconds, memory = measure(_NIRMILL, path, scans)
                times.append(seconds)
                print(f"{spelling}, {megabytes} MB: {seconds:.2f} s, memory {memory:.1f}x the file")
            print(f"  10x the size takes {times[1] / times[0]:.1f}x the time (target: about 10x)")
        seconds, memory = measure(_PANDAS, path, scans)
        print(f"pandas.read_csv, rows, 200 MB: {seconds:.2f} s, memory {memory:.1f}x the file")


if __name__ == "__main__":
    main()
