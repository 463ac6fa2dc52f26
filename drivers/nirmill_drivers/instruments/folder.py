"""Takes each scan that another program saves into a folder, exactly once."""

import hashlib
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from nirmill_drivers.driver import Context, Driver, Identity, Reading, Subject
from nirmill_drivers.errors import InputError, InstrumentError, NirmillError
from nirmill_drivers.formats.reading import read_source, spectra_files
from nirmill_drivers.formats.source import Source
from nirmill_drivers.instruments.recordings import FileOptions, readings, with_keys
from nirmill_drivers.options import Between, parse_options
from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.spectra import Spectra

# A text file cannot show that it is complete, so a doubtful one must rest this much longer.
_DOUBTFUL_REST = 5
# Stands for the file's name in sample ids until the scans are keyed. No cell can hold it.
_UNNAMED = "\0"


@dataclass(frozen=True)
class Options(FileOptions):
    settle_s: Annotated[float, Between(0, 3600)] = 2.0


class _Version(NamedTuple):
    modified_ns: int
    size: int

    @classmethod
    def of(cls, path: Path) -> "_Version | None":
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_mtime_ns, status.st_size)


@dataclass
class _File:
    version: _Version
    # On our own clock, since a file server's may be wrong.
    found_at: float
    due_at: float
    is_done: bool = False
    was_doubted: bool = False
    was_reported: bool = False


class FolderDriver(Driver):
    """Never writes to the folder: the journal remembers each scan, by its content."""

    recorded = True

    def __init__(self, options: Mapping[str, Any], context: Context) -> None:
        self._options = parse_options(Options, options, "instrument", context.base_dir)
        self._hints = self._options.hints(context)
        self._is_taken = context.is_taken
        self._files: dict[Path, _File] = {}
        self._ready = deque[tuple[Path, _File]]()
        self._pending = deque[Reading]()
        self._list_at = 0.0
        self._usual_points = 0

    def open(self, timeout_s: float) -> Identity:
        self._list()
        return Identity(serial=None)

    def read(self, subject: Subject, timeout_s: float) -> Reading | None:
        deadline = Deadline(timeout_s / 2)
        if not (self._pending or self._ready) and time.monotonic() >= self._list_at:
            self._list()
        while deadline.left_s and (self._pending or self._ready):
            if not self._pending:
                self._load(*self._ready.popleft())
            elif self._is_taken(str(self._pending[0].key)):
                self._pending.popleft()
            else:
                return self._pending[0]
        return None

    def committed(self, reading: Reading) -> None:
        if self._pending and self._pending[0].key == reading.key:
            self._pending.popleft()

    def _list(self) -> None:
        """Poll, because change notifications do not cross network shares."""
        started = time.monotonic()
        try:
            versions = {path: _Version.of(path) for path in spectra_files(self._options.path)}
        except OSError as error:
            raise InstrumentError(
                f"the folder {self._options.path} cannot be read ({error.strerror}); "
                "check instrument.path, and that the share is mounted"
            ) from None
        now = time.monotonic()
        known, self._files = self._files, {}
        for path, version in versions.items():
            if version is not None:
                is_same = path in known and known[path].version == version
                due_at = now + self._options.settle_s
                self._files[path] = known[path] if is_same else _File(version, now, due_at)
        due = [
            item for item in self._files.items() if not item[1].is_done and item[1].due_at <= now
        ]
        self._ready = deque(sorted(due, key=lambda item: item[1].version.modified_ns))
        # However large the folder, listing it takes a tenth of the time at most.
        self._list_at = now + 9 * (now - started)

    def _load(self, path: Path, file: _File) -> None:
        try:
            source = Source.read(path)
        except InputError:
            # Its writer may still hold a lock, so keep trying, but say so only once.
            file.due_at = time.monotonic() + self._options.settle_s
            if file.was_reported or _Version.of(path) != file.version:
                return
            file.was_reported = True
            raise
        batch_key = hashlib.sha256(source.data).hexdigest()[:32]
        # One file is read in any case, to learn how many points are usual.
        is_known = self._usual_points and self._is_taken(batch_key)
        file.is_done = True
        if is_known:
            return
        try:
            parts = read_source(replace(source, stem=_UNNAMED), self._hints)
        except NirmillError as error:
            if _Version.of(path) == file.version:
                raise InputError(with_keys(error)) from None
            return
        if _Version.of(path) != file.version:
            return
        if not file.was_doubted and self._may_be_unfinished(source, parts[-1]):
            file.is_done, file.was_doubted = False, True
            file.due_at = time.monotonic() + _DOUBTFUL_REST * self._options.settle_s
            return
        self._usual_points = len(parts[-1].axis)
        *scans, last = (replace(it, found_at=file.found_at) for it in _keyed(parts, source.stem))
        self._pending.extend([*scans, replace(last, batch_key=batch_key)])

    def _may_be_unfinished(self, source: Source, last: Spectra) -> bool:
        is_text = b"\0" not in source.data[:512]
        is_cut = source.data[-1:] not in b"\r\n=" or len(last.axis) < self._usual_points
        return is_text and is_cut


def _keyed(parts: list[Spectra], stem: str) -> Iterator[Reading]:
    """Key each scan, not its file, which may be renamed, saved again or extended."""
    seen = Counter[str]()
    for part in parts:
        for values, reading in zip(part.values, readings(part), strict=True):
            sample = str(reading.sample)
            own_id = "" if sample.startswith(_UNNAMED) else sample
            digest = hashlib.sha256(values.tobytes() + own_id.encode()).hexdigest()[:32]
            seen[digest] += 1
            key = f"{digest}-{seen[digest]}"
            yield replace(reading, sample=sample.replace(_UNNAMED, stem), key=key)
