"""Runs the migrations that a database lacks."""

import hashlib
import logging
import socket
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, column, func, inspect, select, table

from nirmill_agent.hub.store.database import Location, Store, StoreError

#: Reading a database that is up to date never loads Alembic.
REVISIONS = ("2",)
# Any number, so long as every hub uses the same.
_MIGRATION_LOCK = 0x6E69726D


def revision_of(store: Store, connection: Connection) -> str | None:
    """Return "1" for release 0.1.0, and None for a database with no hub in it."""
    tables = inspect(connection).get_table_names()
    revision = "1" if store.location.file and "ledgers" in tables else None
    if "alembic_version" in tables:
        revision = connection.scalar(select(table("alembic_version", column("version_num"))))
    elif revision is None and tables:
        raise StoreError(
            f"{store.location}: holds other tables, such as {tables[0]}; "
            "give the hub an empty database of its own"
        )
    if store.location.file:
        number = connection.exec_driver_sql("PRAGMA user_version").scalar_one()
        revision = str(number) if number > 1 else revision
    if revision not in (None, "1", *REVISIONS):
        raise StoreError(
            f"{store.location}: has format {revision}, newer than this nirmill reads "
            f"({REVISIONS[-1]}); upgrade nirmill"
        )
    return revision


def upgrade(store: Store, copy_of: Location | None = None) -> None:
    """Migrate in one transaction, so that a kill leaves the database as it was.

    A copy gets the identity that its original would get.
    """
    with store.writing() as connection:
        if store.location.url:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        if revision_of(store, connection) == REVISIONS[-1]:
            return
        logging.getLogger("alembic").setLevel(logging.WARNING)
        from alembic import command, config

        settings = config.Config(
            attributes={"connection": connection, "identity": _identity(copy_of or store.location)}
        )
        settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        command.upgrade(settings, "head")


def _identity(location: Location) -> str:
    """Name a new database for its place: a hub that starts afresh there is still the same hub."""
    file, machine = location.file, ""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_text()
    place = f"{machine} {socket.gethostname()} {file.resolve() if file else location}"
    return hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]
