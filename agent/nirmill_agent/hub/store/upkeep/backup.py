"""Backups in generations. A new one never takes the place of one that holds more."""

import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import func, select

from nirmill_agent.files import replacing
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.store import delivery
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.database import Location, Store, StoreError
from nirmill_agent.hub.store.schema import RECORDS, accounts, audit_log, results, sessions
from nirmill_agent.hub.store.upkeep.copying import copy_to_file
from nirmill_agent.hub.store.upkeep.opening import MARKER_FILE, open_for_reading, require_in_use
from nirmill_agent.records import HUB_FILE, JOURNAL_FILE
from nirmill_agent.records.rows import Numbered
from nirmill_agent.records.sealed import label
from nirmill_drivers.errors import InputError


class _Contents(NamedTuple):
    results: int
    #: Certificates, accounts and lab values cannot be fetched again. Each has an audit entry.
    audit_entries: int
    coverage: dict[delivery.StreamKey, delivery.Coverage]
    damaged: set[Numbered]


def back_up(source: Location, destination: Path, keep: int) -> int:
    """Copy one moment of a hub's database into a folder, and return its number of results.

    The backup that was there moves to ``earlier/<its time>/``. ``keep`` counts the new one too.
    """
    if (destination / JOURNAL_FILE).exists() or (destination / MARKER_FILE).exists():
        raise InputError(
            "destination_in_use",
            "{destination}: a hub or station has run there, and its data would be lost; "
            "name a new folder, or one that holds only earlier backups",
            destination=destination,
        )
    require_in_use(source)
    with open_for_reading(source) as store, occupying(destination, "backup"):
        for leftover in destination.glob(".backup-*"):
            shutil.rmtree(leftover)
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=destination) as scratch:
            _copy(store, folder := Path(scratch))
            new, last = _contents(folder, verify=True), None
            # An unreadable backup is no reason to refuse a sound one. It still moves to "earlier".
            with suppress(InputError):
                last = _contents(destination, verify=bool(new.damaged))
            if last:
                _require_as_full(source, destination, new, last)
            _rotate(destination, folder / HUB_FILE, keep)
    if new.damaged and not last:
        raise StoreError(
            "backup_incomplete",
            "{source}: {damage}. All else is in {destination}",
            source=source,
            damage=_damage_text(new.damaged),
            destination=destination,
        )
    return new.results


def _copy(store: Store, folder: Path) -> None:
    """Make one self-contained file, which can also be read from read-only media."""
    if store.location.file:
        store.vacuum_into(folder / HUB_FILE)
    else:
        with store.reading() as view:
            copy_to_file(view.connection, store.location, folder)
    with Store(Location(folder), "alone") as copy, copy.writing() as connection:
        # A restore must not bring back a session or an account that has been ended since.
        connection.execute(sessions.delete())
        connection.execute(accounts.update().values(confirmed=False))
        # Nor must it send a station limits or a model that have been replaced or withdrawn since.
        jobs.fail_queued(
            connection, "the hub was restored from a backup; send this again if it is still wanted"
        )
        if (verdict := connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()) != "ok":
            raise StoreError(
                "backup_unsound",
                "the copy of {location} is unsound ({verdict}), so the earlier backups stay as "
                "they are; check both disks",
                location=store.location,
                verdict=verdict,
            )


def _contents(folder: Path, verify: bool) -> _Contents:
    with open_for_reading(Location(folder)) as store, store.reading() as view:
        counts = (select(func.count()).select_from(table) for table in (results, audit_log))
        stored, audited = (view.connection.execute(count).scalar_one() for count in counts)
        found = (
            delivery.find_damage(view, stream, delivery.ids(view, stream))
            for stream in RECORDS
            if verify
        )
        return _Contents(stored, audited, delivery.coverage(view), set().union(*found))


def _require_as_full(source: Location, destination: Path, new: _Contents, last: _Contents) -> None:
    if fresh := new.damaged - last.damaged:
        raise StoreError(
            "backup_source_damaged",
            "{source}: {damage}. The backup in {destination} stays as it is; "
            "to copy the rest meanwhile, name another folder",
            source=source,
            damage=_damage_text(fresh),
            destination=destination,
        )
    unheld = sum(
        new.coverage[key].held.gaps(*span).size if key in new.coverage else span[1] - span[0] + 1
        for key, covered in last.coverage.items()
        for span in covered.held
    )
    if lacking := max(unheld, last.results - new.results, last.audit_entries - new.audit_entries):
        raise StoreError(
            "backup_source_poorer",
            "{source}: lacks {lacking:,} records that the backup in {destination} holds "
            "({results:,} results against {last_results:,}), so that one stays. Restore the hub "
            "from it, or name another folder for this copy",
            source=source,
            lacking=lacking,
            destination=destination,
            results=new.results,
            last_results=last.results,
        )


def _damage_text(damaged: set[Numbered]) -> str:
    more = f" (and {len(damaged) - 1:,} more)" if len(damaged) > 1 else ""
    return (
        f"{label(*min(damaged))}{more} fails its checksum; check the disk. "
        "A running hub fetches it again if its station still holds it"
    )


def _rotate(destination: Path, copy: Path, keep: int) -> None:
    newest, earlier = destination / HUB_FILE, destination / "earlier"
    with replacing(newest) as scratch:
        copy.replace(scratch)
        if newest.exists():
            made = datetime.fromtimestamp(newest.stat().st_mtime, UTC)
            (generation := earlier / f"{made:%Y-%m-%dT%H-%M-%S.%fZ}").mkdir(
                parents=True, exist_ok=True
            )
            newest.replace(generation / HUB_FILE)
    # A generation on which a hub has been started may hold new results, so it stays.
    for generation in sorted(earlier.glob("????-??-??T*Z"), reverse=True)[keep - 1 :]:
        if not (generation / MARKER_FILE).exists():
            shutil.rmtree(generation)
