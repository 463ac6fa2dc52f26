"""Sets the mill up, and shows its results as they arrive at a subscriber."""

import math
import os
import queue
import socket
import sys
import threading
import time
import webbrowser
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from nirmill.demo.broker import embedded_broker, free_port
from nirmill.demo.mill import KEY, LAB_FILE, LINES, SITE
from nirmill.demo.processes import DemoProcesses, Stopped
from nirmill_agent.hub.web.display import text, wording
from nirmill_agent.mqtt import BrokerSettings, Event, Link, Message, Subscription
from nirmill_agent.protocol.results import Result
from nirmill_agent.protocol.signatures.signing import create_key
from nirmill_agent.protocol.wire import Topic, decode
from nirmill_drivers.audience import note

_VALUES_PER_LINE = 3


@dataclass(frozen=True)
class Show:
    port: int | None
    seconds: float | None
    opens_browser: bool

    def run(self, stop: threading.Event) -> None:
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        results = Subscription(str(Topic(SITE, "+", "result")))
        with (
            suppress(Stopped),
            TemporaryDirectory(prefix="nirmill-demo-") as folder,
            embedded_broker() as url,
            Link(BrokerSettings(url), "nirmill-demo", events.put, [results]) as link,
            DemoProcesses(Path(folder), stop) as processes,
        ):
            link.wait_connected()
            address = self._set_up(processes, Path(folder), url)
            note(f"broker:    {url} (topics under nirmill/#)")
            note(f"dashboard: {address}")
            note(
                "The wheat is of a new harvest. After three minutes, open Calibrations, upload the "
                f"simulated lab values in {Path(folder, LAB_FILE)}, then adjust, approve and push."
            )
            running = ", ".join(f"{name} {pid}" for name, pid in processes.process_ids.items())
            note(f"To see an outage, kill one of these processes: {running}")
            note("Results as they reach a subscriber; Ctrl-C stops the demo.")
            if self.opens_browser and _has_screen():
                threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
            end = time.monotonic() + (math.inf if self.seconds is None else self.seconds)

            def print_arrivals() -> bool:
                while not events.empty():
                    if isinstance(event := events.get(), Message):
                        print(_line(decode(event.payload, Result)), flush=True)
                return time.monotonic() > end

            processes.wait_until(print_arrivals)

    def _set_up(self, processes: DemoProcesses, folder: Path, url: str) -> str:
        port = self.port or free_port()
        create_key(folder / KEY)
        options = ["--mqtt", url, "--data-dir", "hub", "--port", str(port), "--key", KEY]
        processes.serve("hub", ["hub", *options])
        note("All data are simulated: they show how nirmill works, not how accurate it is.")
        note("Training models for wheat, rice pasting, black rice and durum...")
        for commands in zip(*(line.model_commands() for line in LINES), strict=True):
            processes.complete(list(commands))
        for line in LINES:
            processes.serve(line.station, ["run", str(line.write_config(folder, url))])
        processes.wait_until(lambda: _is_listening(port))
        return f"http://127.0.0.1:{port}/"


def _line(result: Result) -> str:
    readings = wording.readings(result)[:_VALUES_PER_LINE]
    values = ", ".join(
        f"{r.name} {r.value} {r.unit}".strip() for r in readings if r.unit or r.interval
    )
    sample, word = result["sample"] or "", wording.look_of(result).word
    when = text.local_time(result["time"])[-8:]
    return f"{when}  simulated  {result['station']:<13}{sample:<12}{word:<14}{values}".rstrip()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
