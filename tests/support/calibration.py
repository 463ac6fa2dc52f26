"""A mill whose station has scanned a harvest that its model is not checked on."""

import re
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import numpy as np
import pandas as pd

import nirmill
from nirmill_agent.protocol.signing import create_key
from nirmill_drivers.simulator import MaterialName, simulate_table
from tests.support.hub import Hub
from tests.support.mosquitto import Mosquitto
from tests.support.pages import text_of
from tests.support.station import Station
from tests.support.tools import wait_until

HOME = "/calibrations/north-mill/intake-1~grain~protein"
QUICK = {"method": "pls", "preprocess": "snv,d1:11"}


def simulated_wheat(seed, samples, year, lab_offset=0.0):
    """One scan of each sample. The ids have leading zeros."""
    scans = simulate_table(MaterialName.WHEAT, seed, samples)
    table = pd.DataFrame(scans.values, columns=[f"{nm:g}" for nm in scans.axis])
    table.insert(0, "protein", np.array(scans.columns["protein"], float) + lab_offset)
    table = table.assign(sample=scans.samples).drop_duplicates("sample").drop(columns="sample")
    facts = {"sample": [f"0{seed}{row:03}" for row in range(len(table))], "year": year}
    return pd.DataFrame(facts | {"simulated": "true"}).join(table.reset_index(drop=True))


@contextmanager
def mill(folder, old, new, *hub_options):
    """The model has learnt the table ``old``; the hub has the scans of ``new``, and a key."""
    with ExitStack() as stack:
        (folder / "broker").mkdir()
        broker = stack.enter_context(Mosquitto(folder / "broker"))
        public = create_key(key := folder / "rollout.key")
        hub = stack.enter_context(Hub(folder / "hub", broker.url, "--key", key, *hub_options))
        hub.launch()
        station = stack.enter_context(Station(folder / "station", broker.url))
        model = nirmill.train(old, targets=["protein"], unit="%", folds=3, **QUICK)
        (station.folder / "protein.onnx").write_bytes(model.content)
        new.drop(columns="protein").to_csv(station.folder / "scans.csv", index=False)
        products = {"grain": {"models": ["protein.onnx"]}}
        station.configure(products=products, rollout={"public_keys": [str(public)]}).start()
        results = [station.scan() for _ in range(len(new))]
        hub.wait_for_log("collecting from").serving().wait_for(len(new))
        # The pages learn from the station's health which harvest is coming in.
        reported = f'"harvest":"{results[-1]["harvest"]}"'
        wait_until(lambda: reported in str(hub.query("SELECT health FROM stations")), "its health")
        lab = dict(zip(new["sample"], new["protein"], strict=True))
        yield SimpleNamespace(
            broker=broker, hub=hub, station=station, model=model, results=results, lab=lab, key=key
        )


def start(visitor, path, files=None, **fields):
    """Send a form that starts a job, and return the job's address."""
    response = visitor.post(path, data=fields, files=files, follow_redirects=True)
    assert re.search(r"/jobs/\d+$", response.url.path), text_of(response)
    return response.url.path


def outcome(visitor, job):
    """Wait for a job to end, and return its page's text."""

    def ended():
        page = visitor.get(job).raise_for_status()
        return "<progress" not in page.text and text_of(page)

    return wait_until(ended, "the job to end", 200)


def run(visitor, path, files=None, **fields):
    return outcome(visitor, start(visitor, path, files, **fields))
