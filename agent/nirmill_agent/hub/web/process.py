"""Keeps the pages running in a process of their own, where they cannot hold up collecting."""

import logging
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from nirmill_agent.hub.store import accounts
from nirmill_agent.hub.store.database import Location, Store
from nirmill_agent.hub.web.access import Access
from nirmill_agent.mqtt import BrokerSettings

log = logging.getLogger(__name__)

_RESTART_S = 1.0


@dataclass(frozen=True)
class Setup:
    """All that the pages need. It holds passwords, so it travels by pipe and not as arguments."""

    location: Location
    broker: BrokerSettings
    access: Access
    stale_after_s: float
    #: The private key that signs what the pages push.
    key: Path | None = None
    #: Under `nirmill start`, the configuration of the mill's station, which the set-up page writes.
    station_file: Path | None = None
    #: The folder of the mill's own catalogues.
    languages: Path | None = None

    @classmethod
    def decode(cls, line: bytes) -> "Setup":
        return msgspec.json.decode(line, type=cls, dec_hook=lambda shape, text: shape(text))


@contextmanager
def serving(setup: Setup) -> Iterator[None]:
    """Serve the dashboard while the block runs, starting it again whenever it ends."""
    with Store(setup.location) as store, store.reading() as view:
        setup.access.require_a_way_in(has_accounts=bool(accounts.every(view.connection)))
    with setup.access.listen() as trial:
        setup = replace(setup, access=replace(setup.access, port=trial.getsockname()[1]))
    done = threading.Event()
    keeper = threading.Thread(target=_keep_running, args=(setup, done), name="dashboard")
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()


def _keep_running(setup: Setup, done: threading.Event) -> None:
    command = [sys.executable, "-P", "-m", __package__]
    while not done.is_set():
        # The pages end when this pipe closes, which it also does if the hub is killed.
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as pages:
            assert pages.stdin
            with suppress(OSError):
                pages.stdin.write(msgspec.json.encode(setup, enc_hook=str) + b"\n")
            while pages.poll() is None and not done.wait(_RESTART_S):
                pass
        if not done.wait(_RESTART_S):
            log.warning("the dashboard ended (status %s); starting it again", pages.returncode)
