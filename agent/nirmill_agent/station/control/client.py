"""Asks a running station for something through the socket in its data folder.

A request is the command's name and its JSON, each on a line; the answer is one line.
"""

import socket
from contextlib import chdir
from pathlib import Path
from typing import Any

from nirmill_agent.protocol.commands import Reply, new_command
from nirmill_agent.protocol.wire import decode, encode
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

SOCKET_FILE = "control.sock"
_MAX_SOCKET_PATH_BYTES = 100


class NotRunningError(NirmillError):
    """No station listens in this data folder."""


def ask(data_dir: Path, name: str, timeout_s: float, **arguments: Any) -> Reply:
    """Return the station's reply, or raise its refusal. Arguments that are None are left out."""
    given = {key: value for key, value in arguments.items() if value is not None}
    try:
        request = b"%s\n%s\n" % (name.encode(), encode(new_command(None, **given)))
        with socket.socket(socket.AF_UNIX) as stream, stream.makefile("rb") as answers:
            stream.settimeout(timeout_s)
            _connect(stream, data_dir)
            stream.sendall(request)
            answer = answers.readline()
    except UnicodeError:
        raise NirmillError("command_not_utf8", "the command's text is not valid UTF-8") from None
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunningError(
            "not_running",
            "{data_dir}: no station is running; start its service, or else use nirmill run",
            data_dir=data_dir,
        ) from None
    except PermissionError:
        raise NirmillError(
            "no_permission",
            "{data_dir}: no permission; run this as the station's user",
            data_dir=data_dir,
        ) from None
    except OSError as error:
        raise NirmillError(
            "no_local_answer",
            "{data_dir}: the station gave no answer ({error}); see its log",
            data_dir=data_dir,
            error=error,
        ) from None
    if not answer:
        raise NirmillError(
            "stopped_before_answer",
            "{data_dir}: the station stopped before it answered; see its log",
            data_dir=data_dir,
        )
    reply = decode(answer, Reply)
    if not reply["ok"]:
        raise NirmillError(Problem.within(reply))
    return reply


def _connect(stream: socket.socket, data_dir: Path) -> None:
    # Under sudo there may be no way back to the current folder, so leave it only if need be.
    if len(path := bytes(data_dir / SOCKET_FILE)) <= _MAX_SOCKET_PATH_BYTES:
        stream.connect(path)
    else:
        with chdir(data_dir):
            stream.connect(SOCKET_FILE)
