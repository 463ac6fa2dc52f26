"""Opens a store in the state that today's queries expect, whichever release wrote it last."""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import func, select

from nirmill_agent.hub.store.database import Location, Store, StoreError, View
from nirmill_agent.hub.store.folder import how_moved, prepare_folder, require_in_use
from nirmill_agent.hub.store.migrations.adoption import adopt, has_unadopted
from nirmill_agent.hub.store.migrations.upgrade import REVISIONS, revision_of, upgrade
from nirmill_agent.hub.store.records.source import HubRecords
from nirmill_agent.hub.store.schema import catalog, moves, results
from nirmill_agent.records.source import HUB_FILE
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError


def open_store(location: Location, still_working: Callable[[], object] = lambda: None) -> Store:
    """Return the store, created or migrated if need be. A hub may be running on it."""
    if location.folder:
        prepare_folder(location, location.folder)
    require_in_use(location)
    store = Store(location)
    if location.url and location.folder and (location.folder / HUB_FILE).exists():
        _require_filled(store)
    upgrade(store)
    if location.file:
        adopt(store, still_working)
    with store.reading() as view:
        _require_no_loss(location, view)
    return store


@contextmanager
def open_for_reading(location: Location) -> Iterator[Store]:
    """Yield the store without changing it. One of an earlier release is read through a copy."""
    if location.file and not location.file.is_file():
        raise InputError(f"{location.folder}: holds no {HUB_FILE}; give a hub's data folder")
    with Store(location, read_only=True) as store:
        with store.reading() as view:
            revision = revision_of(store, view.connection)
            is_current = revision == REVISIONS[-1] and not (location.file and has_unadopted(view))
            if is_current:
                _require_no_move(location, view)
        if is_current:
            yield store
            return
        if revision is None or location.url:
            raise StoreError(
                f"{location}: holds no hub's tables of this release; if it is the right database, "
                "start the hub on it, or restore it from a backup"
            )
        with tempfile.TemporaryDirectory(prefix="nirmill-") as folder:
            note(f"{location} is of an earlier release; reading a migrated copy in {folder}")
            copy_file(store, Path(folder, HUB_FILE))
            with Store(Location(Path(folder))) as copy:
                upgrade(copy, copy_of=location)
                adopt(copy, lambda: None)
                yield copy


@contextmanager
def open_records(folder_or_url: str | Path) -> Iterator[HubRecords]:
    location = Location.of(folder_or_url)
    if moved := how_moved(location):
        note(f"{moved}; these records end at that moment")
    with open_for_reading(location) as store, store.reading() as view:
        yield HubRecords(view)


def copy_file(store: Store, destination: Path) -> None:
    """Copy one moment of a SQLite store."""
    with store.reading() as view, closing(sqlite3.connect(destination)) as copy:
        source = view.connection.connection.driver_connection
        assert source
        source.backup(copy)


def _require_filled(store: Store) -> None:
    """Starting on an empty database would leave results behind, and the hub without accounts."""
    with store.reading() as view:
        if revision_of(store, view.connection) is None:
            raise StoreError(
                f"{store.location}: is empty, and {store.location.folder} holds a hub's data; "
                "move them first with 'nirmill migrate'"
            )


def _require_no_move(location: Location, view: View) -> None:
    if view.connection.execute(select(moves)).first():
        raise StoreError(f"{location}: a migration into it is not complete; run that again")


def _require_no_loss(location: Location, view: View) -> None:
    _require_no_move(location, view)
    highest = select(func.coalesce(func.max(results.c.id), 0)).scalar_subquery()
    listed = select(func.max(catalog.c.record) > highest).where(catalog.c.stream == "results")
    if view.connection.scalar(listed):
        raise StoreError(
            f"{location}: lacks results that it has stored; start the hub on a backup, or on an "
            "empty database, and it will fill itself from the stations"
        )
