"""The hub's database: snapshots to read, transactions to write, and statements for many rows."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Engine,
    Insert,
    QueuePool,
    Select,
    Table,
    and_,
    create_engine,
    exc,
    make_url,
    select,
    true,
)
from sqlalchemy.dialects import postgresql, sqlite

from nirmill_agent.codes import indexable
from nirmill_agent.hub.store.schema import RECORDS, hub
from nirmill_agent.records import HUB_FILE
from nirmill_agent.systemd import still_working
from nirmill_drivers.errors import InputError

PASSWORD_VARIABLE = "NIRMILL_DATABASE_PASSWORD"

#: Site and station.
Address = tuple[str, str]
#: "alone" shuts out other processes, and leaves a SQLite file's kind of log as it is.
Access = Literal["read", "write", "alone"]

_LOCK_WAIT_S = 30
_POSTGRESQL_DEFAULTS = {
    "application_name": "nirmill",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    # A server that vanished without a word is given up after half a minute.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Each setting lasts one transaction, since a pooler may give the next one another session.
# - enable_seqscan: the server would scan a table that has grown since it was last analysed.
# - The timeout frees the locks of a hub that has frozen.
# - synchronous_commit: receipts promise that results are on disk, whatever the server's setting.
_POSTGRESQL_WRITING = """SET LOCAL jit = off; SET LOCAL enable_seqscan = off;
    SET LOCAL idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'"""
_POSTGRESQL_READING = (
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL jit = off"
)
_SQLITE_SETTINGS: dict[Access, str] = {
    "read": "",
    "write": "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
    "alone": "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -100000",
}

#: Rows that all have the same columns.
Rows = Sequence[Mapping[str, Any]]


class StoreError(InputError):
    """The database is damaged, or is not one that this hub can use."""


class StoreUnavailableError(StoreError):
    """The database is away, busy or full. The same work may succeed later."""


@dataclass(frozen=True)
class Location:
    """The SQLite file in ``folder``, or else the PostgreSQL database at ``url``."""

    folder: Path | None = None
    url: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, folder_or_url: str | Path) -> Self:
        """A URL's password is kept apart from it, so that no message can show it."""
        if "://" not in str(folder_or_url):
            return cls(Path(folder_or_url))
        try:
            url = make_url(str(folder_or_url))
        except (exc.ArgumentError, ValueError):
            url = URL.create("unreadable")
        # Part of a password with an unescaped "@" would be taken for the host or the database.
        is_cut = "@" in f"{url.host}{url.database}{''.join(url.query)}"
        if url.get_backend_name() not in ("postgresql", "postgres") or is_cut:
            raise InputError(
                "bad_database_url",
                "the database's URL must look like postgresql://USER@HOST:5432/DATABASE, with "
                "any password in {password_variable}",
                password_variable=PASSWORD_VARIABLE,
            )
        password = url.password or url.normalized_query.get("password", [None])[0]
        bare = url._replace(drivername="postgresql", password=None)
        return cls(
            url=bare.difference_update_query(["password"]).render_as_string(),
            password=password,
        )

    @property
    def file(self) -> Path | None:
        return None if self.url or not self.folder else self.folder / HUB_FILE

    def __str__(self) -> str:
        return self.url or str(self.file)


class View(NamedTuple):
    """One moment of the database, limited to ``sites`` unless that is None."""

    connection: Connection
    sites: frozenset[str] | None = None

    def shows(self, site: ColumnElement[str]) -> ColumnElement[bool]:
        """The condition that belongs in every query of a table with sites."""
        return true() if self.sites is None else site.in_(sorted(self.sites))

    def among(self, table: Table, only: Address | None = None) -> ColumnElement[bool]:
        """As `shows`, and for ``only`` one station."""
        names = zip(("site", "station"), only or (), strict=False)
        return and_(self.shows(table.c.site), *(table.c[n] == indexable(it) for n, it in names))


