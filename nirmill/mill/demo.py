"""A mill of simulated stations, whose results are shown as they arrive at a subscriber."""

import math
import queue
import threading
import time
from contextlib import ExitStack, suppress
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from nirmill.mill.broker import embedded_broker
from nirmill.mill.folder import KEY
from nirmill.mill.running import Mill, Stopped
from nirmill.mill.supervisor import Supervisor
from nirmill_agent.hub.web.access import Access
from nirmill_agent.hub.web.display import text, wording
from nirmill_agent.mqtt import BrokerSettings, Event, Link, Message, Subscription
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.signing import create_key
from nirmill_agent.protocol.wire import Topic, decode, parse_time
from nirmill_drivers.audience import note

SITE = "demo-mill"
LAB_FILE = "simulated-lab.csv"
PADDY_LAB_FILE = "simulated-paddy-lab.csv"
# The models are checked on this year's harvest, and the wheat is of the next.
_NEXT_HARVEST = f"{date.today().year}/{date.today().year + 1}"
# One recipe and few folds: a real calibration deserves the full search, which takes longer.
_QUICK = f"--method pls --preprocess snv,d1:15 --folds 3 --harvest {date.today().year}"

_CONFIG = """\
site = "{site}"
station = "{line.station}"
data_dir = "{line.station}"
remote_commands = true

[products.{line.product}]
models = ["{line.material}.onnx"]
{line.rules}

[instrument]
driver = "simulated"
material = "{line.material}"
seed = {line.seed}
fakes = 0.08
bad_scans = 0.03
probes = {line.probes}
lab_file = "{line.lab_file}"
suppliers = 4
past_samples = 96

[scan]
trigger = "interval"
every_s = {line.every_s}

[rollout]
public_keys = ["rollout.pub"]

[mqtt]
url = "{url}"
"""
_WHEAT = """\
limits = { moisture = { max = 15 } }
lot = { scans = 3 }
derived.protein_12 = { from = "protein", moisture = "moisture", basis = 12 }
grades = [
    { name = "A", bin = 1, limits = { protein_12 = { min = 13 } } },
    { name = "B", bin = 2, limits = { protein_12 = { min = 11.5 } } },
    { name = "Feed", bin = 3 },
]"""
_PADDY = """\
limits = { moisture = { max = 17 } }
lot = { scans = 2 }
entered = { head_rice = { unit = "%", range = [20, 75] } }
derived.dry_tonnes = { from = "tonnes", moisture = "moisture", shrink_to = 14 }
derived.premium = { from = "head_rice", steps = [[0, -10], [50, 0], [55, 6]], unit = "EUR/t" }
grades = [{ name = "A", bin = 4, limits = { head_rice = { min = 55 } } }, { name = "B", bin = 5 }]
"""
_VALUES_PER_LINE = 3
_OUTAGE_S = 45.0
_RECENT_S = 60.0
_POLL_S = 0.05


class Line(NamedTuple):
    station: str
    material: str
    product: str
    training: str
    rules: str
    seed: int
    every_s: float
    probes: int = 1
    lab_file: str = LAB_FILE

    def model_commands(self) -> list[list[str]]:
        """The arguments of the ``nirmill`` commands that make the model."""
        command, *options = self.training.split()
        table = f"{self.material}.csv"
        return [
            ["simulate", self.material, "--samples", "120", "-o", table],
            [command, table, *options, "-o", f"{self.material}.onnx"],
        ]

    def write_config(self, folder: Path, broker_url: str) -> Path:
        file = folder / f"{self.station}.toml"
        text = _CONFIG.format(site=SITE, line=self, url=broker_url)
        file.write_text(text, encoding="utf-8")
        return file


