"""Writes files whole, so that a crash leaves the old one or the new."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nirmill_drivers.errors import InputError


def require_writable(path: Path) -> None:
    """Fail before long work, not after it."""
    if path.is_dir() or not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise InputError(
            "cannot_write",
            "{path}: cannot write there; name a file in an existing folder",
            path=path,
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that durably becomes ``path`` if the block succeeds.

    A file that is replaced passes on its owner and mode, so that root's run locks no service out.
    """
    require_writable(path)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(path, scratch)
            os.chown(scratch, path.stat().st_uid, path.stat().st_gid)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
