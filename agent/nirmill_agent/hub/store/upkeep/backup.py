"""Backups in generations. A new one never takes the place of one that holds more."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import func, select

from nirmill_agent.files import replacing
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.store import delivery
from nirmill_agent.hub.store.database import Location, Store, StoreError
from nirmill_agent.hub.store.folder import MARKER_FILE, require_in_use
from nirmill_agent.hub.store.migrations.opening import copy_file, open_for_reading
from nirmill_agent.hub.store.people.accounts import sessions
from nirmill_agent.hub.store.people.audit import audit_log
from nirmill_agent.hub.store.schema import results
from nirmill_agent.hub.store.upkeep.damage import Damaged, check_all
from nirmill_agent.hub.store.upkeep.moving import move
from nirmill_agent.records.source import HUB_FILE, JOURNAL_FILE
from nirmill_drivers.errors import InputError

_EARLIER = "earlier"
_SCRATCH = ".backup-"


class _Contents(NamedTuple):
    results: int
    #: Certificates, accounts and lab values cannot be fetched again. Each has an audit entry.
    audit_entries: int
    coverage: dict[delivery.StreamKey, delivery.Coverage]
    damaged: set[Damaged]


def back_up(source: Location, destination: Path, keep: int) -> int:
    """Copy one moment of a hub's database into a folder, and return its number of results.

    The backup that was there moves to ``earlier/<its time>/``. ``keep`` counts the new one too.
    """
    if (destination / JOURNAL_FILE).exists() or (destination / MARKER_FILE).exists():
        raise InputError(
            f"{destination}: a hub or station has run there, and its data would be lost; "
            "name a new folder, or one that holds only earlier backups"
        )
    require_in_use(source)
    with open_for_reading(source) as store, occupying(destination, "backup"):
        for leftover in destination.glob(f"{_SCRATCH}*"):
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=destination) as scratch:
            copy = _copy(store, Path(scratch))
            new, last = _contents(Path(scratch), verify=True), _last(destination)
            if last:
                _require_as_full(source, destination, new, last)
            _rotate(destination, copy, keep)
    if new.damaged and not last:
        raise StoreError(f"{source}: {_damage_text(new.damaged)}. All else is in {destination}")
    return new.results


def _copy(store: Store, folder: Path) -> Path:
    if store.location.file:
        copy_file(store, folder / HUB_FILE)
    else:
        move(store, Location(folder))
    try:
        with closing(sqlite3.connect(folder / HUB_FILE)) as copy:
            # A restore must not bring back a session that has been ended since.
            with copy:
                copy.execute(f"DELETE FROM {sessions.name}")
            # One self-contained file, which can also be read from read-only media.
            copy.execute("PRAGMA journal_mode = DELETE")
            (verdict,) = copy.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise StoreError(
            f"the copy of {store.location} is unsound ({verdict}), so the earlier backups stay "
            "as they are; check both disks"
        )
    return folder / HUB_FILE


def _contents(folder: Path, verify: bool) -> _Contents:
    with open_for_reading(Location(folder)) as store, store.reading() as view:
        stored, audited = (
            view.connection.execute(select(func.count()).select_from(table)).scalar_one()
            for table in (results, audit_log)
        )
        damaged = set(check_all(view) if verify else ())
        return _Contents(stored, audited, delivery.coverage(view), damaged)


def _last(destination: Path) -> _Contents | None:
    """An unreadable backup is no reason to refuse a sound one. It still moves to ``earlier``."""
    try:
        return _contents(destination, verify=False)
    except InputError:
        return None


def _require_as_full(source: Location, destination: Path, new: _Contents, last: _Contents) -> None:
    if new.damaged and (fresh := new.damaged - _contents(destination, verify=True).damaged):
        raise StoreError(
            f"{source}: {_damage_text(fresh)}. The backup in {destination} stays as it is; "
            "to copy the rest meanwhile, name another folder"
        )
    lacking = sum(
        new.coverage[key].held.gaps(*span).size if key in new.coverage else span[1] - span[0] + 1
        for key, covered in last.coverage.items()
        for span in covered.held
    )
    lacking = max(lacking, last.results - new.results, last.audit_entries - new.audit_entries)
    if lacking:
        raise StoreError(
            f"{source}: lacks {lacking:,} records that the "
            f"backup in {destination} holds ({new.results:,} results against {last.results:,}), "
            "so that one stays. Restore the hub from it, or name another folder for this copy"
        )


def _damage_text(damaged: set[Damaged]) -> str:
    more = f" (and {len(damaged) - 1:,} more)" if len(damaged) > 1 else ""
    return (
        f"{min(damaged, key=str)}{more} fails its checksum; check the disk. "
        "A running hub fetches it again if its station still holds it"
    )


def _rotate(destination: Path, copy: Path, keep: int) -> None:
    newest, earlier = destination / HUB_FILE, destination / _EARLIER
    with replacing(newest) as scratch:
        copy.replace(scratch)
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        if newest.exists():
            made = datetime.fromtimestamp(newest.stat().st_mtime, UTC)
            generation = earlier / f"{made:%Y-%m-%dT%H-%M-%S.%fZ}"
            generation.mkdir(parents=True, exist_ok=True)
            newest.replace(generation / HUB_FILE)
    generations = sorted(earlier.glob("????-??-??T*Z"), reverse=True)
    # One on which a hub has been started is no longer ours to delete.
    for generation in generations[keep - 1 :]:
        if not (generation / MARKER_FILE).exists():
            shutil.rmtree(generation)
