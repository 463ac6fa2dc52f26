"""Stand-ins for a PLC: Debian's mbpoll, and a bare socket where speed or bad frames matter."""

import re
import socket
import struct
import subprocess

from tests.support.tools import need_tool


def mbpoll(port, *options, write=()):
    command = [
        need_tool("mbpoll"),
        "-1",
        "-0",
        "-o",
        "10",
        "-p",
        port,
        *options,
        "127.0.0.1",
        *write,
    ]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60)


def read(port, first, count, kind="3"):
    """Return input registers; as ``3:float`` or ``3:int``, pairs with the high word first."""
    done = mbpoll(port, "-t", kind, "-B", "-r", first, "-c", count)
    assert done.returncode == 0, done.stderr
    return [float(cell) for cell in re.findall(r"^\[\d+\]:\s+(\S+)", done.stdout, re.MULTILINE)]


class Connection(socket.socket):
    def __init__(self, port):
        super().__init__()
        self.settimeout(30)
        self.connect(("127.0.0.1", port))

    def registers(self, first, count):
        self.sendall(request(first, count))
        return struct.unpack(f">{count}H", self.recv(9 + 2 * count, socket.MSG_WAITALL)[9:])


def request(first, count):
    return struct.pack(">3H2B2H", 1, 0, 6, 1, 4, first, count)