LINES = (
    Line(
        station="wheat-intake",
        material="wheat",
        product="wheat",
        training=f"train --target protein --target moisture --unit % {_QUICK}",
        rules=f'harvest = "{_NEXT_HARVEST}"\n{_WHEAT}',
        seed=5,
        every_s=3.0,
        probes=3,
    ),
    Line(
        station="paddy-intake",
        material="paddy",
        product="paddy",
        training=f"train --target moisture --unit % {_QUICK}",
        rules=_PADDY,
        seed=6,
        every_s=20.0,
        probes=2,
        lab_file=PADDY_LAB_FILE,
    ),
    Line(
        station="rice-flour",
        material="rice",
        product="rice-flour",
        training=f"train --pasting {_QUICK}",
        rules="limits = { peak = { min = 1200 }, final = { max = 4800 } }",
        seed=4,
        every_s=3.0,
    ),
    Line(
        station="black-rice",
        material="black-rice",
        product="black-rice",
        training="train-authenticity --genuine brand=A --name brand-A --preprocess snv",
        rules="",
        seed=2,
        every_s=3.5,
    ),
    Line(
        station="durum-intake",
        material="durum",
        product="durum",
        training=f"train --target durum --unit durum=% {_QUICK}",
        rules="limits = { durum = { min = 92 } }",
        seed=3,
        every_s=4.0,
    ),
)


def run_demo(
    access: Access, seconds: float | None, opens_browser: bool, stop: threading.Event
) -> None:
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    results = Subscription(str(Topic(SITE, "+", "result")))
    with suppress(Stopped), ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="nirmill-demo-")))
        url = stack.enter_context(embedded_broker())
        link = stack.enter_context(Link(BrokerSettings(url), "nirmill-demo", events.put, [results]))
        log = stack.enter_context((folder / "log").open("ab"))
        mill = Mill(stack.enter_context(Supervisor(folder, _OUTAGE_S, log)), access, stop)
        link.wait_connected()
        _set_up(mill, folder, url)
        note(f"broker:    {url} (topics under nirmill/#)")
        mill.await_pages(opens_browser)
        note(
            "The wheat is of a new harvest. Open Calibrations, upload the simulated lab values in "
            f"{folder / LAB_FILE}, then adjust, approve and push."
        )
        note(
            "Loads of paddy wait to be settled. Open Waiting, and type in a missing head rice; "
            f"or first upload {folder / PADDY_LAB_FILE} as the paddy's lab values."
        )
        parts = mill.supervisor.parts.items()
        running = ", ".join(f"{name} {part.process.pid}" for name, part in parts if part.process)
        note(f"To see an outage, kill one of these processes: {running}")
        note("Results as they reach a subscriber; Ctrl-C stops the demo.")
        end = time.monotonic() + (math.inf if seconds is None else seconds)

        def print_arrivals() -> bool:
            while not events.empty():
                if isinstance(event := events.get(), Message):
                    result = decode(event.payload, Result)
                    if time.time() - parse_time(result["time"]).timestamp() < _RECENT_S:
                        print(_line(result), flush=True)
            return time.monotonic() > end

        mill.run_until(print_arrivals, _POLL_S)


def _set_up(mill: Mill, folder: Path, url: str) -> None:
    supervisor = mill.supervisor
    # Settings of a real installation have no place in the demo.
    given = supervisor.environment.items()
    supervisor.environment = {name: it for name, it in given if not name.startswith("NIRMILL_")}
    create_key(folder / KEY)
    mill.start_hub(["--mqtt", url])
    note("All data are simulated: they show how nirmill works, not how accurate it is.")
    note("Training models for wheat, paddy, rice pasting, black rice and durum...")
    for commands in zip(*(line.model_commands() for line in LINES), strict=True):
        for line, command in zip(LINES, commands, strict=True):
            supervisor.start(line.station, command, is_service=False)
        mill.run_until(lambda: list(supervisor.parts) == ["hub"], _POLL_S)
    for line in LINES:
        supervisor.start(line.station, ["run", str(line.write_config(folder, url))])


def _line(result: Result) -> str:
    readings = wording.readings(result)[:_VALUES_PER_LINE]
    values = ", ".join(
        f"{r.name} {r.value} {r.unit}".strip() for r in readings if r.unit or r.interval
    )
    sample, word = result["sample"] or "", wording.look_of(result).word
    when = text.local_time(result["time"], "clock with seconds")
    return f"{when}  simulated  {result['station']:<13}{sample:<12}{word:<14}{values}".rstrip()
