"""The scans that have been read, and wait to settle or to be committed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from nirmill_drivers.driver import Reading, Span
from nirmill_drivers.instruments.folder.contents import FileReader
from nirmill_drivers.instruments.folder.endings import Ending
from nirmill_drivers.instruments.folder.timing import Stamps

# In units of settle_s: the rest of a scan whose line has no end, and of one that seems cut short.
_OPEN_REST = 5
_CUT_REST = 30
_LEAST_CUT_REST_S = 30.0


@dataclass(eq=False)
class WatchedFile:
    """What is known of one file.

    Attributes
    ----------
    seen : when it changed to its present version, by the station's looks
    sightings : how many looks found the version that was last read
    first_key : that of its first scan, which changes when it is overwritten
    done_rows : how many of its first scans need no further look, as long as it only grows
    begun : when each scan that is not done first showed, by its row
    error : why it cannot be read, which is reported if that lasts until ``error_due_at``
    """

    path: Path
    reader: FileReader
    stamps: Stamps
    seen: Span
    sightings: int = 0
    first_key: str | None = None
    is_text: bool = False
    done_rows: int = 0
    begun: dict[int, Span] = field(default_factory=dict)
    error: str | None = None
    error_due_at: float = math.inf


@dataclass
class WaitingScan:
    """``row`` is its place in its file; None once the file has been overwritten."""

    reading: Reading
    file: WatchedFile
    row: int | None
    ending: Ending
    found_at: float

    @property
    def key(self) -> str:
        return str(self.reading.key)


class WaitingScans:
    """Each scan rests by itself, so that a file that keeps growing holds up none."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._scans: dict[str, WaitingScan] = {}

    def __len__(self) -> int:
        return len(self._scans)

    def __iter__(self) -> Iterator[WaitingScan]:
        """Yield them in the order in which they were saved."""
        return iter(self._scans.values())

    def add(self, scan: WaitingScan) -> None:
        """Add a scan. One that waits already, in this file or another, keeps its times."""
        if known := self._scans.get(scan.key):
            scan.found_at = known.found_at
            scan.reading = replace(
                scan.reading,
                made=known.reading.made,
                aged_from=known.reading.aged_from,
                time=known.reading.time,
            )
        self._scans[scan.key] = scan

    def first_settled(self, now: float) -> WaitingScan | None:
        return next((scan for scan in self if scan.found_at + self._rest_s(scan) <= now), None)

    def first_stalled(self, now: float) -> WaitingScan | None:
        since = now - _OPEN_REST * self._settle_s
        return next((it for it in self if it.ending.seems_cut and it.found_at < since), None)

    def within(self, file: WatchedFile) -> list[WaitingScan]:
        return [scan for scan in self if scan.file is file and scan.row is not None]

    def drop(self, scan: WaitingScan) -> None:
        del self._scans[scan.key]

    def finish(self, key: str) -> None:
        """Note that the journal has a scan. An unfinished one is taken again if it is completed."""
        scan = self._scans.pop(key, None)
        if (
            scan
            and scan.row is not None
            and not (scan.ending.is_damaged or scan.ending.lacks_points)
        ):
            scan.file.done_rows = max(scan.file.done_rows, scan.row + 1)
            scan.file.begun.pop(scan.row, None)

    def outlive(self, file: WatchedFile) -> None:
        """Keep the scans of a version that was overwritten, since no other copy of them exists."""
        for scan in self.within(file):
            # A binary file may pass through readable stages while it is written.
            if file.is_text or file.sightings > 1:
                scan.row = None
            else:
                self.drop(scan)

    def _rest_s(self, scan: WaitingScan) -> float:
        if scan.ending.seems_cut:
            return max(_CUT_REST * self._settle_s, _LEAST_CUT_REST_S)
        return self._settle_s * (_OPEN_REST if scan.ending.is_open else 1)
