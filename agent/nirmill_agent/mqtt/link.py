"""A link to the broker that reconnects by itself, on a thread of its own."""

import logging
import random
import secrets
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from nirmill_agent.mqtt.connection import UNSUPPORTED_VERSION, Connection, Outgoing
from nirmill_agent.mqtt.events import (
    BrokerError,
    Connected,
    Disconnected,
    Event,
    Subscription,
    Will,
)
from nirmill_agent.mqtt.limits import BrokerLimits
from nirmill_agent.mqtt.settings import BrokerSettings
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_GREETING_S = 0.25
_PROBE_S = 3.0
_HANDSHAKE_S = 10.0
_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 2.0


class Link:
    """Publishes from any thread, and reports all that happens to ``on_event``.

    ``on_event`` runs on the link's thread and should only enqueue. Sessions are clean: nothing is
    sent again after a reconnect, so whoever publishes decides what still matters.

    Unless the settings fix it, the client id is ``name`` with a random ending, so that clones
    never evict each other.
    """

    def __init__(
        self,
        settings: BrokerSettings,
        name: str,
        on_event: Callable[[Event], object],
        subscriptions: Sequence[Subscription] = (),
        will: Will | None = None,
    ) -> None:
        self.settings = settings
        self.failure: str | None = None
        self._client_id = settings.client_id or f"{name}-{secrets.token_hex(4)}"
        self._limits = BrokerLimits(settings.publishes_per_s)
        self._on_event = on_event
        self._subscriptions = subscriptions
        self._will = will
        self._connection: Connection | None = None
        self._changed = threading.Condition(threading.Lock())
        self._closing = threading.Event()
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="broker-link", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Give what was published a moment to arrive, then leave without setting off the will."""
        self.flush(timeout_s=2.0)
        self._closing.set()
        with self._changed:
            was_open = self._connection is not None
        self._wake()
        # An attempt to connect cannot be interrupted, and is not worth waiting for.
        self._thread.join(2.0 if was_open else 0.1)

    @property
    def connected(self) -> Connected | None:
        """The terms of the present connection, if there is one."""
        connection = self._connection
        return connection.accepted if connection and connection.failure is None else None

    @property
    def room(self) -> int:
        """How many more messages can be sent at once; further ones wait in memory, in order."""
        connection, terms = self._connection, self.connected
        return max(0, terms.window - connection.unacknowledged) if connection and terms else 0

    def wait_connected(self, timeout_s: float = 15.0) -> Connected:
        """Return once connected; raise `BrokerError` with the cause once an attempt has failed."""
        with self._changed:
            self._changed.wait_for(lambda: self.connected or self.failure, timeout_s)
            if terms := self.connected:
                return terms
        raise BrokerError(
            self.failure
            or Problem("broker_silent", "broker {url}: no answer", url=self.settings.url)
        )

    def publish(
        self,
        topic: str,
        payload: bytes | str,
        *,
        retain: bool = False,
        tag: Any = None,
    ) -> bool:
        """Send at QoS 1 without blocking; False, and nothing kept, if there is no connection.

        A ``tag`` comes back in `Acknowledged`, unless `Disconnected` comes first.

        Raises
        ------
        TooLargeError
            If the broker announced a smaller packet size.
        """
        data = payload.encode() if isinstance(payload, str) else payload
        with self._changed:
            connection = self._connection
            if connection is None or not self.connected:
                return False
            connection.send(Outgoing(topic, data, retain, tag))
            if connection.needs_a_turn:
                self._wake()
        return True

    @contextmanager
    def bundling(self) -> Iterator[None]:
        """Let what is published meanwhile share packets, so that the broker is woken less often."""
        if connection := self._connection:
            connection.cork(True)
        try:
            yield
        finally:
            if connection:
                connection.cork(False)

    def flush(self, timeout_s: float) -> bool:
        """Wait until the broker has answered all that this connection published."""
        with self._changed:
            connection = self._connection
            if connection is None:
                return False
            self._changed.wait_for(
                lambda: not connection.unacknowledged or connection is not self._connection,
                timeout_s,
            )
            return not connection.unacknowledged

    def _run(self) -> None:
        retry_s = _FIRST_RETRY_S
        with self._woken, self._waker:
            while not self._closing.is_set():
                started = time.monotonic()
                reason = Problem(
                    "broker_fault",
                    "broker {url}: {why}",
                    url=self.settings.url,
                    why=self._attempt(mqtt5=True),
                )
                if self._closing.is_set():
                    return
                with self._changed:
                    self.failure = reason
                    self._changed.notify_all()
                self._report(Disconnected(reason))
                lasted = time.monotonic() - started > _LAST_RETRY_S
                retry_s = _FIRST_RETRY_S if lasted else min(2 * retry_s, _LAST_RETRY_S)
                self._closing.wait(retry_s * random.uniform(0.5, 1.0))

    def _attempt(self, mqtt5: bool) -> str | None:
        """Connect, serve the connection for as long as it lasts, and say why it ended."""
        may_retain = self._limits.may_retain
        try:
            connection = Connection(
                self.settings,
                self._client_id,
                self._subscriptions,
                self._will,
                self._limits,
                mqtt5,
            )
            stream = connection.open()
            try:
                if mqtt5 and not _is_readable(stream, _GREETING_S) and self._refuses_mqtt5():
                    connection.needs_older_protocol = True
                else:
                    self._serve(connection, stream, mqtt5)
            finally:
                with self._changed:
                    self._connection = None
                    self._changed.notify_all()
                    connection.close(goodbye=self._closing.is_set())
        except ssl.SSLCertVerificationError as error:
            return Problem(
                "broker_not_trusted",
                "its certificate is not trusted ({verify_message}); check CA and clock",
                verify_message=error.verify_message,
            )
        except Exception as error:  # Whatever it was, a dead thread would be worse.
            return Problem(
                "cannot_connect",
                "cannot connect ({error}); check the address, and that the broker runs",
                error=error,
            )
        if connection.needs_older_protocol:
            return self._attempt(mqtt5=False)
        # The broker refused a retained will, so the next one is not retained.
        if may_retain != self._limits.may_retain:
            return self._attempt(mqtt5)
        return connection.failure

    def _refuses_mqtt5(self) -> bool:
        """Ask with a bare greeting, since amqtt misreads a full one and waits for more for ever.

        That greeting has no room for an account, so a broker that wants one is never asked.
        """
        settings = self.settings
        if settings.username or settings.client_id or settings.cert_file:
            return False
        probe = Connection(settings, f"{self._client_id}-probe", (), None, BrokerLimits(None), True)
        with suppress(OSError):
            stream = probe.open(bare=True)
            while not (probe.accepted or probe.failure) and _is_readable(stream, _PROBE_S):
                probe.exchange()
        probe.close(goodbye=True)
        return probe.refusal == UNSUPPORTED_VERSION

    def _serve(self, connection: Connection, stream: socket.socket, mqtt5: bool) -> None:
        deadline = time.monotonic() + _HANDSHAKE_S
        self._connection = connection
        with selectors.DefaultSelector() as selector:
            selector.register(self._woken, selectors.EVENT_READ)
            selector.register(stream, selectors.EVENT_READ)
            while not self._closing.is_set():
                with self._changed:
                    events = connection.exchange()
                    if connection.accepted:
                        self.failure = None
                    elif time.monotonic() > deadline:
                        connection.failure = Problem("port_silent", "no answer; check the port")
                        connection.needs_older_protocol = mqtt5
                    if connection.failure is None:
                        writing = selectors.EVENT_WRITE * connection.has_unsent_bytes
                        selector.modify(stream, selectors.EVENT_READ | writing)
                    wait_s = connection.wait_s
                    self._changed.notify_all()
                for event in events:
                    self._report(event)
                if connection.failure is not None:
                    return
                if any(key.fileobj is self._woken for key, _ in selector.select(wait_s)):
                    self._woken.recv(4096)

    def _report(self, event: Event) -> None:
        try:
            self._on_event(event)
        except Exception:
            log.exception("a handler of broker events failed")

    def _wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"!")


def _is_readable(stream: socket.socket, within_s: float) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(stream, selectors.EVENT_READ)
        return bool(selector.select(within_s))
