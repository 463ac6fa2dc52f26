"""The scans that have been read, and wait to settle or to be committed."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from nirmill_drivers.driver import Reading, Span
from nirmill_drivers.instruments.folder.contents import FileReader
from nirmill_drivers.instruments.folder.endings import Ending
from nirmill_drivers.instruments.folder.timing import Stamps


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
    error : why it cannot be read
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


@dataclass
class WaitingScan:
    """One scan. ``row`` is its place in its file, and None once that has been overwritten."""

    reading: Reading
    file: WatchedFile
    row: int | None
    ending: Ending
    found_at: float


class WaitingScans(dict[str | None, WaitingScan]):
    """The scans by their keys, in the order of saving.

    Each waits for its own time to settle, so that a file that keeps growing holds up none.
    """

    def add(self, scan: WaitingScan) -> None:
        """Add a scan. One that waits already, in this file or another, keeps its times."""
        if known := self.get(scan.reading.key):
            scan.found_at = known.found_at
            scan.reading = replace(
                scan.reading,
                made=known.reading.made,
                aged_from=known.reading.aged_from,
                time=known.reading.time,
            )
        self[scan.reading.key] = scan

    def within(self, file: WatchedFile) -> list[WaitingScan]:
        return [scan for scan in self.values() if scan.file is file and scan.row is not None]

    def finish(self, key: str | None) -> None:
        """Note that the journal has a scan. An unfinished one is taken again if it is completed."""
        scan = self.pop(key, None)
        if (
            scan
            and scan.row is not None
            and not (scan.ending.is_damaged or scan.ending.lacks_points)
        ):
            scan.file.done_rows = max(scan.file.done_rows, scan.row + 1)
            scan.file.begun.pop(scan.row, None)

    def keep_overwritten(self, file: WatchedFile) -> None:
        """Keep the scans of a version that was overwritten, since no other copy of them exists."""
        for scan in self.within(file):
            # A binary file may pass through readable stages while it is written.
            if file.is_text or file.sightings > 1:
                scan.row = None
            else:
                del self[scan.reading.key]
