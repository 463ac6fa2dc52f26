"""The station's hold on its data folder, and the local socket there."""

import asyncio
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

from nirmill_agent.protocol.wire import encode
from nirmill_agent.station.control.client import SOCKET_FILE
from nirmill_agent.station.control.commands import Commands
from nirmill_drivers.errors import InputError

_REQUEST_S = 10.0


@contextmanager
def occupy(data_dir: Path) -> Iterator[socket.socket]:
    """Lock the folder against a second daemon, and yield its listening socket."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True, mode=0o750)
        folder = os.open(data_dir, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{data_dir}: cannot be the data_dir: {error.strerror}") from None
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(folder)
        raise InputError(
            f"{data_dir}: another station is already running in this folder; "
            "stop it, or set another data_dir"
        ) from None
    path = data_dir / SOCKET_FILE
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            path.unlink(missing_ok=True)
            with chdir(data_dir):
                listener.bind(SOCKET_FILE)
            path.chmod(0o660)
            listener.listen()
            yield listener
    finally:
        path.unlink(missing_ok=True)
        os.close(folder)


async def serve(listener: socket.socket, commands: Commands) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError, asyncio.CancelledError):
            async with asyncio.timeout(_REQUEST_S):
                name, payload = await reader.readline(), await reader.readline()
            if reply := await commands.handle(name.decode().strip(), payload, is_remote=False):
                writer.write(encode(reply) + b"\n")
                await writer.drain()

    with closing(await asyncio.start_unix_server(answer, sock=listener)):
        await asyncio.Future()
