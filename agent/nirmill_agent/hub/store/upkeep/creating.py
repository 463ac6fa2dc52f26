"""Tells a database's format, and makes the present one's tables and public reporting views."""

import hashlib
import secrets
import socket
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, inspect, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import Location, StoreError
from nirmill_agent.hub.store.schema import FORMAT, hub, metadata

# How each database reads a time, and the parts of the message ``m`` and of its value ``v``.
_SQLITE = {
    "create": "CREATE VIEW",
    "time": "{}",
    "m": "CASE WHEN json_valid(m.message) THEN m.message END",
    "text": "json_extract({}, '$.{}')",
    "cast": "{0}",
    "values": "json_each({}, '$.values')",
}
_POSTGRESQL = {
    # Replacing a view keeps its grants, and the users' own views that are built on it.
    "create": "CREATE OR REPLACE VIEW",
    "time": "CAST({} AS timestamptz)",
    # One NUL in one sample id would otherwise fail every query.
    "m": r"CAST(replace(m.message, '\u0000', '\ufffd') AS json)",
    "text": "({} #>> string_to_array('{}', '.'))",
    "cast": "CAST({} AS {})",
    "values": "json_each({} -> 'values')",
}
_NUMBER = "double precision"


def create_views(connection: Connection) -> None:
    sql = _SQLITE if connection.dialect.name == "sqlite" else _POSTGRESQL

    def part(path: str, kind: str = "text", of: str = sql["m"]) -> str:
        return sql["cast"].format(sql["text"].format(of, path), kind)

    common = f"""m.id, m.site, m.station, {sql["time"].format("m.time")} AS time, m.sample,
        nullif(m.product, '') AS product, m.decision, {part("simulated", "boolean")} AS simulated"""
    tags = f"""{part("grade")} AS grade, {part("bin", _NUMBER)} AS bin,
        {part("tags.supplier")} AS supplier, {part("tags.ticket")} AS ticket, m.tonnes"""
    # A number that cannot be trusted must not end up in someone's average.
    is_trusted = (
        f"m.decision NOT IN ('outlier', 'invalid') AND {part('status', of='v.value')} = 'ok'"
    )
    numbers = ", ".join(
        f"CASE WHEN {is_trusted} THEN {part(name, _NUMBER, 'v.value')} END AS {name}"
        for name in ("value", "low", "high")
    )
    values = f"""v.key AS name, {numbers}, {part("unit", of="v.value")} AS unit,
        {part("moisture_basis", _NUMBER, "v.value")} AS moisture_basis,
        {part("model", of="v.value")} AS model"""
    own = {
        "result": "m.journal, m.number AS seq",
        "lot": f"""m.lot, m.revision, {sql["time"].format(part("opened"))} AS opened,
            {part("complete", "boolean")} AS complete""",
    }
    chosen = "WHERE m.holds AND m.kind IN ('sample', 'closed')"
    for name, columns in own.items():
        connection.exec_driver_sql(
            f"{sql['create']} report_{name}s AS SELECT {common}, {columns}, {tags} "
            f"FROM {name}s AS m {chosen}"
        )
        connection.exec_driver_sql(
            f"{sql['create']} report_{name}_values AS SELECT {common}, {values} "
            f"FROM {name}s AS m, {sql['values'].format(sql['m'])} AS v {chosen}"
        )
    # A scan of a product without lots is a load too. Once amended, it is among the lots.
    connection.exec_driver_sql(
        f"""{sql["create"]} report_loads AS SELECT {common}, {tags} FROM lots AS m {chosen}
        UNION ALL SELECT {common}, {tags} FROM results AS m {chosen} AND m.single AND m.folded <> ''
        AND NOT EXISTS (SELECT 1 FROM lots WHERE about =
            m.site || '/' || m.station || '/' || m.journal || '-' || CAST(m.number AS text))"""
    )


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
