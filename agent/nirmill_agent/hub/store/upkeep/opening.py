"""Checks a hub's data folder, and opens its store in the present format, whichever it had."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, func, inspect, select

from nirmill_agent.files import replacing
from nirmill_agent.folder_lock import occupying, unusable_folder
from nirmill_agent.hub.store.database import Location, Store, StoreError
from nirmill_agent.hub.store.records.search import in_order
from nirmill_agent.hub.store.schema import FORMAT, hub, results
from nirmill_agent.hub.store.upkeep import earlier_formats
from nirmill_agent.hub.store.upkeep.copying import copy, copy_to_file
from nirmill_agent.hub.store.upkeep.creating import create_tables, format_of, name_hub
from nirmill_agent.records import HUB_FILE, JOURNAL_FILE
from nirmill_agent.records.sealed import Records
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError

#: Shows that a hub has run in a folder.
MARKER_FILE = "hub.lock"
#: Names the database to which a folder's hub has moved.
_MOVED_FILE = "hub.moved"

log = logging.getLogger(__name__)
# Any number, so long as every hub uses the same.
_UPGRADE_LOCK = 0x6E69726D


def mark_as_used(location: Location) -> None:
    if location.file:
        location.file.with_name(MARKER_FILE).touch()


def mark_as_moved(folder: Path, destination: Location) -> None:
    (folder / _MOVED_FILE).write_text(f"{destination}\n")


def require_in_use(location: Location) -> None:
    """Refuse a folder whose hub has moved: its database is out of date, and must stay unused."""
    if moved := how_moved(location):
        raise InputError(
            "hub_moved",
            "{moved}; give that database, or delete {moved_file} to go back",
            moved=moved,
            moved_file=_MOVED_FILE,
        )


def how_moved(location: Location) -> str | None:
    marker = location.file and location.file.with_name(_MOVED_FILE)
    if not (marker and marker.exists()):
        return None
    return f"{location.folder}: its hub has moved to {marker.read_text().strip()}"


def prepare_folder(location: Location) -> None:
    """Create the folder, or refuse one that is a station's or has lost its database."""
    if (folder := location.folder) is None:
        return
    if (folder / JOURNAL_FILE).exists():
        raise InputError(
            "folder_of_station",
            "{folder}: is a station's data folder; give the hub one of its own",
            folder=folder,
        )
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o750)
    except OSError as error:
        raise unusable_folder(folder, error) from None
    file = location.file
    if file and (folder / MARKER_FILE).exists() and not (file.exists() and file.stat().st_size):
        raise StoreError(
            "hub_data_missing",
            "{location}: is empty or missing, though a hub has run here. Restore it from a "
            "backup, or delete {marker} to start afresh with what the stations still hold, and "
            "with no accounts",
            location=location,
            marker=folder / MARKER_FILE,
        )


def open_store(location: Location) -> Store:
    """Return the store, created or upgraded if need be. A hub may be running on it."""
    prepare_folder(location)
    require_in_use(location)
    if location.file and location.file.exists():
        _upgrade_file(location, location.file)
    with (store := Store(location)).writing() as connection:
        if location.url:
            store.require_utf8(connection)
            connection.execute(select(func.pg_advisory_xact_lock(_UPGRADE_LOCK)))
        if not (found := format_of(connection, location)):
            if location.url and location.folder and (location.folder / HUB_FILE).exists():
                raise StoreError(
                    "migration_needed",
                    "{location}: is empty, and {folder} holds a hub's data; "
                    "move them first with 'nirmill migrate'",
                    location=location,
                    folder=location.folder,
                )
            create_tables(connection)
            name_hub(connection, location)
        elif found < FORMAT:
            _upgrade_in_transaction(connection, location)
        highest = connection.scalar(select(func.max(results.c.id))) or 0
        if highest < _last_result(connection, location):
            raise StoreError(
                "results_missing",
                "{location}: lacks results that it has stored; start the hub on a backup, or on "
                "an empty database, and it will fill itself from the stations",
                location=location,
            )
    return store


@contextmanager
def open_for_reading(location: Location) -> Iterator[Store]:
    """Yield the store without changing it. One of an earlier release is read through a copy."""
    if location.file and not location.file.is_file():
        raise InputError(
            "not_a_hub_folder",
            "{folder}: holds no {hub_file}; give a hub's data folder",
            folder=location.folder,
            hub_file=HUB_FILE,
        )
    with ExitStack() as stack:
        store = stack.enter_context(Store(location, "read"))
        with store.reading() as view:
            if not (found := format_of(view.connection, location)):
                raise StoreError(
                    "database_empty",
                    "{location}: is empty; start the hub on it, or restore a backup",
                    location=location,
                )
            if found < FORMAT:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nirmill-")))
                note(f"{location} is of an earlier release; reading an upgraded copy in {folder}")
                copy_to_file(view.connection, location, folder)
                store = stack.enter_context(Store(Location(folder), "read"))
            else:
                _last_result(view.connection, location)
        yield store


@contextmanager
def open_records(folder_or_url: str | Path) -> Iterator[Records]:
    if moved := how_moved(location := Location.of(folder_or_url)):
        note(f"{moved}; these records end at that moment")
    with open_for_reading(location) as store, store.reading() as view:
        yield partial(in_order, view)


def _upgrade_file(location: Location, file: Path) -> None:
    """The old file is left as it was, until the finished copy takes its place."""
    with Store(location, "read") as store, store.reading() as view:
        if format_of(view.connection, location) in (0, FORMAT):
            return
    log.info("upgrading %s on a copy", file)
    with occupying(file.parent, "hub"), replacing(file) as scratch:
        work = file.with_name(".upgrading")
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(mode=0o700)
        try:
            with Store(location, "alone") as old, old.writing() as source:
                copy_to_file(source, location, work).replace(scratch)
        finally:
            shutil.rmtree(work)


def _upgrade_in_transaction(connection: Connection, location: Location) -> None:
    log.info("upgrading %s in one transaction", location)
    ours = earlier_formats.TABLES.intersection(inspect(connection).get_table_names())
    connection.exec_driver_sql("CREATE SCHEMA nirmill_before")
    for name in sorted(ours):
        connection.exec_driver_sql(f"ALTER TABLE {name} SET SCHEMA nirmill_before")
    create_tables(connection)
    copy(connection, connection, location, within="nirmill_before")
    # Without CASCADE, so that nothing of the user's own goes with them.
    tables = ", ".join(f"nirmill_before.{name}" for name in ours)
    connection.exec_driver_sql(f"DROP TABLE {tables}; DROP SCHEMA nirmill_before")


def _last_result(connection: Connection, location: Location) -> int:
    """Return the id of the last result that was stored, or refuse an unfinished copy."""
    if (last := connection.scalar(select(hub.c.results))) is None:
        raise StoreError(
            "migration_unfinished",
            "{location}: a migration into it is not complete; run that again",
            location=location,
        )
    return int(last)
