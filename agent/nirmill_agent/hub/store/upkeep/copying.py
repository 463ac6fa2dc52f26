"""Fills new tables from another database of any format.

Upgrading, moving to PostgreSQL and backing that up are all this one copy.
"""

from pathlib import Path

from sqlalchemy import Connection, MetaData, Table, func, select

from nirmill_agent.hub.store.database import Location, Store
from nirmill_agent.hub.store.schema import metadata
from nirmill_agent.hub.store.statements import chunks, insert_new
from nirmill_agent.hub.store.upkeep import earlier_formats
from nirmill_agent.hub.store.upkeep.creating import create_tables
from nirmill_agent.records import HUB_FILE
from nirmill_drivers.audience import progress


def copy(
    source: Connection, target: Connection, location: Location, within: str | None = None
) -> None:
    """Copy the tables at ``location``, which may lie ``within`` a schema."""
    found = MetaData(schema=within)
    found.reflect(source, only=lambda name, _: name in {*metadata.tables, *earlier_formats.TABLES})
    old = {table.name: table for table in found.tables.values()}
    is_present_format = "format" in old
    left_out = {"format"} if is_present_format else earlier_formats.CONVERTED
    for done, name in enumerate(names := sorted(old.keys() & metadata.tables.keys() - left_out)):
        progress(done, len(names))
        _copy_table(source, old[name], target, metadata.tables[name])
    progress(len(names), len(names))
    if not is_present_format:
        earlier_formats.convert(source, old, target, location)
    if target.dialect.name == "postgresql":
        target.exec_driver_sql(f"ANALYZE {', '.join(metadata.tables)}")


def copy_to_file(source: Connection, location: Location, folder: Path) -> Path:
    """Copy the database at ``location`` into a new SQLite file."""
    with Store(Location(folder), "alone") as new, new.writing() as target:
        create_tables(target)
        copy(source, target, location)
    return folder / HUB_FILE


def _copy_table(source: Connection, old: Table, target: Connection, table: Table) -> None:
    for rows in chunks(source, select(*(column for column in old.c if column.name in table.c))):
        insert_new(target, table, [row._asdict() for row in rows])
    if target.dialect.name == "postgresql" and table.autoincrement_column is not None:
        sequence = func.pg_get_serial_sequence(table.name, "id")
        target.execute(select(func.setval(sequence, func.max(table.c.id))))
