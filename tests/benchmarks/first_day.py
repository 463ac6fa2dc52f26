"""Times ``nirmill start``, and adds up the memory of all its processes, idle and while training.

The wheat is simulated, on 141 channels, which says nothing about accuracy.
"""

import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.mill import Mill
from tests.support.pages import Visitor
from tests.support.tools import wait_until

SAMPLES = 200
STATION = "/stations/north-mill/simulator"
HOME = "/calibrations/north-mill/simulator~wheat~model"


def memory_mib(mill):
    """Resident memory, so what the processes share is counted in each."""
    total = 0
    for process in (mill.process, *mill.process.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 2**20


def seconds_to_start(mill):
    began = time.monotonic()
    mill.start()
    return time.monotonic() - began


def idle(mill, visitor):
    for page in (STATION, HOME, "/products", "/history", "/summaries"):
        visitor.read(page)
    time.sleep(10)
    return f"{memory_mib(mill):.0f} MiB"


def main():
    times = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder, Mill(Path(folder)) as mill:
            times.append(seconds_to_start(mill))
            mill.stop()
    print(f"first page of an empty folder, median of five: {statistics.median(times):.1f} s")
    with (
        tempfile.TemporaryDirectory() as folder,
        Mill(Path(folder)) as mill,
        Visitor(mill) as visitor,
    ):
        mill.start().set_up()
        for _ in range(SAMPLES):
            assert visitor.post(f"{STATION}/scan", json={}).json()["ok"]
        print(f"idle, collecting: {idle(mill, visitor)}")
        lab, peak = (mill.folder / "simulated-lab.csv").read_bytes(), 0
        began = time.monotonic()
        visitor.submit(f"{HOME}/lab/upload", {"lab": ("lab.csv", lab)}, targets="protein, moisture")
        while f"Review the model of {SAMPLES} samples" not in visitor.read(HOME):
            for _ in range(20):
                peak = max(peak, memory_mib(mill))
                time.sleep(0.05)
        print(f"training on {SAMPLES} samples: {peak:.0f} MiB, {time.monotonic() - began:.0f} s")
        model = visitor.get(HOME).text.split(f'href="{HOME}/models/')[1][:8]
        visitor.submit(f"{HOME}/models/{model}/approve")
        wait_until(lambda: f"model {model}" in visitor.read("/products"), "the push")
        visitor.post(f"{STATION}/scan", json={})
        print(f"idle, with that model: {idle(mill, visitor)}")
        content = visitor.get(f"{HOME}/models/{model}/file").content
        assert "Not done" not in visitor.submit(f"{HOME}/models", {"model": ("m.onnx", content)})
        print(f"idle, after an upload of it: {idle(mill, visitor)}")
        print(f"the station's page after a restart: {seconds_to_start(mill.stop()):.1f} s")
        mill.stop()


if __name__ == "__main__":
    main()
