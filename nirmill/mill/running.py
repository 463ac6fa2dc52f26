"""Runs a mill's folder: its broker, its hub, and a station for each of its files."""

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from nirmill.mill.broker import embedded_broker
from nirmill.mill.folder import KEY, MillFolder
from nirmill.mill.supervisor import Supervisor
from nirmill_agent import systemd
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.web.access import Access
from nirmill_agent.station.config.file import read_toml
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError, NirmillError

_POLL_S = 0.05
_IDLE_POLL_S = 0.25
_REST_S = 1.0
_ALERTS_FILE = "hub.toml"


class Stopped(Exception):
    """The user has asked the mill to end."""


@dataclass(frozen=True)
class Mill:
    supervisor: Supervisor
    access: Access
    stop: threading.Event

    def start_hub(self, options: Sequence[str]) -> None:
        """A hub that cannot start at all will not do so later, so its error ends the mill."""
        access = self.access
        with access.listen():
            pass
        flags = {"host": access.host, "port": access.port, "key": KEY, "data-dir": "hub"}
        flags |= {"tls-cert": access.tls_cert, "tls-key": access.tls_key}
        own = [f"--{name}={value}" for name, value in flags.items() if value]
        own += [f"--hostname={name}" for name in access.names]
        own += ["--behind-tls-proxy"] * access.behind_tls_proxy
        self.supervisor.start("hub", ["hub", *own, *options])

    def await_pages(self, opens_browser: bool) -> None:
        hub = self.supervisor.parts["hub"]

        def is_serving() -> bool:
            if hub.process is None and hub.fault.exists():
                raise NirmillError(hub.fault.read_text(encoding="utf-8"))
            return hub.is_ready and _is_listening(self.access)

        self.run_until(is_serving, _POLL_S)
        systemd.notify("READY=1")
        note(f"dashboard: {self.access.url}")
        if opens_browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=(self.access.url,), daemon=True).start()

    def run_until(self, condition: Callable[[], object], poll_s: float = _IDLE_POLL_S) -> None:
        while not condition():
            if self.stop.wait(poll_s):
                raise Stopped
            self.supervisor.restart_failed()
            systemd.still_working()


def run_mill(path: Path, access: Access, opens_browser: bool, stop: threading.Event) -> None:
    with suppress(Stopped), ExitStack() as stack:
        stack.enter_context(occupying(path, "mill"))
        folder = MillFolder(path)
        if port := folder.prepare_broker():
            url = stack.enter_context(embedded_broker(port, folder.accounts))
            note(f"broker:    {url} (passwords in {path / 'secrets'})")
        mill = Mill(stack.enter_context(Supervisor(path, _REST_S)), access, stop)
        alerts = ["--config", _ALERTS_FILE] * (path / _ALERTS_FILE).exists()
        mill.start_hub([*folder.hub_options(), *alerts, "--station-file", folder.file.name])
        station = _Station(mill.supervisor, folder.file)
        station.follow()
        mill.await_pages(opens_browser)
        mill.run_until(station.follow)


@dataclass
class _Station:
    """Starts once its file names an instrument, and again whenever the file has changed."""

    supervisor: Supervisor
    file: Path
    _running: object = None

    def follow(self) -> None:
        # A file that is half written or mistyped must not stop a station that runs.
        with suppress(InputError):
            if (table := read_toml(self.file)) != self._running and "instrument" in table:
                self._running = table
                self.supervisor.start("station", ["run", self.file.name])


def _is_listening(access: Access) -> bool:
    with suppress(OSError), socket.create_connection((access.host, access.port), _POLL_S):
        return True
    return False


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
    )
