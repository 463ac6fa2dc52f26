"""The tables of messages, of the catalog that finds them, and of stations.

An installation that fails goes back to release 0.1.0, which must then open the same file. That
release inserts by position, so its tables keep their columns, and what is new has its own tables.
"""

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
)

metadata = MetaData()

#: SQLite makes a row id only of a column that is declared as INTEGER.
Id = BigInteger().with_variant(Integer(), "sqlite")
#: Sorts by code point in both databases.
Word = Text().with_variant(Text(collation="C"), "postgresql")

KEY = ("site", "station", "journal", "seq", "time")
# PostgreSQL indexes no entry beyond 2,704 bytes.
_MAX_INDEXED_CHARACTERS = 256


def indexable(words: str) -> str:
    """Fit users' text to a column that finds it. PostgreSQL cannot store the character NUL."""
    return words[:_MAX_INDEXED_CHARACTERS].replace("\0", "\ufffd")


def required(name: str, kind: Any = Word, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _own_id(name: str = "id") -> Column[Any]:
    """A key that is counted in ``counters``, not by the database."""
    return Column(name, Id, primary_key=True, autoincrement=False)


def _journal(**options: Any) -> list[Column[Any]]:
    return [required(name, **options) for name in ("site", "station", "journal")]


def _key(**options: Any) -> list[Column[Any]]:
    return [*_journal(**options), required("seq", Id, **options), required("time", **options)]


# Messages, as stations sent them. A digest is the CRC-32 of its message.

results = Table(
    "results",
    metadata,
    _own_id(),
    *_key(),
    required("digest", Id),
    Column("sample", Word),  # With corrections applied; the message keeps the first id.
    Column("product", Word),
    required("status"),
    required("kind"),  # "sample", "check", or "history" for a sample that was never the latest
    required("names"),  # JSON: [targets, authenticity names]
    required("message", Text),
    UniqueConstraint(*KEY, "digest"),
    Index("results_by_sample", "sample"),
    sqlite_autoincrement=True,
)
axes = Table("axes", metadata, _own_id(), required("wavelengths_nm", LargeBinary))
spectra = Table(
    "spectra",
    metadata,
    *_key(),
    required("axis", Id),
    required("scans", LargeBinary),
    UniqueConstraint(*KEY),
)
spectrum_seals = Table(
    "spectrum_seals",
    metadata,
    *_key(primary_key=True),
    required("digest", Id),
    Column("other_fields", Text),  # JSON: what a newer station sent besides
    sqlite_with_rowid=False,
)
events = Table(
    "events",
    metadata,
    _own_id(),
    *_journal(),
    Column("number", Id),
    required("time"),
    required("kind"),
    required("code"),
    required("message", Text),
    UniqueConstraint("site", "station", "journal", "number", "time"),
    Index("events_by_code", "kind", "code"),
    sqlite_autoincrement=True,
)
event_seals = Table("event_seals", metadata, _own_id(), required("digest", Id))
corrections = Table(
    "corrections",
    metadata,
    *_key(),
    required("revision", Id),
    required("sample"),
    UniqueConstraint(*KEY, "revision", "sample"),
)
lots = Table(
    "lots",
    metadata,
    _own_id(),
    *_journal(),
    required("number", Id),
    required("time"),
    required("digest", Id),
    required("lot"),  # The id that its revisions share.
    required("revision", Id),
    Column("sample", Word),
    required("product"),
    required("message", Text),
    UniqueConstraint("site", "station", "journal", "number", "time", "digest"),
    Index("lots_by_id", "site", "station", "lot", "revision"),
)

# The catalog. All of it follows from the messages.

#: Records that are alike in all that a search can ask for, but for time and sample id.
series = Table(
    "series",
    metadata,
    _own_id(),
    required("stream"),
    required("site"),
    required("station"),
    required("product"),  # Empty for none.
    required("kind"),
    required("decision"),  # Empty for an event.
    required("holds", Boolean),
    required("records", Id),
    UniqueConstraint("stream", "site", "station", "product", "kind", "decision", "holds"),
)
#: Positions rise in the order of commits. A record moves to the end when it is amended.
catalog = Table(
    "catalog",
    metadata,
    _own_id("position"),
    required("stream"),
    required("record", Id),
    required("series", Id),
    required("time_ms", Id),
    Index("catalog_by_record", "stream", "record", unique=True),
    Index("catalog_by_time", "time_ms", "record", "series"),
    Index("catalog_by_series_and_time", "series", "time_ms", "record"),
    Index("catalog_by_series", "series", "position"),
)
#: Each present and former sample id, folded for searching.
sample_ids = Table(
    "sample_ids",
    metadata,
    required("folded", primary_key=True),
    required("stream", primary_key=True),
    required("time_ms", Id, primary_key=True),
    required("record", Id, primary_key=True),
    sqlite_with_rowid=False,
)
#: The events that correct the id of the result at a key, and the results that replace it.
amendments = Table(
    "amendments",
    metadata,
    *_key(primary_key=True),
    required("stream", primary_key=True),
    required("record", Id, primary_key=True),
    sqlite_with_rowid=False,
)
#: The positions between which the records of every ten minutes lie.
steps = Table("steps", metadata, _own_id("step"), required("first", Id), required("last", Id))
extremes = Table(
    "extremes",
    metadata,
    required("series", Id, primary_key=True),
    required("step", Id, primary_key=True),
    required("by_name", Text),  # JSON: {name: [[lowest, its result], [highest, its result]]}
    sqlite_with_rowid=False,
)
#: One row: the highest of each id and position so far. Whoever changes records locks it first.
counters = Table(
    "counters",
    metadata,
    required("identity"),  # Tells this database's receipts from another hub's.
    *(
        required(name, Id, server_default=text("0"))
        for name in ("commits", "position", "results", "events", "lots", "series")
    ),
)

# What the hub knows of stations, and of itself.

trackers = Table(
    "ledgers",
    metadata,
    *_journal(primary_key=True),
    required("stream", primary_key=True),
    required("held", Text),  # JSON: [[first, last], ...]
    required("gone", Text),
    required("newest", Id),
    sqlite_with_rowid=False,
)
stations = Table(
    "stations",
    metadata,
    required("site", primary_key=True),
    required("station", primary_key=True),
    required("online", Integer, server_default=text("0")),
    Column("heard", Double),  # Unix time, by the hub's clock, of the last sign of life
    required("clock_behind_s", Double, server_default=text("0")),
    Column("health", Text),
    # 0.1.0 names its columns in this table, so it can grow.
    Column("journal", Word),
    Column("warnings", Text),  # JSON: {code: message}
)
collectors = Table(
    "collectors",
    metadata,
    required("sites", primary_key=True),  # Joined by commas; empty for all.
    required("heard", Double),
    Column("broker_fault", Text),
    Column("free_bytes", Id),
)
hub = Table(
    "hub",
    metadata,
    Column("broker_fault", Text),  # Only 0.1.0 uses this; see ``collectors``.
    required("malformed", Id),
    Column("last_malformed", Text),
    required("salt", LargeBinary),
)
#: The span of each journal that release 0.1.0 stored, without the fields that it did not know.
adopted = Table(
    "adopted", metadata, *_journal(primary_key=True), required("first", Id), required("last", Id)
)
#: Has a row only while another hub's database is being copied into this one.
moves = Table("moves", metadata, required("identity", primary_key=True))
damage = Table(
    "damage",
    metadata,
    *_journal(primary_key=True),
    required("stream", primary_key=True),
    required("number", Id, primary_key=True),
)
