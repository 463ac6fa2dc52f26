"""Copies a journal's sound rows into a new file. That is its upgrade, and also its salvage."""

import secrets
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from nirmill_agent.files import replacing
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records import JOURNAL_FILE
from nirmill_agent.records.rows import NUMBER, Row
from nirmill_agent.records.sealed import (
    DamagedRecordError,
    Records,
    Sealed,
    SealedSpectrum,
    seal_spectrum,
    verified,
)
from nirmill_agent.station.journal.tables import FORMAT, SCANS, SEALED, Tables, connect, create
from nirmill_agent.systemd import still_working
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError

#: The folders that tell of damage. The station keeps an alarm up until they are removed.
ASIDE_PATTERN = "damaged-*"
#: Holds a damaged journal until its salvage is complete.
SALVAGING = "salvaging"
# Strides grow while rows stay unreadable; this many tries cross a million rows.
_MAX_FAILURES_IN_A_ROW = 12_000
_FAULTS = (sqlite3.DatabaseError, DamagedRecordError, MemoryError, LookupError, ValueError)

# For each format: the columns that are read of a table, and the query for a result's spectrum.
_SUM = "(SELECT checksum FROM checksums WHERE subject = '{}' AND item = +{})".format
_OLD = "site, station, journal, {}, time, message, '', {}".format
_OLD_SPECTRUM = """SELECT wavelengths_nm, scans, {} FROM results
    CROSS JOIN spectra USING (site, station, journal, seq, time)
    CROSS JOIN axes ON axis = axes.id WHERE results.id = ?""".format
_LAYOUTS: dict[int, dict[str, str]] = {
    1: {
        "results": _OLD("seq", "digest"),
        "events": _OLD("number", "NULL"),
        "state": "key, CAST(value AS TEXT), NULL",
        "spectrum": _OLD_SPECTRUM("NULL"),
    },
    2: {
        "results": _OLD("seq", "digest"),
        "events": _OLD("number", _SUM("events", "id")),
        "lots": _OLD("number", "checksum"),
        "state": f"key, CAST(value AS TEXT), {_SUM('state', 'key')}",
        "spectrum": _OLD_SPECTRUM(_SUM("spectra", "results.id")),
    },
    3: {
        **dict.fromkeys(NUMBER, SEALED),
        "state": "key, value, checksum",
        "spectrum": f"SELECT {SCANS} FROM spectra JOIN axes ON axis = id WHERE result = ?",
    },
}
_PLAIN = {"journals": "journal, site, station, seq", "taken": "key", "commands": "id"}


def upgrade(path: Path) -> None:
    """Replace a journal of an earlier format. The old file is left as it was until then."""
    with replacing(path) as scratch, closing(connect(path, "rw")) as old:
        # This shuts out other readers, and closing then leaves no log beside the new file.
        old.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        if _copy(old, path, scratch):
            raise DamagedRecordError("journal_unsound", "it is damaged")


def salvage(folder: Path, why: str) -> None:
    """Set the journal aside, and copy what is sound. After a kill, a second call finishes that."""
    work, journal = folder / SALVAGING, folder / JOURNAL_FILE
    work.mkdir(exist_ok=True)
    if not (damaged := work / JOURNAL_FILE).exists():
        for file in sorted(folder.glob(f"{JOURNAL_FILE}-*")):
            file.rename(work / file.name)
        journal.touch()
        journal.rename(damaged)
    if not journal.exists():
        with replacing(journal) as scratch, closing(connect(damaged)) as old:
            _copy(old, damaged, scratch, salvaged=why)
    name = f"{datetime.now(UTC):%Y%m%d}-{secrets.token_hex(2)}"
    work.rename(folder / ASIDE_PATTERN.replace("*", name))


