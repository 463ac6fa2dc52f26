"""Outside programs that tests need, and waiting on what other processes do."""

import os
import shutil
import socket
import time
from contextlib import suppress
from itertools import count

import pytest

# Each worker has its own ports, below those that Linux picks from (32768 and up).
_PORTS_PER_WORKER = 1000
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 11_000 + _WORKER % 20 * _PORTS_PER_WORKER
_PORT_NUMBERS = count(os.getpid())


def need_tool(name):
    """The program's path. If it is absent, skip; or fail, where every tool is promised."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if path is None:
        if os.environ.get("NIRMILL_REQUIRE_TOOLS") == "1":
            pytest.fail(f"{name} is not installed")
        pytest.skip(f"needs {name} on PATH")
    return path


def free_port():
    """Return a port that neither another worker nor the system will hand out meanwhile."""
    while True:
        port = _FIRST_PORT + next(_PORT_NUMBERS) % _PORTS_PER_WORKER
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what="the condition", timeout_s=60):
    """Poll until the condition gives something true, and return that."""
    began = time.monotonic()
    while not (value := condition()):
        waited_s = time.monotonic() - began
        assert waited_s < timeout_s, f"waited {timeout_s} s for {what}"
        # Polling must leave the processor to whatever is being waited for.
        time.sleep(min(0.02 + waited_s / 20, 0.25))
    return value


class Clock:
    """Moves this process's `time.time` ahead."""

    def __init__(self, monkeypatch):
        self.ahead_s = 0
        monkeypatch.setattr(time, "time", lambda real=time.time: real() + self.ahead_s)
