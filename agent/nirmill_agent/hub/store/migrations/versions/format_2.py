"""From format 1 (release 0.1.0), or from nothing: lots, the catalog, checksums and accounts.

A migration spells its tables out, so that it stays the same when a later one changes them.
"""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from nirmill_agent.hub.store.migrations.views import create_views

revision = "2"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_WORD = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    connection = op.get_bind()
    if not sa.inspect(connection).has_table("results"):
        _create_format_1()
        _insert("hub", malformed=0, salt=secrets.token_bytes(16))
    op.add_column("stations", sa.Column("journal", _WORD))
    op.add_column("stations", sa.Column("warnings", sa.Text))
    _create_records()
    _create_state()
    _create_people_and_documents()
    _create_calibrations()
    _insert("counters", identity=context.config.attributes["identity"])
    create_views(connection)
    if connection.dialect.name == "sqlite":
        # The number that 0.1.0 reads. It stays, since that release can still use the file.
        op.execute("PRAGMA user_version = 1")


def _required(name: str, kind: Any = _WORD, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _insert(table: str, **values: object) -> None:
    op.execute(sa.table(table, *map(sa.column, values)).insert().values(values))


def _create_format_1() -> None:
    op.create_table(
        "results",
        _required("id", _ID, autoincrement=False),
        *map(_required, ("site", "station", "journal")),
        _required("seq", _ID),
        _required("time"),
        _required("digest", _ID),
        sa.Column("sample", _WORD),
        sa.Column("product", _WORD),
        *map(_required, ("status", "kind", "names")),
        _required("message", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("site", "station", "journal", "seq", "time", "digest"),
        sa.Index("results_by_sample", "sample"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "axes",
        _required("id", _ID, autoincrement=False),
        _required("wavelengths_nm", sa.LargeBinary),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "spectra",
        *map(_required, ("site", "station", "journal")),
        _required("seq", _ID),
        _required("time"),
        _required("axis", _ID),
        _required("scans", sa.LargeBinary),
        sa.UniqueConstraint("site", "station", "journal", "seq", "time"),
    )
    op.create_table(
        "events",
        _required("id", _ID, autoincrement=False),
        *map(_required, ("site", "station", "journal")),
        sa.Column("number", _ID),
        *map(_required, ("time", "kind", "code")),
        _required("message", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("site", "station", "journal", "number", "time"),
        sa.Index("events_by_code", "kind", "code"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "corrections",
        *map(_required, ("site", "station", "journal")),
        _required("seq", _ID),
        _required("time"),
        _required("revision", _ID),
        _required("sample"),
        sa.UniqueConstraint("site", "station", "journal", "seq", "time", "revision", "sample"),
    )
    op.create_table(
        "ledgers",
        *map(_required, ("site", "station", "journal", "stream")),
        _required("held", sa.Text),
        _required("gone", sa.Text),
        _required("newest", _ID),
        sa.PrimaryKeyConstraint("site", "station", "journal", "stream"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "stations",
        *map(_required, ("site", "station")),
        _required("online", sa.Integer, server_default=sa.text("0")),
        sa.Column("heard", sa.Double),
        _required("clock_behind_s", sa.Double, server_default=sa.text("0")),
        sa.Column("health", sa.Text),
        sa.PrimaryKeyConstraint("site", "station"),
    )
    op.create_table(
        "hub",
        sa.Column("broker_fault", sa.Text),
        _required("malformed", _ID),
        sa.Column("last_malformed", sa.Text),
        _required("salt", sa.LargeBinary),
    )


def _create_records() -> None:
    op.create_table(
        "spectrum_seals",
        *map(_required, ("site", "station", "journal")),
        _required("seq", _ID),
        _required("time"),
        _required("digest", _ID),
        sa.Column("other_fields", sa.Text),
        sa.PrimaryKeyConstraint("site", "station", "journal", "seq", "time"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "event_seals",
        _required("id", _ID, autoincrement=False),
        _required("digest", _ID),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "lots",
        _required("id", _ID, autoincrement=False),
        *map(_required, ("site", "station", "journal")),
        _required("number", _ID),
        _required("time"),
        _required("digest", _ID),
        _required("lot"),
        _required("revision", _ID),
        sa.Column("sample", _WORD),
        _required("product"),
        _required("message", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("site", "station", "journal", "number", "time", "digest"),
        sa.Index("lots_by_id", "site", "station", "lot", "revision"),
    )
    op.create_table(
        "series",
        _required("id", _ID, autoincrement=False),
        *map(_required, ("stream", "site", "station", "product", "kind", "decision")),
        _required("holds", sa.Boolean),
        _required("records", _ID),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("stream", "site", "station", "product", "kind", "decision", "holds"),
    )
    op.create_table(
        "catalog",
        _required("position", _ID, autoincrement=False),
        _required("stream"),
        _required("record", _ID),
        _required("series", _ID),
        _required("time_ms", _ID),
        sa.PrimaryKeyConstraint("position"),
        sa.Index("catalog_by_record", "stream", "record", unique=True),
        sa.Index("catalog_by_series", "series", "position"),
        sa.Index("catalog_by_series_and_time", "series", "time_ms", "record"),
        sa.Index("catalog_by_time", "time_ms", "record", "series"),
    )
    op.create_table(
        "sample_ids",
        *map(_required, ("folded", "stream")),
        _required("time_ms", _ID),
        _required("record", _ID),
        sa.PrimaryKeyConstraint("folded", "stream", "time_ms", "record"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "amendments",
        *map(_required, ("site", "station", "journal")),
        _required("seq", _ID),
        *map(_required, ("time", "stream")),
        _required("record", _ID),
        sa.PrimaryKeyConstraint("site", "station", "journal", "seq", "time", "stream", "record"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "steps",
        _required("step", _ID, autoincrement=False),
        _required("first", _ID),
        _required("last", _ID),
        sa.PrimaryKeyConstraint("step"),
    )
    op.create_table(
        "extremes",
        _required("series", _ID),
        _required("step", _ID),
        _required("by_name", sa.Text),
        sa.PrimaryKeyConstraint("series", "step"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "counters",
        _required("identity"),
        _required("commits", _ID, server_default=sa.text("0")),
        _required("position", _ID, server_default=sa.text("0")),
        _required("results", _ID, server_default=sa.text("0")),
        _required("events", _ID, server_default=sa.text("0")),
        _required("lots", _ID, server_default=sa.text("0")),
        _required("series", _ID, server_default=sa.text("0")),
    )


def _create_state() -> None:
    op.create_table(
        "collectors",
        _required("sites"),
        _required("heard", sa.Double),
        sa.Column("broker_fault", sa.Text),
        sa.Column("free_bytes", _ID),
        sa.PrimaryKeyConstraint("sites"),
    )
    op.create_table(
        "damage",
        *map(_required, ("site", "station", "journal", "stream")),
        _required("number", _ID),
        sa.PrimaryKeyConstraint("site", "station", "journal", "stream", "number"),
    )
    op.create_table(
        "adopted",
        *map(_required, ("site", "station", "journal")),
        _required("first", _ID),
        _required("last", _ID),
        sa.PrimaryKeyConstraint("site", "station", "journal"),
    )
    op.create_table("moves", _required("identity"), sa.PrimaryKeyConstraint("identity"))
    op.create_table(
        "outlets",
        _required("name"),
        _required("position", _ID),
        sa.Column("state", sa.Text),
        sa.Column("owner", sa.Text),
        _required("touched", sa.Double),
        sa.Column("fault", sa.Text),
        sa.PrimaryKeyConstraint("name"),
    )


def _create_people_and_documents() -> None:
    op.create_table(
        "certificates",
        _required("site"),
        _required("number", _ID),
        *map(_required, ("station", "lot")),
        _required("revision", _ID),
        _required("issued"),
        _required("issued_by", sa.Text),
        _required("html", sa.Text),
        _required("digest", _ID),
        sa.PrimaryKeyConstraint("site", "number"),
        sa.UniqueConstraint("site", "station", "lot", "revision"),
    )
    op.create_table(
        "certificate_counts",
        _required("site"),
        _required("issued", _ID),
        sa.PrimaryKeyConstraint("site"),
    )
    op.create_table(
        "site_settings",
        _required("site"),
        _required("mill", sa.Text),
        _required("address", sa.Text),
        sa.Column("logo", sa.Text),
        _required("shifts", sa.Text),
        sa.PrimaryKeyConstraint("site"),
    )
    op.create_table(
        "logos",
        *map(_required, ("site", "digest")),
        _required("media_type", sa.Text),
        _required("image", sa.LargeBinary),
        sa.PrimaryKeyConstraint("site", "digest"),
    )
    op.create_table(
        "accounts",
        _required("name_key", sa.Text),
        _required("name", sa.Text),
        _required("kind", sa.Text),
        _required("role", sa.Text),
        sa.Column("sites", sa.Text),
        _required("secret_hash", sa.Text),
        sa.PrimaryKeyConstraint("name_key"),
        sa.UniqueConstraint("secret_hash"),
    )
    op.create_table(
        "sessions",
        _required("key_hash", sa.Text),
        _required("secret_hash", sa.Text),
        _required("expires", sa.Double),
        sa.PrimaryKeyConstraint("key_hash"),
    )
    op.create_table(
        "sign_in_required", _required("since", sa.Double), sa.PrimaryKeyConstraint("since")
    )
    op.create_table(
        "audit_log",
        _required("id", _ID),
        _required("time", sa.Text),
        _required("who", sa.Text),
        _required("action", sa.Text),
        _required("detail", sa.Text),
        sa.Column("site", sa.Text),
        sa.PrimaryKeyConstraint("id"),
    )


def _create_calibrations() -> None:
    op.create_table(
        "file_pieces",
        _required("digest"),
        _required("piece", _ID),
        _required("content", sa.LargeBinary),
        sa.PrimaryKeyConstraint("digest", "piece"),
    )
    op.create_table(
        "jobs",
        _required("id", _ID),
        *map(_required, ("site", "place", "kind", "started")),
        _required("started_by", sa.Text),
        _required("state"),
        _required("stage", sa.Text),
        sa.Column("share", sa.Double),
        _required("touched", sa.Double),
        sa.Column("claim", sa.Text),
        _required("request", sa.Text),
        sa.Column("outcome", sa.Text),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("claim"),
    )
    op.create_index("jobs_by_place", "jobs", ["site", "place", "id"])
    op.create_table(
        "lab_values",
        _required("id", _ID),
        *map(_required, ("site", "station", "product", "sample", "target")),
        _required("value", sa.Double),
        sa.Column("unit", sa.Text),
        sa.Column("moisture_basis", sa.Double),
        _required("scans", sa.Text),
        sa.Column("unmatched", sa.Text),
        _required("source", sa.Text),
        _required("entered"),
        _required("entered_by", sa.Text),
        sa.Column("withdrawn", sa.Text),
        sa.Column("withdrawn_by", sa.Text),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("lab_values_by_product", "lab_values", ["site", "station", "product", "id"])
    op.create_table(
        "models",
        *map(_required, ("site", "place", "id", "made")),
        _required("facts", sa.Text),
        *(sa.Column(name, sa.Text) for name in ("approval", "review", "comparison")),
        sa.PrimaryKeyConstraint("site", "place", "id"),
    )
