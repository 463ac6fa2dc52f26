"""Keeps a data folder to one station or hub at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nirmill_drivers.errors import InputError


class FolderInUseError(InputError):
    """Another process holds the folder."""


def unusable_folder(folder: Path, error: OSError) -> InputError:
    return InputError(
        "unusable_data_folder",
        "{folder}: cannot be the data folder: {cause}",
        folder=folder,
        cause=error.strerror,
    )


@contextmanager
def occupying(folder: Path, owner: str) -> Iterator[None]:
    """Create and lock the data folder of a "station" or "hub". A kill releases the lock."""
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o750)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise unusable_folder(folder, error) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(
                "folder_in_use",
                "{folder}: another {owner} is already running in this folder; "
                "stop it, or choose another data folder",
                folder=folder,
                owner=owner,
            ) from None
        yield
    finally:
        os.close(descriptor)
