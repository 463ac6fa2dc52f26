"""Reads the scans of one watched file, again each time that it changes."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from nirmill_drivers.driver import Reading
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.formats import Hints
from nirmill_drivers.formats.facts import ScanFacts, scan_facts
from nirmill_drivers.formats.reading import read_source
from nirmill_drivers.formats.source import Source, stem_of
from nirmill_drivers.instruments.folder.endings import as_text, is_open
from nirmill_drivers.instruments.replay import naming_keys, readings
from nirmill_drivers.spectra import Spectra

# Stands for the file's name in sample ids until the scans are keyed. No cell can hold it.
_UNNAMED = "\0"
_FINGERPRINT_BYTES = 4096
# Of a larger table, only this much of the beginning is parsed again with each new row.
_HEAD_BYTES = 1 << 17


class Row(NamedTuple):
    """One scan, numbered from 0 within its file."""

    number: int
    reading: Reading
    facts: ScanFacts


class Contents(NamedTuple):
    """The scans in one version of a file.

    Attributes
    ----------
    rows : in a long table, only those that are new
    last : the block that holds the last scan
    text : the text that was parsed; None for other formats
    has_part_row : whether an unfinished last line had to be left out
    batch_key : identifies the file's bytes
    """

    rows: list[Row]
    last: Spectra
    text: bytes | None
    has_part_row: bool
    batch_key: str


@dataclass
class _Bookmark:
    """Where to go on reading a long table. The default is the start of the file.

    Attributes
    ----------
    head, head_rows : the table's first lines, which are parsed before the new ones to give them
        their header, and the number of scans in them
    offset, rows : the bytes and scans up to the end of the last whole row
    digest : of those bytes
    occurrences : how often each scan came among them
    """

    head: bytes = b""
    head_rows: int = 0
    offset: int = 0
    rows: int = 0
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    occurrences: Counter[str] = field(default_factory=Counter)


class FileReader:
    """Reads one file, and of a long table that grows only the new rows.

    Attributes
    ----------
    stem : scans without an id are named after this
    has_grown : whether the last `load` found the earlier bytes with more behind them
    ends_mid_line : whether the last `parse` found a file that its writer may still add to
    """

    def __init__(self, path: Path, hints: Hints, tags: tuple[str, ...]) -> None:
        self.stem = stem_of(path)
        self.has_grown = self.ends_mid_line = False
        self._path, self._hints, self._tags = path, hints, tags
        self._fingerprint: tuple[int, int] | None = None
        self._bookmark = _Bookmark()

    def load(self, size: int) -> bytes | None:
        """Return the bytes from the bookmark up to ``size``; None if they changed meanwhile."""
        try:
            with self._path.open("rb") as file:
                known, fingerprint = self._fingerprint, _fingerprint(file, size)
                has_grown = known is not None and known == _fingerprint(file, known[0])
                if self._bookmark.offset and has_grown:
                    file.seek(self._bookmark.offset)
                    data = file.read(max(0, size - self._bookmark.offset))
                else:
                    self._bookmark, data = _Bookmark(), Source.read(self._path).data[:size]
                if (
                    fingerprint != _fingerprint(file, size)
                    or os.fstat(file.fileno()).st_size < size
                ):
                    return None
        except OSError as error:
            raise InputError(
                "watched_file_unreadable",
                "{path}: {cause}; check the rights",
                path=self._path,
                cause=error.strerror,
            ) from None
        self.has_grown, self._fingerprint = has_grown, fingerprint
        return data

    def parse(self, loaded: bytes, is_known: Callable[[str], bool]) -> Contents | None:
        """Return the scans in what `load` gave; None if ``is_known`` accepts the file's key."""
        mark, digest = self._bookmark, self._bookmark.digest.copy()
        digest.update(loaded)
        batch_key = digest.hexdigest()[:32]
        data = mark.head + loaded
        text = as_text(data)
        self.ends_mid_line = text is None or is_open(text)
        if is_known(batch_key):
            return None
        parts, parsed = self._parse_whole_rows(data, is_text=text is data)
        occurrences = Counter[str]()
        rows = list(self._rows(parts, occurrences))
        if text is data and not self.ends_mid_line and (mark.head or self._find_head(data, parts)):
            mark.offset, mark.rows = mark.offset + len(loaded), mark.rows + len(rows)
            mark.digest = digest
            mark.occurrences.update(occurrences)
        return Contents(rows, parts[-1], as_text(parsed), len(parsed) < len(data), batch_key)

    def _parse_whole_rows(self, data: bytes, is_text: bool) -> tuple[list[Spectra], bytes]:
        """Return the scans and the bytes that hold them, less a last line that is unfinished."""
        try:
            return self._parse(data), data
        except InputError:
            lines = _whole_lines(data)
            if not is_text or not lines or lines == data:
                raise
            return self._parse(lines), lines

    def _parse(self, data: bytes) -> list[Spectra]:
        try:
            with naming_keys():
                return read_source(Source(self._path, data, _UNNAMED), self._hints)
        except NirmillError as error:
            raise InputError(error) from None

    def _find_head(self, data: bytes, parts: list[Spectra]) -> bool:
        """Give the bookmark a head, if this is a long, growing table whose head reads the same."""
        if not self.has_grown or len(data) < 2 * _HEAD_BYTES or len(parts) > 1:
            return False
        head = _whole_lines(data[:_HEAD_BYTES])
        try:
            [first, *others] = self._parse(head)
        except InputError:
            return False
        whole = parts[0]
        is_alike = not others and first.quantity == whole.quantity
        if is_alike and np.array_equal(first.values, whole.values[: len(first)], equal_nan=True):
            self._bookmark.head, self._bookmark.head_rows = head, len(first)
        return bool(self._bookmark.head)

    def _rows(self, parts: list[Spectra], seen: Counter[str]) -> Iterator[Row]:
        """Key each scan by its values and id: its file may be renamed, saved again or extended."""
        mark = self._bookmark
        scans = (
            scan
            for part in parts
            for scan in zip(part.values, readings(part, self._tags), scan_facts(part), strict=True)
        )
        new_scans = islice(scans, mark.head_rows, None)
        for number, (values, reading, facts) in enumerate(new_scans, mark.rows):
            sample = str(reading.sample)
            is_named = not sample.startswith(_UNNAMED)
            # The scans that an instrument rejected are all alike, so their files tell them apart.
            name = sample if is_named else self.stem if np.isnan(values).all() else ""
            digest = hashlib.sha256(values.tobytes() + name.encode()).hexdigest()[:32]
            seen[digest] += 1
            if mark.head and not is_named:
                sample = f"{_UNNAMED}:{number + 1}"
            reading = replace(
                reading,
                sample=sample.replace(_UNNAMED, self.stem),
                is_named=is_named,
                key=f"{digest}-{mark.occurrences[digest] + seen[digest]}",
            )
            yield Row(number, reading, facts)


def _whole_lines(data: bytes) -> bytes:
    return data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]


def _fingerprint(file: BinaryIO, size: int) -> tuple[int, int]:
    """Identify a file's first ``size`` bytes by those at both ends."""
    length = min(size, _FINGERPRINT_BYTES)
    return size, hash(tuple(os.pread(file.fileno(), length, at) for at in (0, size - length)))
