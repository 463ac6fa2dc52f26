"""Plays a real harvest through a station whose model has never seen it."""

import pandas as pd

import nirmill

SCANS = 40


def train_without(station, table, target, year):
    """Give the station a PLS model; return scans of known years, and of ``year``, unseen by it."""
    table = table.dropna(subset=[target])
    others = table[table["year"] != year].sample(frac=1, random_state=0)
    model = nirmill.train(others[SCANS:], targets=[target], method="pls", preprocess=["snv,d1:11"])
    model.save(station.folder / "protein.onnx")
    return others[:SCANS], table[table["year"] == year][:SCANS]


def play(station, scans, **product):
    """Return the results, and whether the station then reports drift."""
    scans.to_csv(station.folder / "scans.csv", index=False)
    station.configure(products={"grain": {"models": ["protein.onnx"], **product}}).start()
    results = [station.scan() for _ in range(len(scans))]
    has_drifted = "drift" in station.alarms()
    station.stop()
    return results, has_drifted


def read_harvests(data, crop):
    return pd.read_csv(data / f"harvests/{crop}.csv", dtype={"sample": str})
