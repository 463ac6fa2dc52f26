"""Reads and writes many rows at once, which SQLite and PostgreSQL each do in their own way."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, Select, Table
from sqlalchemy.dialects import postgresql, sqlite

from nirmill_agent.systemd import still_working

#: Rows that all have the same columns.
Rows = Sequence[Mapping[str, Any]]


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
