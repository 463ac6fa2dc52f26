"""The demo's ``nirmill`` processes, none of which outlives it."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from nirmill_drivers.errors import NirmillError

_POLL_S = 0.05
_STOP_S = 10.0
_LOG_LINES = 5


class Stopped(Exception):
    """The user has asked the demo to end."""


class Crew:
    def __init__(self, folder: Path, stop: threading.Event) -> None:
        self._folder = folder
        self._stop = stop
        self._logs: dict[subprocess.Popen[bytes], tuple[str, Path]] = {}
        self._services: list[subprocess.Popen[bytes]] = []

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

    def serve(self, arguments: list[str]) -> None:
        """Start a command that is to run until the demo ends."""
        self._services.append(self._start(arguments))

    def complete(self, commands: list[list[str]]) -> None:
        """Run commands side by side, and wait until all have succeeded."""
        processes = list(map(self._start, commands))
        self.wait_until(lambda: all(process.poll() == 0 for process in processes))

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            ended = [p for p in self._logs if p.poll() or (p in self._services and p.poll() == 0)]
            # Ctrl-C ends the others too, and that is no failure of theirs.
            if self._stop.wait(_POLL_S):
                raise Stopped
            for process in ended:
                name, log = self._logs[process]
                last_words = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise NirmillError("\n".join([f"the demo's 'nirmill {name}' ended", *last_words]))

    def _start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        log = self._folder / f"{len(self._logs)}.log"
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
