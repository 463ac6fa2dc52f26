"""A year in a mill: scan, select, ask the lab, find the drift, retrain and roll out."""

from dataclasses import replace

import numpy as np

from nirmill_agent.model import Model
from nirmill_drivers.formats import join
from tests.support.cli import rows
from tests.support.models import AXIS_NM, lab, mixtures, write_table

QUICK = ("--target", "protein", "--method", "pls", "--preprocess", "snv,d1:7", "--folds", 4)
SAMPLES = 40


def new_harvest(seed, prefix):
    """Its bran absorbs beside the protein band, which the old model has never had to tell apart."""
    scans = mixtures(SAMPLES, seed, prefix=prefix)
    amounts = np.random.default_rng(seed).normal(0.02, 0.012, (SAMPLES, 1))
    return replace(scans, values=scans.values + amounts * np.exp(-(((AXIS_NM - 1530) / 30) ** 2)))


def test_the_whole_loop(mosquitto, new_hub, new_station, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("keygen")
    command("train", write_table(tmp_path / "old.csv", mixtures(50)), *QUICK, "-o", "old.onnx")
    hub = new_hub(mosquitto.url, "--no-pages").start()
    harvest = [new_harvest(1, "00"), new_harvest(2, "01")]
    stations = []
    for number, scans in enumerate(harvest, 1):
        station = new_station(
            mosquitto.url,
            station=f"intake-{number}",
            rollout={"public_keys": [str(tmp_path / "rollout.pub")]},
        )
        (station.folder / "protein.onnx").write_bytes((tmp_path / "old.onnx").read_bytes())
        write_table(station.folder / "scans.csv", replace(scans, columns={}))
        stations.append(station.start())
        for _ in range(SAMPLES):
            station.scan()
    hub.wait_for(2 * SAMPLES)
    before = hub.export()
    (tmp_path / "scans.csv").write_text(command("export", hub.data, "--spectra").stdout)

    picks = rows(command("select", "old.onnx", "scans.csv"))
    truth = dict(zip(join(harvest).samples, lab(join(harvest), "protein"), strict=True))
    lines = [f"{row['sample']};{truth[row['sample']]:.2f}".replace(".", ",") for row in picks]
    (tmp_path / "lab.csv").write_text("\r\n".join(["Results", "", "Sample ID;Protein", *lines]))

    (finding,) = rows(command("validate", "old.onnx", "scans.csv", "--lab", "lab.csv"))
    assert (finding["n"], finding["advice"]) == ("30", "recalibrate")
    command("train", "old.csv", "scans.csv", "--lab", "lab.csv", *QUICK, "-o", "new.onnx")
    old, new = Model.load("old.onnx"), Model.load("new.onnx")
    assert new.card["training"]["samples"] == 80

    addresses = ("--to", "north-mill/intake-1", "--to", "north-mill/intake-2")
    command("push", "new.onnx", *addresses, "--mqtt", mosquitto.url)
    for station in stations:
        for _ in range(10):
            station.scan()
    hub.wait_for(2 * SAMPLES + 20)
    after = hub.export()
    assert [row for row in after if row["protein_nir_model"] == old.id] == before
    recent = [row for row in after if row["protein_nir_model"] == new.id]
    assert len(recent) == 20

    def error(results):
        return np.mean([abs(float(row["protein_nir"]) - truth[row["sample"]]) for row in results])

    assert error(recent) < 0.25 * error(before)
