"""``nirmill start`` in a real process."""

import os
import signal
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.cli import NIRMILL
from tests.support.daemon import Daemon
from tests.support.pages import Visitor
from tests.support.tools import free_port, wait_until

TOUCH = {"viewport": {"width": 800, "height": 480}, "has_touch": True}


class Mill(Daemon):
    def __init__(self, parent):
        self.folder, self.log, self.port = parent / "mill", parent / "mill.log", free_port()
        self.url, self.file = f"http://127.0.0.1:{self.port}", self.folder / "station.toml"
        self.command = [*NIRMILL, "start", self.folder, "--port", str(self.port), "--no-browser"]

    def start(self):
        with self.log.open("a") as log:
            self.process = psutil.Popen(self.command, stderr=log, stdin=subprocess.DEVNULL)
        wait_until(self.answers, "the first page")
        return self

    def answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(self.url, trust_env=False, follow_redirects=True).is_success

    def set_up(self, **fields):
        """Fill in the first page, by default for the simulator; wait for the station."""
        usual = {"mill": "North Mill", "source": "simulated", "material": "wheat"}
        with Visitor(self) as visitor:
            page = visitor.submit("/set-up", **usual | {"product": "wheat", "probes": 1} | fields)
            assert "Not done" not in page, page
            wait_until(lambda: "Connected" in visitor.read("/set-up/instrument"), "the station")
        return self

    def part(self, word):
        """Return its process whose command has this word, if there is one."""
        for process in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if word in process.cmdline():
                    return process
        return None

    def __exit__(self, *_):
        if self.process and self.process.poll() is None:
            crew = self.process.children(recursive=True)
            self.kill()
            for process in crew:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)


@pytest.fixture
def new_mill(tmp_path):
    with Mill(tmp_path) as mill:
        yield mill
