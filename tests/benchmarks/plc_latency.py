"""From a finished scan to a PLC's register, alone and beside stuck and flooding clients."""

import struct
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from tests.support.intake import WHEAT
from tests.support.plc import Connection, request
from tests.support.station import Station, use_pls_model
from tests.support.tools import free_port, is_listening, wait_until

SCANS = 1000
TARGET_MS = 10


def delays_ms(plc):
    """Each scan's id is the moment at which it was finished. The delay includes the polling."""
    seen = {}
    while len(seen) <= SCANS:
        text = struct.pack(">16H", *plc.registers(10, 16)).rstrip(b"\0")
        if text and text not in seen:
            seen[text] = 1e3 * (time.monotonic() - float(text))
    return list(seen.values())[1:]


def add_bad_clients(stack, port):
    for index in range(12):
        client = stack.enter_context(Connection(port))
        client.setblocking(False)
        client.send(request(0, 100) * 100_000 if index < 4 else request(0, 1)[: index % 6])


def main():
    port = free_port()
    config = {
        "scan": {"every_s": 0.02},
        "products": {"wheat": WHEAT | {"lot": {"scans": 1}}},
        "modbus": {"port": port, "values": ["protein", "gluten"]},
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        station = stack.enter_context(Station(folder, **config))
        use_pls_model(station)
        station.plug_in("StampingReplay", path="scans.csv", repeat=True).start()
        wait_until(lambda: is_listening(port))
        plc = stack.enter_context(Connection(port))
        for company in ("alone", "beside 12 stuck or flooding clients"):
            median, p99, worst = np.percentile(delays_ms(plc), [50, 99, 100])
            print(
                f"scan to graded lot in the register, {company}: median {median:.1f} ms, "
                f"99th percentile {p99:.1f} ms (target {TARGET_MS}), worst {worst:.1f} ms"
            )
            add_bad_clients(stack, port)


if __name__ == "__main__":
    main()