class Store:
    """Safe to share between threads. Any number of processes may read and write at once."""

    def __init__(self, location: Location, access: Access = "write") -> None:
        self.location = location
        self._engine = _sqlite(location.file, access) if location.file else _postgresql(location)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self, sites: frozenset[str] | None = None) -> Iterator[View]:
        with self._transaction(
            "BEGIN" if self.location.file else _POSTGRESQL_READING
        ) as connection:
            yield View(connection, sites)

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction whose commit survives a power cut. Keep it short: others wait for it."""
        return self._transaction("BEGIN IMMEDIATE" if self.location.file else _POSTGRESQL_WRITING)

    def version(self) -> int:
        """A number that changes whenever a collector has stored something."""
        with self.reading() as view:
            return int(view.connection.execute(select(hub.c.commits)).scalar_one())

    def require_utf8(self, connection: Connection) -> None:
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise StoreError(
                "database_not_utf8",
                "{location}: its encoding is {encoding}, which cannot hold every sample id; "
                "make one with 'createdb --encoding UTF8 --template template0'. To move a hub's "
                "data there, use 'nirmill backup' and then 'nirmill migrate'",
                location=self.location,
                encoding=encoding,
            )

    def vacuum_into(self, file: Path) -> None:
        """Copy one moment of a SQLite store, without what has been deleted from it."""
        with self._transaction("SELECT 1") as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))

    @contextmanager
    def _transaction(self, opening: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(opening)
                yield connection
        except exc.TimeoutError:
            raise StoreUnavailableError(
                "database_busy", "{location}: is too busy; try again", location=self.location
            ) from None
        except (exc.DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            raise self._explained(getattr(error, "orig", error)) from None

    def _explained(self, error: Exception) -> StoreError:
        cause = f"{self.location}: {' '.join(str(error).split())}"
        if isinstance(error, self._engine.dialect.loaded_dbapi.OperationalError):
            advice = "the disk, that you may write the folder, and that nothing else holds the file"
            if self.location.url:
                advice = f"that the server runs, and the password in {PASSWORD_VARIABLE}"
            return StoreUnavailableError(
                "database_away", "{cause}; check {advice}", cause=cause, advice=advice
            )
        if self.location.url:
            return StoreError(
                "database_not_owned",
                "{cause}; the hub needs a database that its account owns",
                cause=cause,
            )
        return StoreError(
            "database_damaged",
            "{cause}; check the disk. If the file is damaged, start the hub on a backup or an "
            "empty folder, and it will fill itself from the stations",
            cause=cause,
        )


def lock_hub(connection: Connection) -> dict[str, int]:
    """Make the next writer wait for this one's commit. Return the last position and ids given."""
    lock = hub.update().values(commits=hub.c.commits + 1)
    return connection.execute(lock.returning(*hub.c[("position", *RECORDS)])).one()._asdict()


def _sqlite(file: Path, access: Access) -> Engine:
    def connect() -> sqlite3.Connection:
        # Python's own handling of transactions would leave reads and migrations outside them.
        connection = sqlite3.connect(
            f"{file.resolve().as_uri()}?mode={'ro' if access == 'read' else 'rwc'}",
            timeout=_LOCK_WAIT_S,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        # Text that is not UTF-8 is to fail its record's checksum, and not the whole query.
        connection.text_factory = lambda stored: stored.decode(errors="replace")
        try:
            connection.executescript(
                f"{_SQLITE_SETTINGS[access]}; SELECT 1 FROM sqlite_master LIMIT 1"
            )
        except UnicodeDecodeError:
            # SQLite's complaint quotes the damaged definition, which Python then cannot read.
            raise sqlite3.DatabaseError("malformed database schema") from None
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1)


def _postgresql(location: Location) -> Engine:
    try:
        import psycopg
    except ModuleNotFoundError:
        raise InputError(
            "no_postgresql_extra", "PostgreSQL needs an extra: pip install 'nirmill[postgresql]'"
        ) from None

    def connect() -> Any:
        assert location.url
        password = location.password or os.environ.get(PASSWORD_VARIABLE)
        options: Any = _POSTGRESQL_DEFAULTS | psycopg.conninfo.conninfo_to_dict(location.url)
        # No prepared statements: a pooler may give the next transaction another session.
        return psycopg.connect(**options, password=password, prepare_threshold=None)

    return create_engine(
        "postgresql+psycopg://", creator=connect, pool_pre_ping=True, max_overflow=15
    )


def insert_new(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert rows that are not in the table yet.

    They go straight to the driver, because SQLAlchemy takes longer over a row than the database.
    """
    if not rows:
        return
    names = list(rows[0])
    target = f"{table.name} ({', '.join(map(connection.dialect.identifier_preparer.quote, names))})"
    values = [tuple(map(row.__getitem__, names)) for row in rows]
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(names))
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({marks})", values)
        return
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in values:
            copy.write_row(row)


def put(connection: Connection, table: Table, rows: Rows, replace: bool = True) -> None:
    """Insert rows. If a row's primary key is taken, ``replace`` the stored one or else keep it."""
    if rows:
        replaced = tuple(rows[0]) if replace else ()
        connection.execute(upsert(connection.dialect.name, table, replaced), rows)


@cache
def upsert(dialect: str, table: Table, replaced: tuple[str, ...] = ()) -> Insert:
    """An insert that, on a conflict, changes only the ``replaced`` columns of the stored row."""
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    key = table.primary_key.columns.keys()
    if changes := {name: insert.excluded[name] for name in replaced if name not in key}:
        return insert.on_conflict_do_update(index_elements=key, set_=changes)
    return insert.on_conflict_do_nothing()


def chunks(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[Sequence[Any]]:
    """Read any number of rows in little memory, and ask systemd for patience meanwhile."""
    # Each piece of a stored file takes a megabyte.
    size = 20 if "content" in query.selected_columns else 2000
    with connection.execute(query.execution_options(yield_per=size)) as found:
        for rows in found.partitions():
            still_working()
            yield rows
