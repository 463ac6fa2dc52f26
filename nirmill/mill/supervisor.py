"""Keeps a mill's processes running, and leaves none behind, also when it is killed itself."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Self

from nirmill_drivers.audience import note
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_STOP_S = 10.0
_LONGEST_REST_S = 30.0
#: As under systemd, a part is restarted once it has not reported for this long.
_WATCHDOG_S = 120.0
# Each worker of a training takes 200 MiB, and each thread's own heap some more. A Pi has 2 GB.
_LESS_MEMORY = {"LOKY_MAX_CPU_COUNT": "1", "MALLOC_ARENA_MAX": "2"}


@dataclass
class Part:
    """A ``nirmill`` command. ``fault`` gets the error with which it ends."""

    arguments: list[str]
    fault: Path
    is_service: bool
    process: "subprocess.Popen[bytes] | None" = None
    is_ready: bool = False
    failures: int = 0
    due: float = 0.0
    heard: float = 0.0
    channel: socket.socket = field(
        default_factory=lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    )


class Supervisor:
    """``rest_s`` passes before a part comes back. The parts write to ``log``, or the terminal."""

    def __init__(self, folder: Path, rest_s: float, log: IO[bytes] | None = None) -> None:
        self._folder, self._rest_s, self._log = folder, rest_s, log
        self.parts: dict[str, Part] = {}
        self.environment = _LESS_MEMORY | dict(os.environ)
        # A socket's path may have only about 100 bytes, which TMPDIR alone may take.
        self._sockets = TemporaryDirectory(prefix="nirmill-", dir="/tmp")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # The hub goes last, and so hears that the stations have gone.
        self.stop(*self.parts.keys() - {"hub"})
        self.stop(*self.parts)
        self._sockets.cleanup()

    def start(self, name: str, arguments: Sequence[str], is_service: bool = True) -> None:
        """Keep a service running, or run another command once, in place of any of this name."""
        self.stop(*self.parts.keys() & {name})
        part = self.parts[name] = Part(list(arguments), self._folder / f"{name}.fault", is_service)
        part.fault.unlink(missing_ok=True)
        part.channel.bind(str(Path(self._sockets.name, str(time.monotonic_ns()))))
        part.channel.setblocking(False)
        self._launch(part)

    def stop(self, *names: str) -> None:
        parts = [self.parts.pop(name) for name in names]
        for part in parts:
            if part.process:
                part.process.terminate()
        for part in parts:
            _end(part)
            part.channel.close()

    def restart_failed(self) -> None:
        """Bring back each part that has ended, or hangs."""
        now = time.monotonic()
        for name, part in list(self.parts.items()):
            _read_notifications(part)
            if part.process is None:
                if now >= part.due:
                    self._launch(part)
            elif not part.is_service and part.process.poll() is not None:
                if part.process.returncode:
                    why = part.fault.read_text("utf-8") if part.fault.exists() else "it has ended"
                    raise NirmillError(Problem.at(f"nirmill {part.arguments[0]}", why))
                self.stop(name)
            elif part.process.poll() is not None or (
                part.is_ready and now - part.heard > _WATCHDOG_S
            ):
                _end(part)
                rest_s = max(self._rest_s, min(self._rest_s * 2**part.failures, _LONGEST_REST_S))
                part.due, part.failures = now + rest_s, min(part.failures + 1, 10)
                note(f"{name} has stopped. It starts again in {rest_s:.0f} s.")

    def _launch(self, part: Part) -> None:
        part.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nirmill.cli.supervised", part.fault, *part.arguments],
            cwd=self._folder,
            env=self.environment | {"NOTIFY_SOCKET": part.channel.getsockname()},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )


def _read_notifications(part: Part) -> None:
    with suppress(BlockingIOError):
        while said := part.channel.recv(256):
            part.heard = time.monotonic()
            if b"READY=1" in said:
                part.is_ready, part.failures = True, 0
                part.fault.unlink(missing_ok=True)


def _end(part: Part) -> None:
    if process := part.process:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_S)
        # Its group holds what it has started, such as the hub's pages.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    part.process, part.is_ready = None, False
