"""Reads the scans of one watched file, again each time that it changes."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from nirmill_drivers.driver import Reading
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.formats import Hints
from nirmill_drivers.formats.facts import ScanFacts, scan_facts
from nirmill_drivers.formats.reading import read_source
from nirmill_drivers.formats.source import Source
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
    """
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
    """The end of the last whole row of a long table, and what is needed to go on from there."""

    head: bytes
    head_rows: int
    offset: int = 0
    rows: int = 0
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    occurrences: Counter[str] = field(default_factory=Counter)


class FileReader:
    """``has_grown`` says whether the last `load` found the earlier bytes with more behind them."""

    def __init__(self, path: Path, hints: Hints, tags: tuple[str, ...]) -> None:
        self.has_grown = False
        self.ends_mid_line = False
        #: Scans without an id are named after this.
        self.stem = path.stem
        self._path = path
        self._hints = hints
        self._tags = tags
        self._fingerprint: tuple[int, int] | None = None
        self._bookmark: _Bookmark | None = None

    def load(self, size: int) -> Source | None:
        """Return the first ``size`` bytes, less those before the bookmark. None if they changed."""
        try:
            with self._path.open("rb") as file:
                known = self._fingerprint
                has_grown = known is not None and known == _fingerprint(file, known[0])
                if self._bookmark and has_grown:
                    file.seek(self._bookmark.offset)
                    data = file.read(max(0, size - self._bookmark.offset))
                    source = Source(self._path, data, self.stem)
                    fingerprint = _fingerprint(file, size)
                else:
                    fingerprint = _fingerprint(file, size)
                    source = Source.read(self._path)
                    source = replace(source, data=source.data[:size])
                    self._bookmark, self.stem = None, source.stem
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
        return source

    def parse(self, source: Source, is_known: Callable[[str], bool]) -> Contents | None:
        """Return the scans in what `load` gave; None if ``is_known`` accepts the file's key."""
        mark = self._bookmark or _Bookmark(b"", 0)
        digest = mark.digest.copy()
        digest.update(source.data)
        batch_key = digest.hexdigest()[:32]
        data = mark.head + source.data
        text = as_text(data)
        self.ends_mid_line = text is None or is_open(text)
        if is_known(batch_key):
            return None
        parts, parsed = self._parse_whole_rows(data, is_text=text is data)
        occurrences = Counter[str]()
        rows = list(self._rows(parts, mark, occurrences))
        if text is data and not self.ends_mid_line and (self._bookmark or self._mark(data, parts)):
            mark = self._bookmark or mark
            mark.offset, mark.rows = mark.offset + len(source.data), mark.rows + len(rows)
            mark.digest = digest
            mark.occurrences.update(occurrences)
        has_part_row = len(parsed) < len(data)
        return Contents(rows, parts[-1], as_text(parsed), has_part_row, batch_key)

    def _parse_whole_rows(self, data: bytes, is_text: bool) -> tuple[list[Spectra], bytes]:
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

    def _mark(self, data: bytes, parts: list[Spectra]) -> bool:
        """Begin to skip old rows, if this is a growing table whose head alone reads the same."""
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
            self._bookmark = _Bookmark(head, len(first))
        return self._bookmark is not None

    def _rows(self, parts: list[Spectra], mark: _Bookmark, seen: Counter[str]) -> Iterator[Row]:
        """Key each scan, not its file, which may be renamed, saved again or extended."""
        scans = (
            scan
            for part in parts
            for scan in zip(part.values, readings(part, self._tags), scan_facts(part), strict=True)
        )
        for place, (values, reading, facts) in enumerate(scans):
            if place < mark.head_rows:
                continue
            number, sample = mark.rows + place - mark.head_rows, str(reading.sample)
            is_named = not sample.startswith(_UNNAMED)
            # The scans that an instrument rejected are all alike, so their files tell them apart.
            name = sample if is_named else self.stem if np.isnan(values).all() else ""
            digest = hashlib.sha256(values.tobytes() + name.encode()).hexdigest()[:32]
            seen[digest] += 1
            if not is_named:
                sample = f"{_UNNAMED}:{number + 1}" if mark.head else sample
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
