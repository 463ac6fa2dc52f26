"""Train on real wheat, replay its test set through a station, and listen with mosquitto_sub."""

import csv
import json
import shutil
import subprocess

import numpy as np

from tests.support.cli import rows
from tests.support.station import TOPIC, Station
from tests.support.tools import need_tool

CONFIGURATION = """
site = "north-mill"
station = "intake-1"
data_dir = "data"

[products.wheat]
models = ["wheat.onnx"]
limits = {{ protein = {{ min = 11.5 }} }}

[instrument]
driver = "replay"
path = "test.csv"
repeat = false

[scan]
trigger = "interval"
every_s = 0.05

[mqtt]
url = "{url}"
"""


def test_published_values_equal_those_of_predict(command, shared, tmp_path, mosquitto, subscriber):
    wheat, model = shared / "data" / "wheat", tmp_path / "wheat.onnx"
    targets = ("--target", "protein", "--target", "moisture")
    command("train", wheat / "train.csv", *targets, "--method", "pls", "--folds", 3, "-o", model)
    predicted = rows(command("predict", model, shutil.copy(wheat / "test.csv", tmp_path)))

    # The retained message tells when mosquitto_sub has subscribed.
    subscriber.publish("ready", "ready", retain=True)
    listen = [need_tool("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(mosquitto.port), "-q", "1"]
    listen += ["-t", f"{TOPIC}/result", "-t", "ready", "-C", "46", "-W", "120"]
    with subprocess.Popen(listen, stdout=subprocess.PIPE) as sub, Station(tmp_path) as station:
        assert sub.stdout.readline() == b"ready\n"
        station.file.write_text(CONFIGURATION.format(url=mosquitto.url))
        station.launch()
        results = [json.loads(line) for line in sub.stdout]
        exported = station.stop().export()

    assert [result["seq"] for result in results] == list(range(1, 46))
    for result, row, record in zip(results, predicted, exported, strict=True):
        assert (result["sample"], result["status"]) == (row["sample"], row["status"])
        for target, value in result["values"].items():
            expected = [float(row[target + end]) for end in ("", "_low", "_high")]
            np.testing.assert_allclose(
                [value["value"], value["low"], value["high"]], expected, 1e-9
            )
            assert float(record[f"{target}_nir"]) == value["value"]
    with (wheat / "test.csv").open() as table:
        lab = [float(row["protein"]) for row in csv.DictReader(table)]
    errors = np.array([result["values"]["protein"]["value"] for result in results]) - lab
    assert np.sqrt(np.mean(errors**2)) <= 0.38
