"""Tells which format a database has, and makes the tables of the present one."""

import hashlib
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, inspect, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import Location, StoreError
from nirmill_agent.hub.store.schema import FORMAT, hub, metadata
from nirmill_agent.hub.store.views import create_views


def format_of(connection: Connection, location: Location) -> int:
    """Return 0 for an empty database, and 2 also for format 1, which only has fewer tables."""
    tables = inspect(connection).get_table_names()
    number = 2 if "ledgers" in tables else 0
    if "format" in tables and "hub" in tables:
        number = connection.execute(select(schema.format_)).scalar_one()
    if location.file:
        number = max(number, connection.exec_driver_sql("PRAGMA user_version").scalar_one())
    if number > FORMAT:
        raise StoreError(
            "database_too_new",
            "{location}: has format {number}, newer than this nirmill reads ({format}); "
            "upgrade nirmill",
            location=location,
            number=number,
            format=FORMAT,
        )
    if tables and number < 2:
        raise StoreError(
            "foreign_database",
            "{location}: holds other tables, such as {table}; "
            "give the hub an empty database of its own",
            location=location,
            table=tables[0],
        )
    return int(number)


def create_tables(connection: Connection) -> None:
    """No hub starts on these tables until `name_hub` or a copy has added the hub's row."""
    metadata.create_all(connection, checkfirst=False)
    create_views(connection)
    connection.execute(schema.format_.insert().values(number=FORMAT))
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA user_version = {FORMAT}")


def name_hub(connection: Connection, location: Location) -> None:
    """Derive a new database's identity from its place, so that a fresh start there keeps it."""
    file, machine = location.file, ""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_text()
    place = f"{machine} {socket.gethostname()} {file.resolve() if file else location}"
    identity = hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]
    connection.execute(hub.insert().values(identity=identity, salt=secrets.token_bytes(16)))
