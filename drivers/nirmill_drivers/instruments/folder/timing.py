"""When files appeared and their scans were made, on the station's own `time.monotonic`.

Only the station's own clock says whether a file came before or after an id was entered. A file
server's may be wrong, so its stamps and a time column only say how old a scan is.
"""

import math
import os
import time
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.driver import Span
from nirmill_drivers.errors import InstrumentError
from nirmill_drivers.formats.reading import spectra_files
from nirmill_drivers.problems import Problem

# The kernel stamps files with a clock that lags by up to one tick.
_TICK_S = 0.01
# FAT and some copying programs keep only even seconds.
_COARSE_STAMP_S = 2.0
# A time column that is further ahead than this is in another zone, or wrong.
_AHEAD_S = 300.0
_DAY_S = 86_400
_LEAST_PAUSE_S = 1.0


class Stamps(NamedTuple):
    """One version of a file.

    Attributes
    ----------
    changed_s : when it arrived in the folder, by the clock of the computer that stores it
    is_local : whether that computer is the station
    """

    modified_s: float
    changed_s: float
    size: int
    is_local: bool


class Made(NamedTuple):
    """When a scan was made, as a `Reading` gives it, and a reason to doubt its stated time."""

    span: Span
    aged_from: float
    time: datetime
    doubt: str | None


def when_made(
    seen: Span,
    stamps: Stamps,
    day: date | None,
    moment: datetime | None,
    is_newest: bool,
    is_last: bool,
) -> Made:
    """Place a scan that appeared within ``seen``, and whose row may state a ``day`` or ``moment``.

    A file's stamps tell only of its last write. So they give the age only of the last sample's
    rows (``is_newest``), and narrow ``seen`` only for the very last row (``is_last``).
    """
    made_s = done_s = stamps.modified_s
    is_dated, doubt = is_newest, None
    if day and 1970 < day.year < 3000:
        start_s = (moment or datetime(day.year, day.month, day.day)).timestamp()
        end_s = start_s + (_DAY_S if moment is None else 1 if moment.second else 60)
        if start_s > max(stamps.modified_s, time.time()) + _AHEAD_S:
            doubt = Problem(
                "dated_ahead",
                "the file dates the scan {moment}, later than it was saved; "
                "set the clock and time zone of the instrument's computer and of the station",
                moment=moment or day,
            )
        elif moment or end_s < done_s:
            made_s = min(start_s + (0 if moment else _DAY_S / 2), made_s)
            done_s, is_dated = min(end_s, done_s), True
    # A copy, or a late export, is this much older than its arrival, whatever the server's clock.
    lag_s = max(stamps.changed_s - done_s - _COARSE_STAMP_S, 0)
    stamped = stamps.changed_s - time.time() + time.monotonic()
    is_clock_right = seen.earliest - _COARSE_STAMP_S <= stamped <= seen.latest + _COARSE_STAMP_S
    arrived = min(stamped, seen.latest) if is_clock_right and is_dated else seen.earliest
    skew_s = 0 if is_clock_right else stamped - seen.latest
    estimate = datetime.fromtimestamp(made_s - skew_s, UTC)
    if stamps.is_local and is_clock_right:
        since = max(seen.earliest, min(stamped, seen.latest)) if is_last else seen.earliest
        seen = Span(since, max(since, min(stamped + _TICK_S, seen.latest)))
    return Made(Span(seen.earliest - lag_s, seen.latest), arrived - lag_s, estimate, doubt)


class Lister:
    """Polls a folder, because change notifications do not cross network shares.

    Attributes
    ----------
    listed_at : when the last listing ended
    due_at : when to list again, so that listing takes a tenth of the time at most
    """

    def __init__(self, folder: Path, own_device: int) -> None:
        self.listed_at = self.due_at = -math.inf
        self._folder, self._own_device = folder, own_device
        self._was_mounted = False
        self._reported: set[str] = set()

    def list_files(self) -> tuple[dict[Path, Stamps], Span, list[str]]:
        """Return the files, oldest first; when any of them changed; and new unreadable folders."""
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
        if self._was_mounted and not is_mounted:
            raise InstrumentError(
                "share_unmounted",
                "the share at {folder} is no longer mounted; mount it",
                folder=self._folder,
            )
        since = self.listed_at if is_mounted == self._was_mounted else -math.inf
        files = {}
        for path in paths:
            with suppress(OSError):
                status = path.stat()
                changed_s, is_local = (
                    max(status.st_ctime, status.st_mtime),
                    status.st_dev == self._own_device,
                )
                files[path] = Stamps(status.st_mtime, changed_s, status.st_size, is_local)
        self.listed_at, self._was_mounted = time.monotonic(), is_mounted
        self.due_at = self.listed_at + max(_LEAST_PAUSE_S, 10 * (self.listed_at - began))
        complaints = [note for note in notes if note not in self._reported]
        self._reported.update(notes)
        by_age = dict(sorted(files.items(), key=lambda item: item[1].modified_s))
        return by_age, Span(since, self.listed_at), complaints
