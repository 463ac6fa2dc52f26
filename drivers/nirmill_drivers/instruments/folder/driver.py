"""Follows a folder's files, and offers each scan once it has stopped changing."""

import math
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.driver import Context, Driver, Identity, Look, Reading, Span, Subject
from nirmill_drivers.errors import InputError, InstrumentError, NirmillError
from nirmill_drivers.formats.folders import spectra_files
from nirmill_drivers.instruments.folder.contents import Contents, FileReader, Row
from nirmill_drivers.instruments.folder.endings import Ending, ending_of
from nirmill_drivers.instruments.folder.timing import ServerClock, Stamps
from nirmill_drivers.instruments.recordings import FileOptions
from nirmill_drivers.options import Between, parse_options

# In units of settle_s: the rest of a scan whose line has no end, and of one that seems cut short.
_OPEN_REST = 5
_CUT_REST = 30
_LEAST_CUT_REST_S = 30.0
# New files stay unread while this many scans wait, which bounds the memory for a full folder.
_MOST_WAITING = 200
_READING_S = 0.5
# Reading by itself lists the folder no more often than this.
_LISTING_S = 1.0
# A file that is overwritten while nobody looks for this long may have held other scans.
_BLIND_S = 5.0
_LOSS_ALARM_S = 600.0


@dataclass(frozen=True)
class Options(FileOptions):
    settle_s: Annotated[float, Between(0, 3600)] = 2.0
    ignore: tuple[Literal["sample", "product", "time"], ...] = ()


