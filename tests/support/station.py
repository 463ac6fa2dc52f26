"""A station in a real process, with toy models whose answers are known in advance."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

from nirmill_agent.model.card import METADATA_KEY
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.station.control.client import NotRunningError, ask
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.lineage import begin_run
from nirmill_agent.station.journal.store import Store
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.cli import NIRMILL, export_rows
from tests.support.daemon import Daemon
from tests.support.tools import wait_until

TOPIC = "nirmill/v1/north-mill/intake-1"

_GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
toy (double[N, {channels}] absorbance)
    => (double[N, 1] value, double[N, 1] low, double[N, 1] high, int64[N, 1] flags)
    <double[1] bias = {{{bias}}}, double[1] half = {{0.25}}> {{
    wide = MatMul(absorbance, weights)
    mean = ReduceMean<axes = [1]>(wide)
    value = Add(mean, bias)
    low = Sub(value, half)
    high = Add(value, half)
    unusable = IsNaN(value)
    flags = Cast<to = 7>(unusable)
}}
"""


def toy_model(target="protein", bias=0.0, axis_nm=AXIS_NM, size_mb=0, unit="%", **card):
    """A model file that gives 20 times the mean absorbance, plus ``bias``, within 0.25."""
    channels = len(axis_nm)
    model = onnx.parser.parse_model(_GRAPH.format(channels=channels, bias=float(bias)))
    weights = np.full((channels, 1 + int(size_mb * 1e6) // (8 * channels)), 20 / channels)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    details = {"unit": unit, "moisture_basis": None, "range": [0, 20], "method": "toy"}
    details["settings"] = {}
    training = {"left_out": [], "spectrum_hashes": [], "sample_hashes": []}
    card = {
        "format": 1,
        "kind": "regression",
        "method": "toy",
        "wavelengths_nm": list(axis_nm),
        "source": {"axis": "nm", "quantity": "absorbance"},
        "instrument": [],
        "simulated": False,
        "targets": {target: {**details, "rmsecv": 0.12, "samples": 1, "validation": {}}},
        "guards": {},
        "training": {"samples": 1, "scans": 1, **training},
        "provenance": [],
        "self_test": {"absorbance": [[0.5] * channels], "outputs": {"value": [[10 + bias]]}},
    } | card
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(card)})
    return model.SerializeToString()


def write_recording(path, proteins):
    """Write a table of scans with the ids 00001, 00002 and so on."""
    lines = [["sample", *AXIS_NM.tolist()]]
    lines += [[f"{row:05}", *absorbance_of(p).tolist()] for row, p in enumerate(proteins, 1)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def nirmill_after(statements):
    """Return a command for `Station.start` that first runs ``statements``, as to shorten a wait."""
    return [sys.executable, "-c", f"{statements}\nfrom nirmill.cli.main import main\nmain()"]


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value)


