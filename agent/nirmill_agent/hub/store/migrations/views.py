"""The read-only views for reporting tools. Their names and columns are public."""

from sqlalchemy import Connection

_LOT_TAGS = ("supplier", "ticket")


class _SQLite:
    def time(self, column: str) -> str:
        return column

    def text(self, document: str, *path: str) -> str:
        return f"json_extract({document}, '$.{'.'.join(path)}')"

    number = flag = text

    def document(self, column: str) -> str:
        return f"CASE WHEN json_valid({column}) THEN {column} END"

    def each(self, document: str, name: str) -> str:
        return f"json_each({document}, '$.{name}')"

    def decimal(self, text: str) -> str:
        is_plain = (
            f"{text} GLOB '[0-9]*' AND {text} NOT GLOB '*[^0-9.]*' AND {text} NOT GLOB '*.*.*'"
        )
        return f"CASE WHEN {is_plain} THEN CAST({text} AS REAL) END"


class _PostgreSQL:
    def time(self, column: str) -> str:
        return f"CAST({column} AS timestamptz)"

    def text(self, document: str, *path: str) -> str:
        return f"({document} #>> '{{{','.join(path)}}}')"

    def number(self, document: str, *path: str) -> str:
        return f"CAST({self.text(document, *path)} AS double precision)"

    def flag(self, document: str, *path: str) -> str:
        return f"CAST({self.text(document, *path)} AS boolean)"

    def document(self, column: str) -> str:
        # One NUL in one sample id would otherwise fail every query.
        return rf"CAST(replace({column}, '\u0000', '\ufffd') AS json)"

    def each(self, document: str, name: str) -> str:
        return f"json_each({document} -> '{name}')"

    def decimal(self, text: str) -> str:
        is_plain = rf"{text} ~ '^[0-9]{{1,15}}(\.[0-9]*)?$'"
        return f"CASE WHEN {is_plain} THEN CAST({text} AS double precision) END"


def create_views(connection: Connection) -> None:
    sql = _SQLite() if connection.dialect.name == "sqlite" else _PostgreSQL()
    message = sql.document("m.message")
    common = (
        f"m.id, m.site, m.station, {sql.time('m.time')} AS time, m.sample, m.product, s.decision, "
        f"{sql.flag(message, 'simulated')} AS simulated"
    )
    graded = f"{sql.text(message, 'grade')} AS grade, {sql.number(message, 'bin')} AS bin"
    tags = ", ".join(f"{sql.text(message, 'tags', tag)} AS {tag}" for tag in _LOT_TAGS)
    tags += f", {sql.decimal(sql.text(message, 'tags', 'tonnes'))} AS tonnes"
    # A number that cannot be trusted must not end up in someone's average.
    is_trusted = (
        f"s.decision NOT IN ('outlier', 'invalid') AND {sql.text('v.value', 'status')} = 'ok'"
    )
    values = ", ".join(
        [
            "v.key AS name",
            *(
                f"CASE WHEN {is_trusted} THEN {sql.number('v.value', part)} END AS {part}"
                for part in ("value", "low", "high")
            ),
            f"{sql.text('v.value', 'unit')} AS unit",
            f"{sql.number('v.value', 'moisture_basis')} AS moisture_basis",
            f"{sql.text('v.value', 'model')} AS model",
        ]
    )
    own = {
        "result": "m.journal, m.seq",
        "lot": (
            f"m.lot, m.revision, {sql.time(sql.text(message, 'opened'))} AS opened, "
            f"{sql.flag(message, 'complete')} AS complete"
        ),
    }
    for name, columns in own.items():
        joined = (
            f"{name}s AS m JOIN catalog AS c ON c.stream = '{name}s' AND c.record = m.id "
            "JOIN series AS s ON s.id = c.series"
        )
        chosen = "s.holds AND s.kind IN ('sample', 'closed')"
        connection.exec_driver_sql(
            f"CREATE VIEW report_{name}s AS SELECT {common}, {columns}, {graded}, {tags} "
            f"FROM {joined} WHERE {chosen}"
        )
        connection.exec_driver_sql(
            f"CREATE VIEW report_{name}_values AS SELECT {common}, {values} "
            f"FROM {joined}, {sql.each(message, 'values')} AS v WHERE {chosen}"
        )
