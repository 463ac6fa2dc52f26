"""A broker inside this process, so that the demo needs nothing installed."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amqtt.broker import Broker

_PATIENCE_S = 5.0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yield the URL of an amqtt broker on a free loopback port."""
    # It complains of every client that offers MQTT 5 first, or leaves.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    address = f"127.0.0.1:{free_port()}"
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(address), loop).result()
        try:
            yield f"mqtt://{address}"
        finally:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(_stop(broker), loop).result(_PATIENCE_S)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start(address: str) -> Broker:
    anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": {"default": {"type": "tcp", "bind": address}}, "plugins": anyone})
    await broker.start()
    return broker


async def _stop(broker: Broker) -> None:
    await broker.shutdown()
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
