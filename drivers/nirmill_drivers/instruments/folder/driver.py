"""Follows a folder's files, and offers each scan once it has stopped changing."""

import math
import os
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from nirmill_drivers.driver import Context, Driver, Identity, Look, Reading, Span, Subject
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.instruments.folder.contents import Contents, FileReader, Row
from nirmill_drivers.instruments.folder.endings import OPEN_REST, Ending, ending_of
from nirmill_drivers.instruments.folder.timing import Lister, when_made
from nirmill_drivers.instruments.folder.waiting import WaitingScan, WaitingScans, WatchedFile
from nirmill_drivers.instruments.replay import FileOptions
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.problems import Problem

# New files stay unread while this many scans wait, which bounds the memory for a full folder.
_MOST_WAITING = 200
# The time that one call may spend on a backlog.
_READING_S = 0.5
# A file that is overwritten while nobody looks for this long may have held other scans.
_BLIND_S = 5.0
_LOSS_ALARM_S = 600.0


@dataclass(frozen=True)
class Options(FileOptions):
    settle_s: Annotated[float, Between(0, 3600)] = 2.0
    ignore: tuple[Literal["sample", "product", "time"], ...] = ()
    serial: str | None = None


class FolderDriver(Driver):
    """Never writes to the folder: the journal remembers each scan, by its content."""

    recorded = watches = True

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        self._hints = self._options.hints(context)
        self._context = context
        self._files: dict[Path, WatchedFile] = {}
        # The files that changed since they were last read, as an ordered set.
        self._unread: dict[WatchedFile, None] = {}
        # When to report each file's error, unless the file has been mended by then.
        self._errors_due: dict[WatchedFile, float] = {}
        self._lister = Lister(self._options.path, context.base_dir.stat().st_dev)
        self._waiting = WaitingScans()
        self._complaints = deque[str]()
        # The alarm that scans may have been lost, and when it ends.
        self._loss: tuple[str, float] | None = None
        self._usual_points = 0

    def open(self, timeout_s: float) -> Identity:
        self._list()
        return Identity(serial=self._options.serial)

    def look(self, timeout_s: float) -> Look:
        self._list()
        self._catch_up()
        has_scans = bool(self._waiting or self._has_unread or self._complaints)
        return Look(self._lister.listed_at, has_scans, self._trouble())

    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        if time.monotonic() >= self._lister.due_at:
            self._list()
        self._catch_up()
        if self._complaints:
            raise InputError(self._complaints.popleft())
        while scan := self._first_settled():
            if not self._context.is_taken(str(scan.reading.key)):
                others = (other for other in self._waiting.values() if other is not scan)
                is_last = not self._has_unread and all(other.ending.seems_cut for other in others)
                return replace(scan.reading, is_last=is_last)
            self._waiting.finish(scan.reading.key)
        return None

    def committed(self, reading: Reading) -> None:
        self._usual_points = len(reading.wavelengths_nm)
        self._waiting.finish(reading.key)

    @property
    def _has_unread(self) -> bool:
        return any(file.error is None for file in self._unread)

    def _first_settled(self) -> WaitingScan | None:
        # Only the time up to the last listing counts, since a file may have changed after it.
        now, settle_s = self._lister.listed_at, self._options.settle_s
        scans = self._waiting.values()
        return next((it for it in scans if it.found_at + it.ending.rest_s(settle_s) <= now), None)

    def _list(self) -> None:
        found, seen, complaints = self._lister.list_files()
        self._complaints.extend(complaints)
        for path in self._files.keys() - found.keys():
            self._forget(self._files.pop(path))
        for path, stamps in found.items():
            file = self._files.get(path)
            if file is None:
                reader = FileReader(path, self._hints, self._options.tags)
                file = self._files[path] = WatchedFile(path, reader, stamps, seen)
            elif (file.stamps.modified_s, file.stamps.size) == (stamps.modified_s, stamps.size):
                file.sightings += file not in self._unread
                continue
            else:
                earliest = file.seen.earliest if file in self._unread else seen.earliest
                file.stamps, file.seen = stamps, Span(earliest, seen.latest)
            self._unread[file] = None

    def _forget(self, file: WatchedFile) -> None:
        """Stop following a file that is no longer listed.

        If it was moved away, its whole scans still wait. If it is still there, it has turned out
        to be a copy of another export, which gives the same scans.
        """
        self._unread.pop(file, None)
        self._errors_due.pop(file, None)
        is_copy = os.path.exists(file.path)  # noqa: PTH110 (Path.exists may raise)
        for scan in self._waiting.within(file):
            if is_copy or scan.ending.seems_cut:
                del self._waiting[scan.reading.key]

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
        while time.monotonic() < until and (first := next(iter(self._waiting), None)):
            if not self._context.is_taken(first):
                break
            self._waiting.finish(first)
        for file, due_at in list(self._errors_due.items()):
            if due_at <= self._lister.listed_at:
                del self._errors_due[file]
                self._complaints.append(str(file.error))

    def _read_file(self, file: WatchedFile) -> None:
        if file.stamps.size == 0:
            del self._unread[file]
            self._fail(
                file,
                InputError(
                    "file_empty", "{path}: the file is empty; export it again", path=file.path
                ),
            )
            return
        try:
            data = file.reader.load(file.stamps.size)
        except InputError as error:
            # Its writer may hold a lock, so it stays among the unread, behind the others.
            self._unread[file] = self._unread.pop(file)
            self._fail(file, error)
            return
        if data is None:
            return
        del self._unread[file]
        if not file.reader.has_grown:
            file.done_rows, file.begun = 0, {}
        try:
            contents = file.reader.parse(data, self._is_known)
        except InputError as error:
            if file.reader.ends_mid_line:
                file.begun.setdefault(file.done_rows + len(self._waiting.within(file)), file.seen)
            if not file.reader.has_grown:
                self._waiting.keep_overwritten(file)
            self._fail(file, error)
            return
        except NirmillError:
            # The journal could not say whether it knows the file.
            self._unread[file] = None
            raise
        self._errors_due.pop(file, None)
        file.error = None
        self._take_in(file, contents)
        file.sightings = 1

    def _is_known(self, batch_key: str) -> bool:
        # One file is parsed even if the journal has it, to learn how many points are usual.
        return bool(self._usual_points) and self._context.is_taken(batch_key)

    def _fail(self, file: WatchedFile, error: InputError) -> None:
        """Report a file's error once, when it has stayed the same for ``settle_s``."""
        is_reported = file.error is not None and file not in self._errors_due
        if not is_reported and file.error != str(error):
            self._errors_due[file] = time.monotonic() + self._options.settle_s
        file.error = str(error)

    def _take_in(self, file: WatchedFile, contents: Contents | None) -> None:
        """Bring the waiting scans in line with a new version of a file."""
        rows = contents.rows if contents else []
        keys = {row.reading.key for row in rows}
        if not file.reader.has_grown:
            if file.first_key and file.first_key not in keys:
                self._note_overwriting(file)
            self._waiting.keep_overwritten(file)
        first_row = rows[0].number if rows else math.inf
        for scan in self._waiting.within(file):
            if (scan.row or 0) >= first_row and scan.reading.key not in keys:
                # Its writer had not finished it.
                del self._waiting[scan.reading.key]
        if contents is None or not rows:
            return
        if first_row == 0:
            file.first_key, file.is_text = rows[0].reading.key, contents.text is not None
        self._offer(file, contents)

    def _offer(self, file: WatchedFile, contents: Contents) -> None:
        """Let each scan that is not yet done begin its wait."""
        ending, last = Ending(), contents.rows[-1]
        if contents.text is not None:
            usual_points = math.inf if contents.has_part_row else self._usual_points
            ending = ending_of(contents.text, contents.last, usual_points, self._context.needed_nm)
        if not ending.seems_cut:
            self._usual_points = len(contents.last.axis)
        for row in contents.rows:
            if row.number < file.done_rows:
                continue
            own_ending = ending if row is last or ending.lacks_points else Ending()
            reading = self._dated(row, file, last, own_ending)
            if row is last and not contents.has_part_row:
                reading = replace(reading, batch_key=contents.batch_key)
            self._waiting.add(
                WaitingScan(reading, file, row.number, own_ending, self._lister.listed_at)
            )
        if contents.has_part_row:
            file.begun.setdefault(last.number + 1, file.seen)
            self._fail(
                file,
                InputError(
                    "last_line_unfinished",
                    "{path}: its last line is unfinished or damaged",
                    path=file.path,
                ),
            )

    def _dated(self, row: Row, file: WatchedFile, last: Row, ending: Ending) -> Reading:
        reading, facts, ignored = row.reading, row.facts, self._options.ignore
        day, moment = (None, None) if "time" in ignored else (facts.day, facts.time)
        seen = file.begun.setdefault(row.number, file.seen)
        # All probes of one load get the same age, so that it is never history only in part.
        is_newest = reading.sample == last.reading.sample
        made = when_made(seen, file.stamps, day, moment, is_newest, row is last)
        cut = undated = None
        if ending.is_damaged:
            cut = Problem(
                "file_cut_short", "{name} seems cut short; save the scan again", name=file.path.name
            )
        if facts.unread_time and "time" not in ignored:
            undated = Problem(
                "time_unreadable",
                "the scan's time, {unread_time!r}, cannot be read, so it may be old; "
                'have it written as 2027-01-31 14:05, or add "time" to instrument.ignore',
                unread_time=facts.unread_time[:40],
            )
        if "sample" in ignored:
            reading = replace(reading, sample=file.reader.stem, is_named=False)
        return replace(
            reading,
            made=made.span,
            aged_from=made.aged_from,
            time=made.time,
            product=None if "product" in ignored else facts.product,
            doubts=tuple(filter(None, (cut, made.doubt, undated))),
        )

    def _note_overwriting(self, file: WatchedFile) -> None:
        if file.sightings <= 1 or file.seen.latest - file.seen.earliest > _BLIND_S:
            message = Problem(
                "file_overwritten",
                "{name} was overwritten faster than the station could look, so scans may be "
                "lost; have the instrument save each scan under a new name",
                name=file.path.name,
            )
            self._loss = message, time.monotonic() + _LOSS_ALARM_S

    def _trouble(self) -> str | None:
        if self._loss and time.monotonic() < self._loss[1]:
            return self._loss[0]
        since = self._lister.listed_at - OPEN_REST * self._options.settle_s
        stalled = (
            it for it in self._waiting.values() if it.ending.seems_cut and it.found_at < since
        )
        if scan := next(stalled, None):
            return Problem(
                "file_unfinished",
                "{name} seems unfinished; check the program that saves it",
                name=scan.file.path.name,
            )
        return None