@contextmanager
def reading(path: Path) -> Iterator[Records]:
    """Yield one unchanging view of a journal, also while a station writes to it."""
    try:
        with ExitStack() as stack:
            tables, faults = stack.enter_context(closing(connect(path))), 0
            tables.execute("BEGIN")
            if tables.format(path) < FORMAT:
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), JOURNAL_FILE)
                note(f"{path} is of an earlier release; reading an upgraded copy in {copy.parent}")
                faults = _copy(tables, path, copy)
                tables = stack.enter_context(closing(connect(copy)))
            yield tables.find
            if faults:
                raise DamagedRecordError(
                    "journal_rows_left_out",
                    "{path}: what fails its checksum was left out",
                    path=path,
                )
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise InputError(
            "journal_unreadable",
            "{path}: {error}; check that you may read and write the folder. A station salvages a "
            "damaged journal when it starts",
            path=path,
            error=error,
        ) from None


def _copy(old: Tables, path: Path, scratch: Path, **state: Any) -> int:
    """Fill a new journal at ``scratch``, and return how often something had to be left out."""
    if shutil.disk_usage(scratch.parent).free < (needed := path.stat().st_size):
        raise OSError(f"a copy in {scratch.parent} needs {needed / 1e6:,.0f} MB of free room")
    source = _Source(old, path)
    with create(scratch) as new, new:
        for table, columns in _PLAIN.items():
            for _, *values in source.rows(table):
                new.insert(table, "IGNORE", **dict(zip(columns.split(", "), values, strict=True)))
        for stream in NUMBER:
            for row, spectrum in source.records(stream):
                with source.skipping(sqlite3.IntegrityError):
                    new.add(stream, row, spectrum)
                # The row that lists this record's journal may be among the damaged ones.
                origin = {name: row.message[name] for name in ("journal", "site", "station")}
                new.insert("journals", "IGNORE", **origin)
        for _, key, text, checksum in source.rows("state"):
            with source.skipping(*_FAULTS):
                state.setdefault(str(key), msgspec.json.decode(verified(text, checksum, key)))
        # Format 2 kept the cursors of lots apart.
        state["cursors"] = state.get("cursors", []) + state.pop("lot_cursors", [])
        for key, value in state.items():
            new.save_state(key, value)
    return source.faults


class _Source:
    """Reads a journal of any format, and steps over what cannot be read or is unsound."""

    def __init__(self, tables: Tables, path: Path) -> None:
        self._tables, self.faults = tables, 0
        self._layout: dict[str, str] = {}
        with self.skipping(*_FAULTS):
            # This lets SQLite read a file that is shorter than its header says.
            tables.execute("PRAGMA writable_schema = ON")
            self._layout = _PLAIN | _LAYOUTS[tables.format(path)]

    def records(self, stream: Stream) -> Iterator[tuple[Row, SealedSpectrum | None]]:
        """Yield the sound records. A result whose spectrum is damaged comes without it."""
        for found in self.rows(stream):
            row = spectrum = None
            with self.skipping(*_FAULTS):
                row = Sealed(stream, *found).open()
                if stream == "results":
                    for scans in self._tables.execute(self._layout["spectrum"], found[:1]):
                        spectrum = seal_spectrum(
                            Sealed(stream, *found, *scans).spectrum(row.message)
                        )
            if row:
                yield row, spectrum

    def rows(self, table: str) -> Iterator[Any]:
        """Read one row at a time, so that a damaged page hides only its own rows."""
        columns, after, failures, read = self._layout.get(table), 0, 0, 0
        query = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
        while columns and failures < _MAX_FAILURES_IN_A_ROW:
            found = (after,)
            with self.skipping(*_FAULTS):
                found = self._tables.execute(query, (after,)).fetchone()
            if found is None:
                # A damaged page can also hide rows, which the table's index still counts.
                with self.skipping(*_FAULTS):
                    self.faults += read != self._tables.value(f"SELECT count(*) FROM {table}")
                return
            if found[0] > after:
                after, failures, read = found[0], 0, read + 1
                yield found
            else:
                after, failures = after + 1 + failures // 64, failures + 1
            if after % 1000 == 0:
                still_working()

    @contextmanager
    def skipping(self, *faults: type[Exception]) -> Iterator[None]:
        try:
            yield
        except faults:
            self.faults += 1