class Station(Daemon):
    """By default it replays 12 %, 11 % and 11.5 % protein on command, in a loop.

    Keyword arguments replace the configuration's top-level keys.
    """

    def __init__(self, folder, url=None, **config):
        self.folder = folder
        self.file, self.data, self.log = folder / "station.toml", folder / "data", folder / "log"
        self.environment = {}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "protein.onnx").write_bytes(toy_model())
        write_recording(folder / "scans.csv", [12, 11, 11.5])
        self._config = {
            "site": "north-mill",
            "station": "intake-1",
            "data_dir": "data",
            "products": {
                "wheat": {"models": ["protein.onnx"], "limits": {"protein": {"min": 11.5}}}
            },
            "instrument": {"driver": "replay", "path": "scans.csv", "repeat": True},
            "scan": {"trigger": "command"},
            **({"mqtt": {"url": url}} if url else {}),
        }
        self.configure(**config)

    def configure(self, **config):
        self._config |= config
        self.file.write_text("".join(f"{k} = {_toml(v)}\n" for k, v in self._config.items()))
        return self

    def plug_in(self, driver, **options):
        """Use a driver of `bench_driver`, found by entry point as a third party's would be."""
        package = self.folder / "bench-1.dist-info"
        package.mkdir()
        (package / "METADATA").write_text("Name: bench\nVersion: 1\n")
        (package / "entry_points.txt").write_text(
            f"[nirmill.drivers]\nbench = tests.support.bench_driver:{driver}\n"
        )
        self.environment["PYTHONPATH"] = f"{self.folder}{os.pathsep}{Path(__file__).parents[2]}"
        return self.configure(instrument={"driver": "bench", **options})

    def on_bench(self, **bench):
        """Use `BenchDriver`, and set what it sees."""
        if self._config["instrument"]["driver"] != "bench":
            self.plug_in("BenchDriver")
        (self.folder / "bench.new").write_text(json.dumps(bench))
        (self.folder / "bench.new").replace(self.folder / "bench.json")
        return self

    def launch(self, command=NIRMILL):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*command, "run", self.file], stderr=log, env=os.environ | self.environment
            )
        return self

    def start(self, command=NIRMILL):
        self.launch(command)
        wait_until(self._answers, "the station to start")
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(NotRunningError):
            return self.health()

    def ask(self, name, **arguments):
        return ask(self.data, name, 60, **arguments)

    def scan(self, **arguments):
        return self.ask("scan", **arguments)["data"]["result"]

    def take_references(self):
        for subject in ("dark", "white"):
            self.ask("reference", subject=subject)
        return self

    def health(self):
        return self.ask("status")["data"]["health"]

    def alarms(self):
        return {alarm["code"]: alarm["message"] for alarm in self.health()["alarms"]}

    def wait_for(self, condition, what="the station's state"):
        """Return the health once it satisfies the condition."""
        return wait_until(lambda: condition(health := self.health()) and health, what)

    def messages(self, table="results"):
        """Return the journal's results, events or lots as they were published, oldest first."""
        with closing(sqlite3.connect(self.data / "journal.db")) as database:
            stored = database.execute(f"SELECT message FROM {table} ORDER BY rowid").fetchall()
        return [json.loads(message) for (message,) in stored]

    def export(self, *options):
        return export_rows(self.data, *options)


def use_pls_model(station, seed=0):
    """Give a station a real two-target PLS model of 228 channels, and scans for it."""
    from tests.support.models import mixtures, quick_model, write_table

    axis_nm = np.linspace(900, 1700, 228)
    model = quick_model(
        mixtures(200, seed, axis_nm=axis_nm), ("protein", "moisture"), preprocess=("snv,d1:11",)
    )
    (station.folder / "protein.onnx").write_bytes(model)
    write_table(station.folder / "scans.csv", mixtures(45, seed=99, axis_nm=axis_nm))
    return model


@contextmanager
def open_journal(folder, station="intake-1"):
    folder.mkdir(exist_ok=True)
    with closing(Store(folder)) as store:
        journal = Journal(store, {"site": "north-mill", "station": station})
        begin_run(journal)
        yield journal


def add_results(journal, count, protein=12.0, axis_nm=AXIS_NM, **fields):
    """Add toy results much faster than a station makes them."""
    journal.store.value("PRAGMA synchronous = OFF")
    value = {"value": protein, "low": protein - 0.25, "high": protein + 0.25, "unit": "%"}
    absorbance = np.interp(axis_nm, AXIS_NM, absorbance_of(protein))
    scan = {"wavelengths_nm": axis_nm.tolist(), "absorbance": absorbance.tolist()}
    for _ in range(count):
        result = {
            "time": timestamp(),
            "clock_synced": True,
            "simulated": False,
            "instrument": {"driver": "replay", "serial": "B1"},
            "reference": None,
            "kind": "sample",
            "product": "wheat",
            "sample": f"{journal.current.seq + 1:05}",
            "status": "ok",
            "reasons": [],
            "values": {"protein": {**value, "status": "ok", "model": "9b1d22c4"}},
            "authenticity": {},
        }
        journal.add_result(result | fields, scan, ())


def fill_journal(station, count):
    """Give a stopped station a backlog, and return its journal's id."""
    with open_journal(station.data) as journal:
        add_results(journal, count)
        return journal.current.id


@pytest.fixture
def new_station(tmp_path):
    """Makes stations, and kills them at the end."""
    made = []

    def make(url=None, **config):
        made.append(stack.enter_context(Station(tmp_path / f"station{len(made)}", url, **config)))
        return made[-1]

    with ExitStack() as stack:
        yield make
