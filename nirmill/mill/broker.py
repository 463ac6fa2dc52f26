"""A broker inside this process, so that a mill needs none installed."""

import asyncio
import hmac
import logging
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from amqtt.broker import Broker
from amqtt.mqtt.connect import ConnectPacket, ConnectPayload
from amqtt.plugins.base import BaseAuthPlugin

_STOP_S = 5.0
_SESSION_EXPIRY_S = 60
_MQTT_5 = 5


class Passwords(BaseAuthPlugin):  # type: ignore[misc]
    """Admits those who know an account's password or, where there are no accounts, anyone."""

    @dataclass
    class Config:
        accounts: dict[str, str] = field(default_factory=dict)

    async def authenticate(self, *, session: Any) -> bool:
        known = self.config.accounts.get(session.username, "").encode()
        is_right = bool(known) and hmac.compare_digest(known, (session.password or "").encode())
        return is_right or not self.config.accounts


class _ConnectPayload(ConnectPayload):  # type: ignore[misc]
    """amqtt misreads an MQTT 5 login and waits for more, where it should refuse the version."""

    @classmethod
    async def from_stream(cls, reader: Any, fixed: Any, header: Any) -> Any:
        if header.proto_level == _MQTT_5 and header.username_flag:
            return cls("unread", "unread", b"")
        return await super().from_stream(reader, fixed, header)


def free_port(wanted: int = 0) -> int:
    """Return the ``wanted`` one if it is free on loopback."""
    try:
        server = socket.create_server(("127.0.0.1", wanted))
    except OSError:
        server = socket.create_server(("127.0.0.1", 0))
    with server:
        return int(server.getsockname()[1])


@contextmanager
def embedded_broker(port: int = 0, accounts: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yield the URL of an amqtt broker on loopback. ``accounts`` has each one's password."""
    # It complains of every client that offers MQTT 5 first, or leaves.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    address = f"127.0.0.1:{port or free_port()}"
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(address, accounts or {}), loop).result()
        try:
            yield f"mqtt://{address}"
        finally:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_stop(broker), loop).result(_STOP_S)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(address: str, accounts: Mapping[str, str]) -> Broker:
    ConnectPacket.PAYLOAD = _ConnectPayload
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": address}},
            "session_expiry_interval": _SESSION_EXPIRY_S,
            "plugins": {f"{__name__}.Passwords": {"accounts": dict(accounts)}},
        }
    )
    await broker.start()
    return broker


async def _stop(broker: Broker) -> None:
    await broker.shutdown()
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
