"""A real Mosquitto on loopback, a client that collects from it, and a link that can fail."""

import getpass
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from nirmill_agent.mqtt import BrokerSettings, Link, Message, Subscription
from tests.support.daemon import Daemon
from tests.support.tools import free_port, is_listening, need_tool, wait_until


class Mosquitto(Daemon):
    """Keeps nothing on disk. ``extra`` lines follow the listener, and may set its TLS."""

    def __init__(self, folder, extra=""):
        self.program = need_tool("mosquitto")
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = folder / f"mosquitto-{self.port}.conf"
        self.log = self.config.with_suffix(".log")
        self.configure(extra)

    def configure(self, extra):
        """Takes effect at the next start."""
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        defaults = ("allow_anonymous true", "set_tcp_nodelay true")
        lines += [line for line in defaults if line.split()[0] not in extra]
        self.config.write_text("\n".join([*lines, extra, ""]))

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([self.program, "-c", self.config], stderr=log)
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), "Mosquitto")
        assert self.process.poll() is None, self.log.read_text()
        return self

    def restart(self):
        self.kill()
        self.start()

    __enter__ = start


class Subscriber:
    """Collects every message, across reconnects. ``broker`` is a URL or `BrokerSettings`."""

    def __init__(self, broker, topic_filter="nirmill/#"):
        settings = BrokerSettings(broker) if isinstance(broker, str) else broker
        self.events = []
        self.link = Link(settings, "test", self.events.append, [Subscription(topic_filter)])

    def __enter__(self):
        self.link.__enter__()
        wait_until(lambda: self.link.connected, "the subscriber to connect")
        return self

    def __exit__(self, *_):
        self.link.__exit__()

    def messages(self, kind=""):
        """Those whose topic holds the level or levels ``kind``: "result", "cmd/replay"."""
        received = [event for event in self.events if isinstance(event, Message)]
        return [message for message in received if not kind or f"/{kind}/" in f"/{message.topic}/"]

    def payloads(self, kind=""):
        return [json.loads(message.payload) for message in self.messages(kind) if message.payload]

    def wait_for(self, kind, count=1, where=lambda payload: True, timeout_s=60):
        """All payloads of a kind that satisfy ``where``, once there are ``count`` of them."""

        def enough():
            found = list(filter(where, self.payloads(kind)))
            return found if len(found) >= count else None

        return wait_until(enough, f"{count} of {kind}", timeout_s)

    def publish(self, topic, payload, retain=False):
        """Send text or bytes as they are and anything else as JSON; wait for the broker."""
        data = payload if isinstance(payload, str | bytes) else json.dumps(payload)
        wait_until(lambda: self.link.publish(topic, data, retain=retain), "a connection")
        self.link.flush(30)


class Relay:
    """A TCP link to a loopback port. Connect through ``url``."""

    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._sockets = set()
        self._silenced = set()
        self._refusing = False

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self._end(self._server)

    def cut(self):
        """Close every connection, and refuse new ones until `heal`."""
        self._refusing = True
        for stream in list(self._sockets):
            self._end(stream)

    def half_open(self):
        """Swallow all that the present connections carry, for good, and tell neither end."""
        self._silenced.update(self._sockets)

    def heal(self):
        self._refusing = False

    def _accept(self):
        with suppress(OSError):
            while True:
                self._join(self._server.accept()[0])

    def _join(self, near):
        far = socket.socket()
        if self._refusing or far.connect_ex(self._target):
            near.close()
            far.close()
            return
        self._sockets.update((near, far))
        for stream in (near, far):
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((near, far), (far, near)):
            threading.Thread(target=self._carry, args=(source, sink), daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silenced:
                    sink.sendall(data)
        if source not in self._silenced:
            self._end(sink)
        self._end(source)

    def _end(self, stream):
        self._sockets.discard(stream)
        with suppress(OSError):
            stream.shutdown(socket.SHUT_RDWR)
        stream.close()


@pytest.fixture
def start_mosquitto(tmp_path):
    """Starts brokers with extra configuration lines."""
    with ExitStack() as stack:
        yield lambda extra="": stack.enter_context(Mosquitto(tmp_path, extra))


@pytest.fixture
def mosquitto(start_mosquitto):
    return start_mosquitto()


@pytest.fixture
def subscriber(mosquitto):
    with Subscriber(mosquitto.url) as collecting:
        yield collecting


@pytest.fixture
def relay(mosquitto):
    with Relay(mosquitto.port) as link:
        yield link
