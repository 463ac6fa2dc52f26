"""Lists a watched folder. It polls, because change notifications do not cross network shares."""

import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.driver import Span
from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.formats.folders import spectra_files
from nirmill_drivers.instruments.folder.timing import Stamps

_PAUSE_S = 1.0


class Listing(NamedTuple):
    """``seen`` runs from the listing before. ``complaints`` name newly unreadable subfolders."""

    files: dict[Path, Stamps]
    seen: Span
    complaints: list[str]


class Lister:
    def __init__(self, folder: Path, own_device: int) -> None:
        self.listed_at = -math.inf
        self._folder, self._own_device = folder, own_device
        self._due_at = -math.inf
        self._is_mounted = False
        self._reported: set[str] = set()

    @property
    def is_due(self) -> bool:
        """Whether the last listing is old. Going by this takes a tenth of the time at most."""
        return time.monotonic() >= self._due_at

    def list(self) -> Listing:
        """Return the files, oldest first."""
        began, is_mounted = time.monotonic(), os.path.ismount(self._folder)
        try:
            with collecting_notes() as notes:
                paths = list(spectra_files(self._folder))
        except OSError as error:
            raise InstrumentError(
                "watched_folder_unreadable",
                "the folder {folder} cannot be read ({cause}); "
                "check instrument.path, and that the share is mounted",
                folder=self._folder,
                cause=error.strerror,
            ) from None
        # Without its share, a mount point is an empty folder, and listing it proves nothing.
        if self._is_mounted and not is_mounted:
            raise InstrumentError(
                "share_unmounted",
                "the share at {folder} is no longer mounted; mount it",
                folder=self._folder,
            )
        since = self.listed_at if is_mounted == self._is_mounted else -math.inf
        files = {}
        for path in paths:
            with suppress(OSError):
                files[path] = Stamps.of(path.stat(), self._own_device)
        self.listed_at, self._is_mounted = time.monotonic(), is_mounted
        self._due_at = self.listed_at + max(_PAUSE_S, 10 * (self.listed_at - began))
        complaints = [note for note in notes if note not in self._reported]
        self._reported.update(notes)
        by_age = dict(sorted(files.items(), key=lambda item: item[1].modified_s))
        return Listing(by_age, Span(since, self.listed_at), complaints)
