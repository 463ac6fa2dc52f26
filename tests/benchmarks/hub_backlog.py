"""How fast real stations' backlogs reach a real hub, and whether memory stays flat.

Arguments: the number of results, and "sqlite" or "postgresql" (default: both).
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

from nirmill_agent.mqtt import Message
from tests.support.hub import Hub
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.postgresql import hub_options
from tests.support.station import Station, add_results, open_journal
from tests.support.tools import wait_until

POINTS = 228


def receipted(subscriber):
    newest = subscriber.events[-1]
    return json.loads(newest.payload)["seq"] if isinstance(newest, Message) else 0


def measure(database, results):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(folder))
        station = stack.enter_context(Station(folder / "station", broker.url))
        with open_journal(station.data) as journal:
            add_results(
                journal, results, protein=12.345, axis_nm=np.linspace(901.3, 1700.7, POINTS)
            )
        options = stack.enter_context(hub_options(database))
        hub = stack.enter_context(Hub(folder / "hub", broker.url, "--no-pages", *options)).start()
        receipts = stack.enter_context(Subscriber(broker.url, "nirmill/v1/+/+/receipt/hub"))
        station.start()
        processes = [psutil.Process(part.process.pid) for part in (station, hub, broker)]
        began, memory = time.monotonic(), []
        cpu_before = [sum(process.cpu_times()[:2]) for process in processes]
        for seq in (results // 10, results):
            wait_until(lambda seq=seq: receipted(receipts) >= seq, "the hub's receipt", 900)
            memory.append([process.memory_info().rss / 2**20 for process in processes])
        rate = results / (time.monotonic() - began)
        cpu = [
            sum(p.cpu_times()[:2]) - before for p, before in zip(processes, cpu_before, strict=True)
        ]
        assert hub.count() == hub.count("spectra") == results
    print(f"{database}: {results:,} results with spectra of {POINTS} points, stored and receipted")
    print(f"  rate: {rate:,.0f} a second (target 3,000)")
    for name, seconds, early, late in zip(("station", "hub", "broker"), cpu, *memory, strict=True):
        print(
            f"  {name}: {1e6 * seconds / results:.0f} µs of CPU a result; "
            f"{early:.0f} MiB after a tenth, {late:.0f} MiB at the end (target: flat)"
        )


def main(results="100000", *databases):
    for database in databases or ("sqlite", "postgresql"):
        measure(database, int(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
