"""The station's hold on its data folder, and the local socket there."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

from nirmill_agent.folder_lock import occupying
from nirmill_agent.protocol.wire import encode
from nirmill_agent.station.control.client import SOCKET_FILE
from nirmill_agent.station.control.commands import Commands

_REQUEST_S = 10.0


@contextmanager
def occupy(data_dir: Path) -> Iterator[socket.socket]:
    """Lock the folder against a second daemon, and yield its listening socket."""
    path = data_dir / SOCKET_FILE
    with occupying(data_dir, "station"), socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        with chdir(data_dir):
            listener.bind(SOCKET_FILE)
        try:
            path.chmod(0o660)
            listener.listen()
            yield listener
        finally:
            path.unlink(missing_ok=True)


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
