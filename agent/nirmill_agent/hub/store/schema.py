"""Every table of the hub."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
    true,
)

from nirmill_agent.protocol.wire import Stream

#: Raise it with any change here, and teach `earlier_formats` to read the format before.
FORMAT = 3
#: A result's first scores and values, by which a trend is thinned.
CHARTED = tuple(f"charted_{index}" for index in range(12))

metadata = MetaData()
# SQLite makes a row id only of a column that is declared as INTEGER.
_Whole = BigInteger().with_variant(Integer(), "sqlite")
# Sorts by code point in both databases.
_Word = Text().with_variant(Text(collation="C"), "postgresql")
_ZERO = text("0")
_OWN_FILTERS = {"results": ["single"], "lots": ["revision", "supplier", "ticket"]}


def _required(*names: str, kind: Any = _Word, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, **options) for name in names]


def _optional(*names: str, kind: Any = _Word) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _key(*names: str, kind: Any = _Word) -> list[Column[Any]]:
    return _required(*names, kind=kind, primary_key=True, autoincrement=False)


def _where_set(table: str, *columns: str) -> Index:
    """An index of the few rows that have its first column."""
    is_set = text(f"{columns[0]} IS NOT NULL")
    return Index(f"{table}_by_{columns[0]}", *columns, sqlite_where=is_set, postgresql_where=is_set)


def _records(name: Stream, *own: Column[Any]) -> Table:
    """A row holds a message whole, and what `rows.columns_of` says of it.

    Each index ends in the columns that a search filters by, so that a rare combination costs a
    walk through one index, and not through the messages.
    """
    filters = ("product", "decision", "kind", "holds", *_OWN_FILTERS.get(name, ()))
    names = ("folded", "former", *(("supplier", "ticket") if name == "results" else ()))
    charted = [column.name for column in own if column.name in CHARTED]
    return Table(
        name,
        metadata,
        *_key("id", kind=_Whole),
        # It rises in the order of commits, and is the API's cursor.
        *_required("position", "time_ms", kind=_Whole),
        *_required("place", "site", "station", "journal", "time"),
        *_optional("number", kind=_Whole),
        *_optional("sample", "folded", "former", "product", "decision", "kind", "about"),
        *_optional("holds", "history", kind=Boolean),
        *own,
        *_optional("checksum", kind=_Whole),
        *_required("amendments", "message", kind=Text),
        Index(f"{name}_by_place", "place"),
        Index(f"{name}_by_position", "position", "id", "time_ms", "site", "station", *filters),
        Index(f"{name}_by_time", "time_ms", "id", "site", "station", *filters, *names),
        Index(
            f"{name}_by_station", "station", "site", "time_ms", "id", "position", *filters, *charted
        ),
        Index(f"{name}_by_sample", "folded", "time_ms", "id", "position"),
        *(_where_set(name, column) for column in ("former", "about")),
        *([] if name == "events" else [_where_set(name, "bin", "site", "binned_ms")]),
        *([_where_set(name, "analysed", "site", "station", "product")] if name == "lots" else []),
    )


#: A supplier or ticket is cut to this many letters where its record would not fit an index.
SHORT_TAG_LENGTH = 80


def _load() -> list[Column[Any]]:
    """The supplier and the ticket are folded, and empty where there is none."""
    return [
        *_optional("supplier", "ticket"),
        *_optional("tonnes", kind=Double),
        *_optional("simulated", kind=Boolean),
        *_optional("bin", "binned_ms", kind=_Whole),
    ]


results = _records(
    "results", *_optional("single", kind=Boolean), *_load(), *_optional(*CHARTED, kind=Double)
)
# Finds the single results for a summary, without a walk through all of a stream's scans.
Index(
    "results_single",
    *results.c["single", "time_ms", "id", "site", "station", "product", "holds", "folded"],
    *results.c["decision", "supplier", "ticket"],
    sqlite_where=text("single = 1"),
    postgresql_where=text("single"),
)
#: A failed or doubtful result that is a load by itself. A query must use these exact words
#: for the partial index to serve it.
FAILED_SINGLE = "single AND folded != '' AND decision IN ('fail', 'outlier')"
Index(
    "results_failed",
    results.c.position,
    sqlite_where=text(FAILED_SINGLE),
    postgresql_where=text(FAILED_SINGLE),
)
events = _records("events")
#: Each revision is a row. Those of one lot have the same ``about``.
lots = _records(
    "lots",
    *_optional("lot"),
    *_optional("revision", kind=_Whole),
    *_optional("analysed", kind=Boolean),  # Set only if it was settled with lab values.
    *_load(),
)
RECORDS: dict[Stream, Table] = {"results": results, "events": events, "lots": lots}

#: A spectrum is a message of its own, which may come before its result.
spectra = Table(
    "spectra",
    metadata,
    *_key("place", "time"),
    *_required("axis", "checksum", kind=_Whole),
    *_optional("other_fields", kind=Text),  # JSON: what a newer station sent besides
    *_required("scans", kind=LargeBinary),
)
axes = Table(
    "axes", metadata, *_key("id", kind=_Whole), *_required("wavelengths_nm", kind=LargeBinary)
)
products = Table("products", metadata, *_key("site", "product"))
#: The records that fail their checksum, until their stations have sent them again.
damage = Table(
    "damage", metadata, *_key("site", "station", "journal", "stream"), *_key("number", kind=_Whole)
)

stations = Table(
    "stations",
    metadata,
    *_key("site", "station"),
    *_required("online", kind=Integer, server_default=_ZERO),
    *_optional("heard", kind=Double),  # Unix time, by the hub's clock, of the last sign of life
    *_required("clock_behind_s", kind=Double, server_default=_ZERO),
    *_optional("health", "warnings", kind=Text),  # JSON
    *_optional("journal"),
)
#: The times, by the hub's clock, between which it did not hear from a station.
outages = Table(
    "outages",
    metadata,
    *_key("site", "station"),
    *_key("began", kind=Double),
    *_required("ended", kind=Double),
)
#: The failures that someone has seen, each by its lot's ``about`` and ``time_ms``.
acknowledged = Table("acknowledged", metadata, *_key("about"), *_key("time_ms", kind=_Whole))
#: When each bin was last emptied.
emptied = Table(
    "emptied",
    metadata,
    *_key("site"),
    *_key("bin", kind=_Whole),
    *_required("time_ms", kind=_Whole),
)
#: Which numbers of each stream are held or gone, as JSON: [[first, last], ...]
ledgers = Table(
    "ledgers",
    metadata,
    *_key("site", "station", "journal", "stream"),
    *_required("held", "gone", kind=Text),
    *_required("newest", kind=_Whole),
)

format_ = Table("format", metadata, *_key("number", kind=Integer))
#: One row, which a database lacks only while it is being filled from another.
hub = Table(
    "hub",
    metadata,
    *_required("identity"),  # Tells this database's receipts from another hub's.
    *_required("salt", kind=LargeBinary),
    # The counts of commits and bad messages, the last position, and each stream's last id.
    *_required("commits", "malformed", "position", *RECORDS, kind=_Whole, server_default=_ZERO),
    *_optional("last_malformed", kind=Text),
)
collectors = Table(
    "collectors",
    metadata,
    *_key("sites"),  # Joined by commas; empty for all.
    *_required("heard", kind=Double),
    *_optional("broker_fault", kind=Text),
    *_optional("free_bytes", kind=_Whole),
)
outlets = Table(
    "outlets",
    metadata,
    *_key("name"),
    *_required("position", kind=_Whole),
    *_required("touched", kind=Double),
    *_optional("state", "owner", kind=Text),
)
#: The messages that an outlet has yet to deliver. One that is never ``due`` is put aside.
outbox = Table(
    "outbox",
    metadata,
    Column("id", _Whole, primary_key=True),
    *_required("outlet", "recipient"),
    *_optional("site"),
    *_required("subject", "content", kind=Text),
    *_required("made", kind=Double),
    *_required("tries", kind=Integer, server_default=_ZERO),
    *_optional("due", kind=Double),
    *_optional("fault", kind=Text),
    Index("outbox_by_lane", "outlet", "recipient", "id", "due"),
)

accounts = Table(
    "accounts",
    metadata,
    *_key("name_key", kind=Text),
    *_required("name", "kind", "role", kind=Text),
    *_optional("sites", kind=Text),  # Joined by spaces; null for all sites.
    *_required("secret_hash", kind=Text, unique=True),
    # False in a backup, since the account may have been removed after that was made.
    *_required("confirmed", kind=Boolean, server_default=true()),
)
sessions = Table(
    "sessions",
    metadata,
    # A new password has a new hash, so no earlier session finds its account any more.
    *_key("key_hash", kind=Text),
    *_required("secret_hash", kind=Text),
    *_required("expires", kind=Double),
)
#: Has a row once the hub has had an account or token.
sign_in_required = Table("sign_in_required", metadata, *_key("since", kind=Double))
audit_log = Table(
    "audit_log",
    metadata,
    Column("id", _Whole, primary_key=True),
    *_required("time", "who", "action", "detail", kind=Text),
    *_optional("site", kind=Text),
)

certificates = Table(
    "certificates",
    metadata,
    *_key("site"),
    *_key("number", kind=_Whole),
    *_required("station", "lot", "issued"),
    *_required("revision", "digest", kind=_Whole),
    *_required("issued_by", "html", kind=Text),
    UniqueConstraint("site", "station", "lot", "revision"),
)
site_settings = Table(
    "site_settings",
    metadata,
    *_key("site"),
    *_required("mill", "address", kind=Text),
    *_optional("logo", kind=Text),
    *_required("shifts", kind=Text),
    *_required("language", kind=Text, server_default="en"),
)
#: A logo that was replaced stays, since certificates that were issued show it.
logos = Table(
    "logos",
    metadata,
    *_key("site", "digest"),
    *_required("media_type", kind=Text),
    *_required("image", kind=LargeBinary),
)

file_pieces = Table(
    "file_pieces",
    metadata,
    *_key("digest"),
    *_key("piece", kind=_Whole),
    *_required("stored", kind=Double, server_default=_ZERO),  # Unix time
    *_required("content", kind=LargeBinary),
)
jobs = Table(
    "jobs",
    metadata,
    Column("id", _Whole, primary_key=True),
    *_required("site", "place", "kind", "started", "state"),
    *_required("started_by", "stage", "request", kind=Text),
    *_optional("share", kind=Double),
    *_required("touched", kind=Double),
    Column("claim", Text, unique=True),  # While live: keeps the same work from starting twice.
    *_optional("outcome", kind=Text),
    Index("jobs_by_place", "site", "place", "id"),
)
lab_values = Table(
    "lab_values",
    metadata,
    Column("id", _Whole, primary_key=True),
    *_required("site", "station", "product", "sample", "target", "entered"),
    *_required("value", kind=Double),
    *_optional("moisture_basis", kind=Double),
    *_required("scans", kind=Text),  # The ids of results, joined by spaces.
    *_required("source", "entered_by", kind=Text),
    *_optional("unit", "unmatched", "withdrawn", "withdrawn_by", kind=Text),
    Index("lab_values_by_product", "site", "station", "product", "id"),
)
models = Table(
    "models",
    metadata,
    *_key("site", "place", "id"),
    *_required("made"),
    *_required("facts", kind=Text),
    *_optional("approval", "review", "comparison", kind=Text),
)