@dataclass(eq=False)
class _File:
    """
    Attributes
    ----------
    seen : when it changed to its present version, by the station's looks
    sightings : how many looks found the version that was last read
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
class _Scan:
    reading: Reading
    file: _File
    row: int
    ending: Ending
    found_at: float
    due_at: float


class FolderDriver(Driver):
    """Never writes to the folder: the journal remembers each scan, by its content."""

    recorded = watches = True

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        self._hints = self._options.hints(context)
        self._context = context
        self._clock = ServerClock(context.base_dir.stat().st_dev)
        self._files: dict[Path, _File] = {}
        self._unread: dict[_File, None] = {}
        self._failing: set[_File] = set()
        #: By key, in the order in which they were saved.
        self._waiting: dict[str, _Scan] = {}
        self._complaints = deque[str]()
        self._passed_over: set[str] = set()
        self._loss: tuple[str, float] | None = None
        self._looked_at = self._list_at = -math.inf
        self._is_mounted = False
        self._usual_points = 0

    def open(self, timeout_s: float) -> Identity:
        self._list()
        return Identity(serial=None)

    def look(self, timeout_s: float) -> Look:
        self._list()
        self._catch_up()
        has_scans = bool(self._waiting or self._has_unread or self._complaints)
        return Look(self._looked_at, has_scans, self._trouble())

    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        if time.monotonic() >= self._list_at:
            self._list()
        self._catch_up()
        if self._complaints:
            raise InputError(self._complaints.popleft())
        # What was due at the last look is known to have rested until then.
        while scan := next(
            (s for s in self._waiting.values() if s.due_at <= self._looked_at), None
        ):
            if not self._context.is_taken(str(scan.reading.key)):
                others = (s for s in self._waiting.values() if s is not scan)
                is_last = not self._has_unread and all(s.ending.seems_cut for s in others)
                return replace(scan.reading, is_last=is_last)
            self._finish(scan)
        return None

    def committed(self, reading: Reading) -> None:
        if scan := self._waiting.get(str(reading.key)):
            self._usual_points = len(reading.wavelengths_nm)
            self._finish(scan)

    @property
    def _has_unread(self) -> bool:
        return any(file.error is None for file in self._unread)

    def _finish(self, scan: _Scan) -> None:
        del self._waiting[str(scan.reading.key)]
        # One that was taken unfinished is taken again, should it be completed after all.
        if scan.row >= 0 and not (scan.ending.is_damaged or scan.ending.lacks_points):
            scan.file.done_rows = max(scan.file.done_rows, scan.row + 1)
            scan.file.begun.pop(scan.row, None)

    def _list(self) -> None:
        """Poll, because change notifications do not cross network shares."""
        began = time.monotonic()
        found = dict(self._stamped_files())
        seen = Span(self._looked_at, time.monotonic())
        self._looked_at = seen.latest
        self._list_at = seen.latest + max(_LISTING_S, 10 * (seen.latest - began))
        for path in self._files.keys() - found.keys():
            self._forget(self._files.pop(path))
        for path, stamps in sorted(found.items(), key=lambda item: item[1].modified_s):
            file = self._files.get(path)
            if file is None:
                reader = FileReader(path, self._hints, self._options.tags)
                file = self._files[path] = _File(path, reader, stamps, seen)
            elif (file.stamps.modified_s, file.stamps.size) == (stamps.modified_s, stamps.size):
                file.sightings += file not in self._unread
                continue
            else:
                earliest = file.seen.earliest if file in self._unread else seen.earliest
                file.stamps, file.seen = stamps, Span(earliest, seen.latest)
            self._clock.observe(stamps, seen)
            self._unread[file] = None

    def _stamped_files(self) -> Iterator[tuple[Path, Stamps]]:
        folder = self._options.path
        is_mounted = os.path.ismount(folder)
        try:
            with collecting_notes() as notes:
                paths = list(spectra_files(folder))
        except OSError as error:
            raise InstrumentError(
                f"the folder {folder} cannot be read ({error.strerror}); "
                "check instrument.path, and that the share is mounted"
            ) from None
        # Without its share, a mount point is an empty folder, and looks at it prove nothing.
        if self._is_mounted and not is_mounted:
            raise InstrumentError(f"the share at {folder} is no longer mounted; mount it again")
        if is_mounted and not self._is_mounted:
            self._is_mounted, self._looked_at = True, -math.inf
        self._complaints.extend(note for note in notes if note not in self._passed_over)
        self._passed_over.update(notes)
        for path in paths:
            with suppress(OSError):
                yield path, Stamps.of(path.stat())

    def _forget(self, file: _File) -> None:
        """Keep the scans of a file that was moved away, but not of one that is now passed over."""
        self._unread.pop(file, None)
        self._failing.discard(file)
        is_copy = os.path.exists(file.path)  # noqa: PTH110 (Path.exists may raise)
        for scan in self._scans_of(file):
            if is_copy or scan.ending.seems_cut:
                del self._waiting[str(scan.reading.key)]

    def _catch_up(self) -> None:
        """Read the files that have changed, and drop the scans that the journal has."""
        until = time.monotonic() + _READING_S
        # A file that changes again and again cannot wait behind a backlog.
        for file in [file for file in self._unread if file.sightings]:
            self._read_file(file)
        for file in list(self._unread):
            if len(self._waiting) >= _MOST_WAITING or time.monotonic() > until:
                break
            self._read_file(file)
        while self._waiting and time.monotonic() < until:
            first = next(iter(self._waiting.values()))
            if not self._context.is_taken(str(first.reading.key)):
                break
            self._finish(first)
        for file in [file for file in self._failing if file.error_due_at <= self._looked_at]:
            self._failing.remove(file)
            self._complaints.append(str(file.error))

    def _read_file(self, file: _File) -> None:
        try:
            if file.stamps.size == 0:
                del self._unread[file]
                raise InputError(f"{file.path}: the file is empty; export it again")
            source = file.reader.load(file.stamps.size)
        except InputError as error:
            # Its writer may hold a lock, so it stays among the unread, behind the others.
            if self._unread.pop(file, False) is None:
                self._unread[file] = None
            self._fail(file, error)
            return
        if source is None:
            return
        del self._unread[file]
        saved = self._clock.saved(file.stamps, file.seen)
        if not file.reader.has_grown:
            file.done_rows, file.begun = 0, {}
        try:
            # One file is parsed in any case, to learn how many points are usual.
            contents = file.reader.parse(source, self._is_known)
        except InputError as error:
            if file.reader.ends_mid_line:
                file.begun.setdefault(file.done_rows + len(self._scans_of(file)), saved)
            if not file.reader.has_grown:
                self._set_free(file)
            self._fail(file, error)
            return
        except NirmillError:
            # The journal could not say whether it knows the file.
            self._unread[file] = None
            raise
        self._failing.discard(file)
        file.error = None
        self._take_in(file, contents, saved)
        file.sightings = 1

    def _is_known(self, batch_key: str) -> bool:
        return bool(self._usual_points) and self._context.is_taken(batch_key)

    def _fail(self, file: _File, error: InputError) -> None:
        """Report a fault once, and only if it is more than a writer at work."""
        if file.error is None or file in self._failing:
            if file.error != str(error):
                file.error_due_at = time.monotonic() + self._options.settle_s
            self._failing.add(file)
        file.error = str(error)

    def _take_in(self, file: _File, contents: Contents | None, saved: Span) -> None:
        rows = contents.rows if contents else []
        keys = {row.reading.key for row in rows}
        if not file.reader.has_grown:
            if file.first_key and file.first_key not in keys:
                self._note_overwriting(file)
            self._set_free(file)
        first_row = rows[0].number if rows else math.inf
        for scan in self._scans_of(file):
            if scan.row >= first_row and scan.reading.key not in keys:
                # Its writer had not finished it.
                del self._waiting[str(scan.reading.key)]
        if contents is None or not rows:
            return
        if first_row == 0:
            file.first_key, file.is_text = rows[0].reading.key, contents.text is not None
        self._offer(file, contents, saved)

    def _offer(self, file: _File, contents: Contents, saved: Span) -> None:
        ending, last = Ending(), contents.rows[-1]
        if contents.text is not None:
            usual_points = math.inf if contents.has_part_row else self._usual_points
            ending = ending_of(contents.text, contents.last, usual_points, self._context.needed_nm)
        if not ending.seems_cut:
            self._usual_points = len(contents.last.axis)
        # A file's time stamps tell only of its last write, and so of its last sample.
        earlier = Span(min(file.seen.earliest, saved.earliest), saved.latest)
        for row in contents.rows:
            if row.number < file.done_rows:
                continue
            is_last_sample = row.reading.sample == last.reading.sample
            span = file.begun.setdefault(row.number, saved if is_last_sample else earlier)
            own_ending = ending if row is last or ending.lacks_points else Ending()
            reading = self._dated(row, file, span, own_ending)
            if row is last and not contents.has_part_row:
                reading = replace(reading, batch_key=contents.batch_key)
            self._wait_for(_Scan(reading, file, row.number, own_ending, self._looked_at, 0))
        if contents.has_part_row:
            file.begun.setdefault(last.number + 1, saved)
            self._fail(file, InputError(f"{file.path}: its last line is unfinished or damaged"))

    def _dated(self, row: Row, file: _File, saved: Span, ending: Ending) -> Reading:
        reading, facts, ignored = row.reading, row.facts, self._options.ignore
        day, moment = (None, None) if "time" in ignored else (facts.day, facts.time)
        made = self._clock.made(saved, file.stamps, day, moment)
        cut = (
            f"{file.path.name} seems cut short; save the scan again" if ending.is_damaged else None
        )
        if "sample" in ignored:
            reading = replace(reading, sample=file.reader.stem, is_named=False)
        return replace(
            reading,
            made=made.span,
            time=made.time,
            product=None if "product" in ignored else facts.product,
            doubts=tuple(filter(None, (cut, made.doubt))),
        )

    def _wait_for(self, scan: _Scan) -> None:
        """Let each scan rest by itself, so that a file that keeps growing holds up none."""
        if known := self._waiting.get(str(scan.reading.key)):
            scan.found_at = known.found_at
            scan.reading = replace(scan.reading, made=known.reading.made, time=known.reading.time)
        rest_s = self._options.settle_s * (_OPEN_REST if scan.ending.is_open else 1)
        if scan.ending.seems_cut:
            rest_s = max(_CUT_REST * self._options.settle_s, _LEAST_CUT_REST_S)
        scan.due_at = scan.found_at + rest_s
        self._waiting[str(scan.reading.key)] = scan

    def _set_free(self, file: _File) -> None:
        """Keep the scans of a version that was overwritten, since no other copy of them exists."""
        for scan in self._scans_of(file):
            # A binary file may pass through readable stages while it is written.
            if file.is_text or file.sightings > 1:
                scan.row = -1
            else:
                del self._waiting[str(scan.reading.key)]

    def _note_overwriting(self, file: _File) -> None:
        if file.sightings <= 1 or file.seen.latest - file.seen.earliest > _BLIND_S:
            message = (
                f"{file.path.name} was overwritten faster than the station could look, so scans "
                "may be lost; have the instrument save each scan under a new name"
            )
            self._loss = message, time.monotonic() + _LOSS_ALARM_S

    def _scans_of(self, file: _File) -> list[_Scan]:
        return [scan for scan in self._waiting.values() if scan.file is file and scan.row >= 0]

    def _trouble(self) -> str | None:
        if self._loss and time.monotonic() < self._loss[1]:
            return self._loss[0]
        since = self._looked_at - _OPEN_REST * self._options.settle_s
        for scan in self._waiting.values():
            if scan.ending.seems_cut and scan.found_at < since:
                return f"{scan.file.path.name} seems unfinished; check the program that saves it"
        return None
