"""A mill of simulated stations, whose results are shown as they arrive at a subscriber."""

import math
import queue
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nirmill.mill.broker import embedded_broker
from nirmill.mill.demo_lines import LAB_FILE, LINES, PADDY_LAB_FILE, SITE
from nirmill.mill.folder import KEY
from nirmill.mill.running import Mill, Stopped
from nirmill.mill.supervisor import Supervisor
from nirmill_agent.hub.web.access import Access
from nirmill_agent.hub.web.display import text, wording
from nirmill_agent.mqtt import BrokerSettings, Event, Link, Message, Subscription
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.signatures.signing import create_key
from nirmill_agent.protocol.wire import Topic, decode, parse_time
from nirmill_drivers.audience import note

_VALUES_PER_LINE = 3
_OUTAGE_S = 45.0
_RECENT_S = 60.0
_POLL_S = 0.05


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
