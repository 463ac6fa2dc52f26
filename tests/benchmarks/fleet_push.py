"""A 10 MB model goes to 20 scanning stations, one of which is killed midway."""

import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from nirmill_agent.model.runtime import model_id
from nirmill_agent.protocol.signing import create_key
from tests.support.cli import NIRMILL
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.station import Station, toy_model
from tests.support.tools import wait_until

STATIONS = 20
OLD, NEW = toy_model(), toy_model(bias=1, size_mb=10)
BIASES = {model_id(OLD): 0, model_id(NEW): 1}


def push(folder, url, stations):
    (folder / "new.onnx").write_bytes(NEW)
    to = ",".join(f"north-mill/{station.folder.name}" for station in stations)
    command = [*NIRMILL, "push", "new.onnx", "--yes", "--to", to, "--mqtt", url]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as pushing:
        part = stations[0].data / "incoming.part"
        wait_until(lambda: part.exists() and part.stat().st_size > len(NEW) // 2, "half", 300)
        stations[0].kill().start()
        return pushing.communicate()[0].count(",active,")


def is_right(result):
    protein = result["values"]["protein"]
    expected = [12, 11, 11.5][int(result["sample"]) - 1] + BIASES[protein["model"]]
    return abs(protein["value"] - expected) < 1e-9


def main():
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        broker = stack.enter_context(Mosquitto(folder))
        subscriber = stack.enter_context(Subscriber(broker.url, "nirmill/v1/+/+/result"))
        keys = {"public_keys": [str(create_key(folder / "rollout.key"))]}
        stations = [
            Station(folder / name, broker.url, station=name, scan={"every_s": 0.5}, rollout=keys)
            for name in (f"unit-{number}" for number in range(STATIONS))
        ]
        for station in stations:
            stack.enter_context(station).start()
        began = time.monotonic()
        switched = push(folder, broker.url, stations)
        took_s = time.monotonic() - began
        for station in stations:
            assert station.scan()["values"]["protein"]["model"] == model_id(NEW)
            station.wait_for(lambda health: health["backlog"] == 0)
            station.stop()
        made = {(row["journal"], int(row["seq"])) for each in stations for row in each.export()}
        results = subscriber.payloads("result")
    lost = made - {(result["journal"], result["seq"]) for result in results}
    wrong = sum(not is_right(result) for result in results)
    print(
        f"{len(NEW) / 1e6:.0f} MB reached {switched} of {STATIONS} stations in {took_s:.1f} s; "
        f"of {len(made)} results, {len(lost)} were lost and {wrong} wrong (target 0 and 0)"
    )


if __name__ == "__main__":
    main()
