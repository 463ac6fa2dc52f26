"""When a file's scans were made, on the station's own `time.monotonic`.

Only the station's own clock says whether a file came before or after an id was entered. A file
server's may be wrong, so its stamps and a time column only say how old a scan is.
"""

import os
import time
from datetime import UTC, date, datetime
from typing import NamedTuple

from nirmill_drivers.driver import Span
from nirmill_drivers.problems import Problem

# The kernel stamps files with a clock that lags by up to one tick.
_TICK_S = 0.01
# FAT and some copying programs keep only even seconds.
_COARSE_STAMP_S = 2.0
# A time column that is further ahead than this is in another zone, or wrong.
_AHEAD_S = 300.0
_DAY_S = 86_400


class Stamps(NamedTuple):
    """A file's version. ``changed_s`` is when it got here, by its server's clock.

    ``is_local`` says that this is the station's own.
    """

    modified_s: float
    changed_s: float
    size: int
    is_local: bool

    @classmethod
    def of(cls, status: os.stat_result, own_device: int) -> "Stamps":
        changed_s = max(status.st_ctime, status.st_mtime)
        return cls(status.st_mtime, changed_s, status.st_size, status.st_dev == own_device)


class Made(NamedTuple):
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

    A file's stamps tell only of its last write, so they age only the sample that ``is_newest``,
    and place only the row that ``is_last``.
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
