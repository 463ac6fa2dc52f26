"""Gives each outlet a thread, so that one whose receiver is dead holds up nothing else."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from nirmill_agent.hub.alerts.config import Outlet
from nirmill_agent.hub.store import outlets
from nirmill_agent.hub.store.database import Store, StoreError
from nirmill_agent.hub.store.outlets import LEASE_S, Progress
from nirmill_drivers.errors import NirmillError

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 1.0
_LAST_RETRY_S = 30.0


class DeliveryError(NirmillError):
    """A receiver did not take a message. The text holds no part of its address."""


class Sender(ABC):
    """Serves one outlet. With several hub processes, the one that holds its lease does."""

    def __init__(self, outlet: Outlet, rest_s: float) -> None:
        self.label = outlet.label
        self._rest_s = rest_s

    @abstractmethod
    def send_test(self) -> None:
        """Send one message that says that it is a test, or raise `DeliveryError`."""

    @abstractmethod
    def advance(self, store: Store, progress: Progress) -> Iterator[Progress]:
        """Deliver what is due, and yield the progress to be saved after each delivery."""

    def note_no_store(self) -> None:  # noqa: B027
        """Called in place of `advance` for as long as the database is away."""

    def run(self, store: Store, owner: str, stop: threading.Event) -> None:
        lease, retry_s, last_fault = _Lease(store, self.label, owner), 0.0, None
        while not stop.wait(retry_s or self._rest_s):
            fault = self._attempt(store, lease, stop)
            if fault != last_fault:
                log.warning(
                    "%s: %s", self.label, f"{fault}; trying again" if fault else "works again"
                )
            if fault or last_fault:
                with suppress(StoreError):
                    lease.save(fault=fault)
            last_fault = fault
            retry_s = min(2 * retry_s or _FIRST_RETRY_S, _LAST_RETRY_S) if fault else 0
        with suppress(StoreError):
            lease.save(touched=0)

    def _attempt(self, store: Store, lease: "_Lease", stop: threading.Event) -> str | None:
        try:
            for progress in self.advance(store, held) if (held := lease.progress()) else ():
                if not lease.advance(progress) or stop.is_set():
                    break
        except DeliveryError as error:
            return str(error)
        except StoreError:
            lease.doubt()
            with suppress(DeliveryError):
                self.note_no_store()
            return "the database is away"
        except Exception:  # Whatever it was, a dead thread would be worse.
            log.exception("%s has met a fault", self.label)
            return "the hub has met a fault"
        return None


class _Lease:
    def __init__(self, store: Store, name: str, owner: str) -> None:
        self._store, self._key = store, (name, owner)
        self._progress: Progress | None = None
        self._renew_at = 0.0

    def progress(self) -> Progress | None:
        """Where the outlet stands, or None while another process has it."""
        if time.monotonic() >= self._renew_at:
            with self._store.writing() as connection:
                self._progress = outlets.claim(connection, *self._key)
            self._renew_at = time.monotonic() + LEASE_S / 9
        return self._progress

    def advance(self, progress: Progress) -> bool:
        self._progress = progress if self.save(**progress._asdict(), fault=None) else None
        return self._progress is not None

    def save(self, **columns: object) -> bool:
        with self._store.writing() as connection:
            return outlets.save(connection, *self._key, **columns)

    def doubt(self) -> None:
        self._renew_at = 0


@contextmanager
def sending(store: Store, senders: Sequence[Sender], owner: str) -> Iterator[None]:
    """Serve the outlets while the block runs. A restarted hub has the same ``owner``."""
    with store.writing() as connection:
        for sender in senders:
            outlets.register(connection, sender.label)
            outlets.save(connection, sender.label, owner, fault=None)
    stop = threading.Event()
    threads = [
        threading.Thread(
            target=sender.run, args=(store, owner, stop), name=sender.label, daemon=True
        )
        for sender in senders
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        # A delivery that hangs is not worth waiting for: it is repeated at the next start.
        deadline = time.monotonic() + 2
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
