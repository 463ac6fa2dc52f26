"""When a file's scans were made, on the station's own `time.monotonic`.

Three sources tell of it: when the station saw the file appear, the file's time stamps, and a time
column. Only the first is on the station's clock, and only the last tells when the scan was made
rather than saved. So each gives a span, and where they differ the span grows to hold them all.
"""

import os
import time
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from nirmill_drivers.driver import Span

# The kernel stamps files with a clock that lags by up to one tick.
_TICK_S = 0.01
# FAT and some copying programs keep only even seconds.
_COARSE_STAMP_S = 2.0
# How far another computer's clock is taken to be off, until that has been observed.
_UNKNOWN_SKEW_S = 60.0
# A file that appeared between two looks this close together shows its server's clock.
_CLOSE_LOOKS_S = 10.0
# A larger difference is not between two clocks, but between making a scan and bringing it here.
_SAME_EVENT_S = 300.0


class Stamps(NamedTuple):
    """A file's version. ``changed_s`` is when it got here, by its server's clock."""

    modified_s: float
    changed_s: float
    size: int
    device: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamps":
        changed_s = max(status.st_ctime, status.st_mtime)
        return cls(status.st_mtime, changed_s, status.st_size, status.st_dev)


class Made(NamedTuple):
    span: Span
    time: datetime
    doubt: str | None = None


class ServerClock:
    """Learns how far the clock that stamps the files is from the station's."""

    def __init__(self, own_device: int) -> None:
        self._own_device = own_device
        #: How far the server is ahead, at least and at most; None until that is known.
        self._skew: Span | None = None
        #: What the last file suggested, and the look that found it.
        self._suggested: tuple[Span, float] | None = None

    def observe(self, stamps: Stamps, seen: Span) -> None:
        """Learn from a file that changed between two looks."""
        if stamps.device == self._own_device or seen.latest - seen.earliest > _CLOSE_LOOKS_S:
            return
        stamped = _from_wall(stamps.changed_s)
        skew = Span(stamped - seen.latest, stamped - seen.earliest + _resolution(stamps.changed_s))
        earlier, found_at = self._suggested or (None, None)
        if _overlap(skew, Span(0, 0)):
            self._skew = Span(0, 0)
        elif earlier and found_at != seen.latest and (agreed := _overlap(skew, earlier)):
            # One file alone may be an old one, in a folder that was moved here.
            self._skew = agreed
        elif self._skew and not _overlap(skew, self._skew):
            self._skew = None
        self._suggested = skew, seen.latest

    def saved(self, stamps: Stamps, seen: Span) -> Span:
        """Return when the last write to a file was made, which the station saw within ``seen``."""
        stamped = self._on_own_clock(stamps.changed_s, _resolution(stamps.changed_s), stamps)
        if both := _overlap(stamped, seen):
            arrived = both
        elif stamped.earliest > seen.latest:
            arrived = seen
        else:
            is_exact = stamps.device == self._own_device
            arrived = stamped if is_exact else Span(stamped.earliest, seen.latest)
        # A copy keeps the time at which its original was written.
        lag_s = stamps.changed_s - stamps.modified_s - _resolution(stamps.modified_s)
        if lag_s > _SAME_EVENT_S:
            return Span(arrived.earliest - lag_s, arrived.latest - lag_s)
        return Span(arrived.earliest - max(lag_s, 0), arrived.latest)

    def made(self, saved: Span, stamps: Stamps, day: date | None, moment: datetime | None) -> Made:
        """Weigh the ``day`` or ``moment`` that a file states against when it was ``saved``."""
        by_saving = Made(saved, _to_datetime(saved.latest))
        if day is None or not 1970 < day.year < 3000:
            return by_saving
        start = moment or datetime(day.year, day.month, day.day)
        length_s = 86_400 if moment is None else 1 if moment.second else 60
        skew = self._skew or Span(0, 0)
        begins = _from_wall(start.timestamp())
        stated = Span(begins - skew.latest, begins + length_s - skew.earliest)
        if stated.earliest > saved.latest:
            ahead_s = min(stated.earliest - saved.latest, start.timestamp() - stamps.modified_s)
            doubt = (
                f"the file dates the scan {moment or day}, later than it was saved; "
                "set the clock and time zone of the instrument's computer and of the station"
            )
            return by_saving._replace(doubt=doubt) if ahead_s > _SAME_EVENT_S else by_saving
        if stated.latest < saved.earliest - _SAME_EVENT_S:
            span = stated
        elif stated.latest < saved.earliest:
            span = Span(stated.latest, saved.latest)
        else:
            span = _overlap(saved, _widened(stated, _UNKNOWN_SKEW_S)) or saved
        if moment is None and stated.latest >= saved.latest:
            return by_saving._replace(span=span)
        middle = start + timedelta(hours=0 if moment else 12, seconds=-skew.earliest)
        return Made(span, middle.astimezone(UTC))

    def _on_own_clock(self, wall_s: float, length_s: float, stamps: Stamps) -> Span:
        skew = self._skew or _widened(Span(0, 0), _UNKNOWN_SKEW_S)
        if stamps.device == self._own_device:
            skew = Span(0, 0)
        return Span(_from_wall(wall_s) - skew.latest, _from_wall(wall_s) + length_s - skew.earliest)


def _resolution(stamp_s: float) -> float:
    return _TICK_S if stamp_s % 1 else _COARSE_STAMP_S


def _overlap(one: Span, other: Span) -> Span | None:
    both = Span(max(one.earliest, other.earliest), min(one.latest, other.latest))
    return both if both.earliest <= both.latest else None


def _widened(span: Span, by_s: float) -> Span:
    return Span(span.earliest - by_s, span.latest + by_s)


def _from_wall(wall_s: float) -> float:
    return wall_s - time.time() + time.monotonic()


def _to_datetime(monotonic_s: float) -> datetime:
    return datetime.fromtimestamp(monotonic_s - time.monotonic() + time.time(), UTC)
