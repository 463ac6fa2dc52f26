"""The demo's ``nirmill`` processes, none of which outlives it."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from nirmill_drivers.audience import note
from nirmill_drivers.errors import NirmillError

_POLL_S = 0.05
_STOP_S = 10.0
_LOG_LINES = 5
OUTAGE_S = 45.0


class Stopped(Exception):
    """The user has asked the demo to end."""


class DemoProcesses:
    def __init__(self, folder: Path, stop: threading.Event) -> None:
        self._folder = folder
        self._stop = stop
        self._logs: dict[subprocess.Popen[bytes], tuple[str, Path]] = {}
        self._services: dict[subprocess.Popen[bytes], tuple[str, list[str]]] = {}
        #: When each stopped service is to start again, with its name and arguments.
        self._outages: list[tuple[float, str, list[str]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._logs:
            process.terminate()
        for process in self._logs:
            try:
                process.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def serve(self, name: str, arguments: list[str]) -> None:
        """Start a command that runs until the demo ends. If it is stopped, it comes back later."""
        self._services[self._start(arguments)] = name, arguments

    @property
    def process_ids(self) -> dict[str, int]:
        return {name: process.pid for process, (name, _) in self._services.items()}

    def complete(self, commands: list[list[str]]) -> None:
        """Run commands side by side, and wait until all have succeeded."""
        processes = list(map(self._start, commands))
        self.wait_until(lambda: all(process.poll() == 0 for process in processes))

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            ended = [process for process in self._logs if process.poll() is not None]
            # Ctrl-C ends the others too, and that is no failure of theirs.
            if self._stop.wait(_POLL_S):
                raise Stopped
            for process in ended:
                self._note_end(process)
            while self._outages and self._outages[0][0] < time.monotonic():
                self.serve(*self._outages.pop(0)[1:])

    def _note_end(self, process: subprocess.Popen[bytes]) -> None:
        command, log = self._logs.pop(process)
        if process in self._services and process.returncode <= 0:
            name, arguments = self._services.pop(process)
            self._outages.append((time.monotonic() + OUTAGE_S, name, arguments))
            note(f"{name} has stopped. It starts again in {OUTAGE_S:.0f} s.")
        elif process.returncode:
            last_words = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            raise NirmillError("\n".join([f"the demo's 'nirmill {command}' ended", *last_words]))

    def _start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        log = self._folder / f"{time.monotonic_ns()}.log"
        # Settings of a real installation have no place in the demo.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NIRMILL_")}
        # Side by side on small tables, the trainings only lose by each starting workers.
        environment["LOKY_MAX_CPU_COUNT"] = "1"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "nirmill", *arguments],
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._logs[process] = (" ".join(arguments), log)
        return process
