"""A hub in a real process, and messages as a station would send them."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from nirmill_agent.hub.store.database import Location, Store
from nirmill_agent.protocol.wire import timestamp
from tests.support.cli import NIRMILL, export_rows
from tests.support.daemon import Daemon
from tests.support.tools import free_port, wait_until

TOPIC = "nirmill/v1/north-mill/intake-1"
ORIGIN = {"site": "north-mill", "station": "intake-1"}


class Hub(Daemon):
    def __init__(self, folder, broker_url, *options, environment=None):
        self.data = folder
        self.log = folder.with_suffix(".log")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.arguments = ["hub", "--mqtt", broker_url, "--data-dir", folder, "--port", self.port]
        self.arguments += options
        self.source = (
            options[options.index("--database") + 1] if "--database" in options else folder
        )
        self.program = NIRMILL
        self._environment = os.environ | (environment or {})

    def launch(self):
        with self.log.open("w") as log:
            command = [*self.program, *map(str, self.arguments)]
            self.process = subprocess.Popen(command, stderr=log, env=self._environment)
        return self

    def start(self):
        """Return once it collects. Its pages may take a moment longer: see `serving`."""
        return self.launch().wait_for_log("collecting from")

    def serving(self):
        return self.wait_for_log("dashboard at")

    def wait_for_log(self, text):
        def is_logged():
            assert self.process.poll() is None, self.log.read_text()
            return text in self.log.read_text()

        wait_until(is_logged, f"the hub to say '{text}'")
        return self

    def query(self, sql):
        with Store(Location.of(self.source), "read") as store, store.reading() as view:
            return [tuple(row) for row in view.connection.exec_driver_sql(sql)]

    def count(self, table="results"):
        return self.query(f"SELECT count(*) FROM {table}")[0][0]

    def wait_for(self, count, timeout_s=60):
        """Wait for this many results and as many spectra."""
        wait_until(
            lambda: min(self.count(), self.count("spectra")) >= count, f"{count} results", timeout_s
        )

    def export(self, *options):
        # A password in the URL would make the command restart the process.
        return export_rows(Location.of(self.source).url or self.source, *options)


@pytest.fixture
def new_hub(tmp_path):
    """Makes hubs, and kills them at the end."""
    with ExitStack() as stack:
        yield lambda url, *options, name="hub", **more: stack.enter_context(
            Hub(tmp_path / name, url, *options, **more)
        )


@pytest.fixture
def database_options(location):
    """Runs a test once with each database."""
    return ("--database", location.url) if location.url else ()


def measurement(value=12.2, outcome="pass", status="ok", **changes):
    ends = (None, None) if value is None else (value - 0.25, value + 0.25)
    part = {"value": value, "low": ends[0], "high": ends[1], "unit": "%", "status": status}
    limit = {"limit": {"min": 11.5, "outcome": outcome}} if outcome else {}
    return part | limit | {"model": "9b1d22c4"} | changes


def _place(seq):
    time = f"2027-01-02T09:{seq // 60 % 60:02}:{seq % 60:02}.000Z"
    return ORIGIN | {"journal": "5f0c9a1e", "seq": seq, "time": time, "replayed": False}


def result(seq=1, **changes):
    return _place(seq) | {
        "clock_synced": True,
        "simulated": False,
        "instrument": {"driver": "nirscan", "serial": "5510004"},
        "reference": None,
        "product": "wheat",
        "sample": f"{seq:05}",
        "status": "ok",
        "reasons": [],
        "values": {"protein": measurement()},
        "authenticity": {},
        **changes,
    }


def spectrum(seq=1, **changes):
    scan = {"wavelengths_nm": [1000.0, 1100.0, 1200.0], "absorbance": [0.4, 0.5, 0.45]}
    return _place(seq) | scan | changes


def health(seq=0, oldest_seq=1, events=0, **changes):
    journal = changes.get("journal", "5f0c9a1e")
    instrument = {"driver": "nirscan", "serial": "5510004", "connected": True}
    return ORIGIN | {
        "time": timestamp(),
        "clock": "boot-1",
        "clock_synced": True,
        "simulated": False,
        "journal": journal,
        "seq": seq,
        "journals": [{"journal": journal, "oldest_seq": oldest_seq, "seq": seq, "events": events}],
        "backlog": 0,
        "receipts": {},
        "disk": {"used_bytes": 10**6, "budget_bytes": 10**9, "free_bytes": 10**10},
        "scanning": True,
        "trigger": "command",
        "remote_commands": False,
        "products": {"wheat": {"models": [], "limits": {}}},
        "product": "wheat",
        "sample": None,
        "instrument": instrument | dict.fromkeys(("temperature_c", "lamp_level", "lamp_since")),
        "references": {},
        "check_cell": None,
        "push_counter": 0,
        "alarms": [],
        **changes,
    }
