"""The one delivery loop. Each outlet has a thread, so a dead receiver holds up nothing else.

News becomes letters in the outbox whether or not the receiver answers, and in the transaction that
moves the outlet on. Each recipient then gets its letters in order, and each until it is taken.
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar

from sqlalchemy import Connection

from nirmill_agent.hub.alerts.config import HubConfig, Outlet
from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import Store, StoreError, View
from nirmill_agent.hub.store.outbox import LEASE_S, STOPPED, Letter, Progress
from nirmill_agent.hub.store.records import search
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Row, Search
from nirmill_drivers.errors import NirmillError

log = logging.getLogger(__name__)

#: So many of a recipient's letters are read at once.
BATCH = 100
_LONGEST_RETRY_S = 30.0
_STORE_RETRY_S = 1.0
_RENEW_S = LEASE_S / 9


class DeliveryError(NirmillError):
    """A receiver did not take a message. The text holds no part of its address."""

    #: How long the receiver has asked to be left alone.
    wait_s = 0.0


class UnavailableError(DeliveryError):
    """The receiver would take no other message either."""


class RefusedError(DeliveryError):
    """The receiver will not take this message, but may well take others."""


class Sender(ABC):
    """What one kind of outlet has to say, and how it reaches its receiver."""

    #: After so many failures of unknown cause, a later letter is tried too. If the receiver takes
    #: that, the fault is in the first, which is put aside.
    patience: ClassVar[int]

    def __init__(self, outlet: Outlet, rest_s: float, recipients: Sequence[str] = ("",)) -> None:
        self.label, self.sites = outlet.label, outlet.sites
        self.rest_s, self.recipients = rest_s, recipients
        self._quiet_to = 0

    def news(
        self, view: View, searches: Mapping[str, tuple[Stream, Search]], after: int, most: int
    ) -> list[tuple[int, str, Row | None]]:
        """As `search.feed`, but records of which none matched are not searched again."""
        start, end = max(after, self._quiet_to), search.last_position(view)
        found = search.feed(view, searches, start, most) if end > start else []
        if not found:
            self._quiet_to = end
        return found

    @abstractmethod
    def compose(self, view: View, progress: Progress) -> tuple[Progress, list[Letter]]:
        """Return the new progress, and the letters that tell of what has happened since the old."""

    @abstractmethod
    def send(self, letter: Letter) -> None:
        """Deliver it, or raise `DeliveryError`."""

    @abstractmethod
    def tests(self) -> list[Letter]:
        """For each recipient, a letter that says that it is a test."""

    def note_no_store(self) -> None:  # noqa: B027
        """Called in place of `compose` for as long as the database is away."""


class Delivery:
    """Serves one outlet. With several hub processes, the one that holds its lease does."""

    def __init__(self, store: Store, sender: Sender, owner: str) -> None:
        self._store, self._sender, self._key = store, sender, (sender.label, owner)
        self.stop = threading.Event()
        #: None while another process has the outlet.
        self._progress: Progress | None = None
        self._renew_at = 0.0
        #: When the newest letter was made that any recipient has taken.
        self._newest_taken = 0.0
        with store.writing() as connection:
            outbox.add_outlet(connection, sender.label)
            outbox.keep_recipients(connection, sender.label, sender.recipients)

    def run(self) -> None:
        """Serve the outlet until ``stop`` is set, and then give up the lease."""
        rest_s = self._sender.rest_s
        while not self.stop.wait(rest_s):
            try:
                rest_s = 0 if self.round() else self._sender.rest_s
            except StoreError:
                self._sender.note_no_store()
                rest_s, self._renew_at = _STORE_RETRY_S, 0
            except Exception:  # Whatever it was, a dead thread would be worse.
                log.exception("%s has met a fault", self._sender.label)
                rest_s, self._renew_at = _LONGEST_RETRY_S, 0
        with suppress(StoreError), self._store.writing() as connection:
            outbox.update_outlet(connection, *self._key, touched=0)

    def round(self) -> bool:
        """Compose and deliver what is due. Return whether any letter has left the queue."""
        if time.monotonic() >= self._renew_at:
            with self._store.writing() as connection:
                self._progress = outbox.claim_outlet(connection, *self._key)
            self._renew_at = time.monotonic() + _RENEW_S
        if (before := self._progress) is None:
            return False
        with self._store.reading(self._sender.sites) as view:
            progress, letters = self._sender.compose(view, before)
        if letters or progress != before:
            with self._store.writing() as connection:
                if self._save(connection, progress):
                    outbox.add(connection, letters)
        return sum(map(self._serve, self._sender.recipients)) > 0

    def _serve(self, recipient: str) -> int:
        """Work off the front of one recipient's queue, and return how many letters have left it."""
        with self._store.reading() as view:
            queue = outbox.waiting(view, self._sender.label, recipient, BATCH)
        for done, letter in enumerate(queue):
            if not self._progress or self.stop.is_set() or (letter.due or 0) > time.time():
                return done
            if error := self._try(letter):
                if self._is_suspect(letter, error) and (later := queue[done + 1 :]):
                    # Only another letter can show whether the fault is this one's.
                    self._try(min(later, key=lambda each: each.tries))
                return done
        return len(queue)

    def _try(self, letter: Letter) -> DeliveryError | None:
        """Return the error if the letter keeps its place in the queue."""
        try:
            self._sender.send(letter)
        except DeliveryError as error:
            return error if self._note_failure(letter, error) else None
        self._newest_taken = max(self._newest_taken, letter.made)
        with self._store.writing() as connection:
            outbox.remove(connection, letter)
            self._save(connection, self._progress)
        if letter.fault:
            log.warning("%s works again", self._sender.label)
        return None

    def _is_suspect(self, letter: Letter, error: DeliveryError) -> bool:
        """Whether the letter itself may be why it keeps failing."""
        return letter.tries >= self._sender.patience and not isinstance(error, UnavailableError)

    def _note_failure(self, letter: Letter, error: DeliveryError) -> bool:
        """Return whether the letter is to be tried again."""
        is_overtaken = self._is_suspect(letter, error) and letter.made <= self._newest_taken
        is_refused = is_overtaken or isinstance(error, RefusedError)
        wait_s = max(error.wait_s, min(2.0 ** min(letter.tries, 10), _LONGEST_RETRY_S))
        due = None if is_refused else min(time.time() + wait_s, STOPPED)
        failed = letter._replace(tries=letter.tries + 1, due=due, fault=str(error))
        with self._store.writing() as connection:
            outbox.note(connection, failed)
            self._save(connection, self._progress)
        if is_refused or failed.fault != letter.fault:
            fate = "is put aside" if is_refused else "waits"
            log.warning("%s: %s; %r %s", self._sender.label, error, letter.subject, fate)
        return not is_refused

    def _save(self, connection: Connection, progress: Progress | None) -> bool:
        """This renews the lease too. Return False if the outlet has passed to another process."""
        is_ours = progress and outbox.update_outlet(connection, *self._key, **progress._asdict())
        self._progress = progress if is_ours else None
        return bool(is_ours)


@contextmanager
def sending(store: Store, senders: Sequence[Sender], owner: str) -> Iterator[None]:
    """Serve the outlets while the block runs. A restarted hub has the same ``owner``."""
    deliveries = [Delivery(store, sender, owner) for sender in senders]
    threads = [threading.Thread(target=each.run, daemon=True) for each in deliveries]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for delivery in deliveries:
            delivery.stop.set()
        # A delivery that hangs is not worth waiting for: it is repeated at the next start.
        deadline = time.monotonic() + 2
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def senders_of(config: HubConfig) -> list[Sender]:
    senders: list[Sender] = []
    if config.webhooks:
        from nirmill_agent.hub.alerts.webhooks import WebhookSender

        senders += map(WebhookSender, config.webhooks)
    if config.alerts:
        from nirmill_agent.hub.alerts.channels import AlertSender

        senders += map(AlertSender, config.alerts)
    return senders
