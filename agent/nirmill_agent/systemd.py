"""Tells systemd that a station or hub is ready and alive. Does nothing outside a unit."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.setblocking(False)
            channel.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def still_working() -> None:
    """Ask for patience during one long job that is getting somewhere."""
    notify("WATCHDOG=1\nEXTEND_TIMEOUT_USEC=60000000")
