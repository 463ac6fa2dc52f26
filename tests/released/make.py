"""Makes the files that a release stores, from simulated scans, for later releases to open.

Run once per release as: python -m tests.released.make VERSION. Never remake an earlier folder.
"""

import os
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from nirmill_agent.protocol.signing import create_key
from tests.support.cli import nirmill
from tests.support.hub import Hub
from tests.support.intake import WHEAT
from tests.support.models import grains, lab, mixtures, with_columns, write_table
from tests.support.mosquitto import Mosquitto
from tests.support.pages import Visitor
from tests.support.station import Station
from tests.support.tools import wait_until

PASSWORD = "a password for a fixture"
CORRECTION = "--seq 2 --sample 00417 --why mistyped --by operator"
SETTLEMENT = "--sample 00000 --reject --lab protein=11.2 --why musty --by manager"
PRODUCTS = """
[products.wheat]
models = ["protein.onnx", "genuine.onnx"]
limits = { protein = { min = 10.5 } }
"""


def simulated(n, seed, prefix):
    scans = mixtures(n, seed, prefix=prefix)
    # With a stated year, the intervals do not depend on when the files are opened.
    year = [2026 + seed % 2] * n
    return with_columns(scans, simulated=["true"] * n, year=year, instrument=["A1"] * n)


def first_certificate(visitor):
    page = visitor.read("/certificates/north-mill/1")
    return page[page.index("Certificate of analysis") :]


def make_models(folder, scratch):
    table = write_table(scratch / "train.csv", simulated(24, 0, "S"))
    new = simulated(20, 1, "N")
    drifted = write_table(scratch / "new.csv", with_columns(new, protein=lab(new, "protein") + 0.4))
    brighter = replace(new, values=new.values * 1.02 + 0.01)
    other = write_table(scratch / "other.csv", with_columns(brighter, instrument=["B2"] * 20))
    nirmill("train", table, "--target", "protein", "--unit", "%", "-o", folder / "protein.onnx")
    nirmill("train-authenticity", table, "-o", folder / "genuine.onnx")
    varieties = with_columns(grains({"hard": 12, "soft": 12}), simulated=["true"] * 24)
    classes = write_table(scratch / "classes.csv", varieties)
    nirmill("train-identity", classes, "--label", "label", "-o", folder / "variety.onnx")
    nirmill("adjust", folder / "protein.onnx", drifted, "-o", scratch / "adjusted.onnx")
    pairs = ("--from", drifted, "--to", other)
    nirmill("transfer", scratch / "adjusted.onnx", *pairs, "-o", folder / "moved.onnx")
    columns = {"simulated": ["true"] * 4, "year": ["2026", "2027"] * 2}
    columns["instrument"] = ["A1", "B2", "A1", "A1"]
    scans = replace(simulated(4, 2, "00"), columns=columns)
    scans.values[1] = scans.values[1] * 1.02 + 0.01
    scans.values[2, 30] += 0.1
    scans.values[3] = 0.3
    write_table(folder / "scans.csv", scans)
    for report in folder.glob("*.html"):
        report.unlink()
    for model in folder.glob("*.onnx"):
        model.with_suffix(".csv").write_text(nirmill("predict", model, folder / "scans.csv").stdout)


def make_databases(folder, scratch):
    models = ["protein.onnx", "genuine.onnx"]
    rules = {key: WHEAT[key] for key in ("derived", "grades")} | {"lot": {"scans": 1}}
    products = {"wheat": {"models": models, "limits": {"protein": {"min": 11.5}}, **rules}}
    with (
        Mosquitto(scratch) as broker,
        Hub(scratch / "hub", broker.url) as hub,
        Station(scratch / "station", broker.url) as station,
    ):
        for name in ("scans.csv", *models):
            shutil.copy(folder / name, station.folder)
        hub.start()
        rollout = {"public_keys": [str(create_key(scratch / "rollout.key"))]}
        station.configure(products=products, rollout=rollout).start()
        for _ in range(4):
            station.scan(tags={"supplier": "Simulated", "tonnes": "27.5"})
        nirmill("correct", station.file, *CORRECTION.split())
        nirmill("settle", station.file, *SETTLEMENT.split())
        nirmill("tag", station.file, "--sample", "00002", "ticket=4711")
        (station.folder / "products.toml").write_text(PRODUCTS)
        to = ("--to", "north-mill/intake-1", "--mqtt", broker.url, "--why", "new contract")
        # A push records the login name, and the maker's own does not belong in these files.
        login = os.environ | {"LOGNAME": "manager"}
        nirmill("push", station.folder / "products.toml", *to, "--yes", cwd=scratch, env=login)
        hub.wait_for(4)
        wait_until(lambda: hub.export() == station.export(), "the correction")
        wait_until(lambda: hub.export("--lots") == station.export("--lots"), "the lots")
        nirmill(
            "user", "add", "manager", "--role", "manager", "--data-dir", hub.data, input=PASSWORD
        )
        with Visitor(hub.serving()) as manager:
            manager.sign_in("manager", PASSWORD)
            lot = re.search(r"/lots/\d+", manager.get("/lots?sample=00000").text)[0]
            assert "000001" in manager.submit(f"{lot}/certificate")
            (folder / "certificate.txt").write_text(first_certificate(manager))
        station.stop()
        hub.stop()
    for source in (station.data / "journal.db", hub.data / "hub.db"):
        (folder / source.stem).mkdir()
        with closing(sqlite3.connect(source)) as database:
            database.execute("VACUUM INTO ?", (str(folder / source.stem / source.name),))
    shutil.copytree(station.data / "models", folder / "journal" / "models")
    shutil.copy(station.data / "pushed.json", folder / "journal")
    (folder / "export.csv").write_text(nirmill("export", station.data, "--spectra").stdout)
    (folder / "lots.csv").write_text(nirmill("export", station.data, "--lots").stdout)


if __name__ == "__main__":
    target = Path(__file__).parent / sys.argv[1]
    target.mkdir()
    with tempfile.TemporaryDirectory() as work:
        make_models(target, Path(work))
        make_databases(target, Path(work))
