"""Finding past results, a page at a time, and everything that is recorded about one."""

import io
import sqlite3
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nirmill_agent.csv_table import write_csv
from nirmill_agent.hub.web.fleet import Row
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.records.export import Selection, export_table
from nirmill_agent.records.tables import key_of, load_spectrum, reading
from nirmill_drivers.errors import InputError

PAGE_SIZE = 50
MAX_SAMPLE_IDS = 200
_CSV_CHUNK_ROWS = 500


@dataclass(frozen=True)
class Search(Selection):
    """``sample`` is what was typed, and ``sample_ids`` are the ids that it stands for."""

    sample_ids: tuple[str, ...] = ()

    def where(self) -> tuple[str, list[str]]:
        rest = Selection(self.site, self.station, None, self.product, self.since, self.until)
        condition, parameters = rest.where()
        if self.sample is None:
            return condition, parameters
        ids = self.sample_ids or (self.sample,)
        return f"{condition} AND sample IN ({', '.join('?' * len(ids))})", [*parameters, *ids]


class Page(NamedTuple):
    rows: list[Row]
    has_more: bool


class Record(NamedTuple):
    spectrum: Spectrum | None
    reference_time: str | None
    corrections: list[Event]
    same_sample: list[Row]


def parse_search(database: sqlite3.Connection, query: Mapping[str, str]) -> Search:
    site, _, station = query.get("station", "").partition("/")
    sample = query.get("sample", "").strip()
    since, until = _day(query.get("since")), _day(query.get("until"))
    if since and until and since > until:
        raise InputError("The first day is after the last. Swap the two dates.")
    return Search(
        site=site or None,
        station=station or None,
        sample=sample or None,
        product=query.get("product") or None,
        since=since,
        until=until,
        sample_ids=_sample_ids(database, sample) if sample else (),
    )


def find(database: sqlite3.Connection, search: Search, older_than: int | None = None) -> Page:
    """The newest matches, or those that follow the row ``older_than``."""
    condition, parameters = search.where()
    index = "sample"
    if search.sample is None:
        by_station, by_product = search.station is not None, search.product is not None
        index = (("time", "product"), ("station", "both"))[by_station][by_product]
    if older_than is not None:
        condition += " AND (time, id) < (SELECT time, id FROM results WHERE id = ?)"
        parameters.append(str(older_than))
    rows = database.execute(
        "SELECT id, sample, message FROM results WHERE id IN ("
        f"SELECT id FROM results INDEXED BY results_by_{index} WHERE {condition} "
        f"ORDER BY time DESC, id DESC LIMIT {PAGE_SIZE + 1}) ORDER BY time DESC, id DESC",
        parameters,
    ).fetchall()
    return Page([Row.of(*row) for row in rows[:PAGE_SIZE]], len(rows) > PAGE_SIZE)


def products(database: sqlite3.Connection) -> list[str]:
    # Hops from one product to the next along the index, where DISTINCT would read all of it.
    query = """
        WITH RECURSIVE hop(name) AS (
            SELECT min(product) FROM results UNION ALL
            SELECT (SELECT min(product) FROM results WHERE product > name) FROM hop
            WHERE name IS NOT NULL
        ) SELECT name FROM hop WHERE name IS NOT NULL LIMIT 1000"""
    return [name for (name,) in database.execute(query)]


def station_names(database: sqlite3.Connection) -> list[str]:
    query = "SELECT DISTINCT site || '/' || station FROM ledgers ORDER BY site, station"
    return [name for (name,) in database.execute(query)]


def row(database: sqlite3.Connection, row_id: int) -> Row | None:
    query = "SELECT id, sample, message FROM results WHERE id = ?"
    found = database.execute(query, (row_id,)).fetchone()
    return Row.of(*found) if found else None


def record(database: sqlite3.Connection, result: Result) -> Record:
    key = key_of(result, result)
    events = database.execute(
        "SELECT message FROM events INDEXED BY events_by_code WHERE kind = 'correction' "
        "AND site = ? AND station = ? AND json_extract(message, '$.correction.journal') = ? "
        "AND json_extract(message, '$.correction.seq') = ? "
        "AND json_extract(message, '$.correction.time') = ? "
        "ORDER BY json_extract(message, '$.correction.revision')",
        key,
    )
    corrections: list[Any] = [msgspec.json.decode(message) for (message,) in events]
    same_sample = find(database, Search(sample=result["sample"])).rows if result["sample"] else []
    return Record(
        load_spectrum(database, key), _reference_time(database, result), corrections, same_sample
    )


def _reference_time(database: sqlite3.Connection, result: Result) -> str | None:
    # Going by station and journal spares parsing the rest of the fleet's references.
    found = (
        result["reference"]
        and database.execute(
            "SELECT time FROM events WHERE site = ? AND station = ? AND journal = ? "
            "AND +kind = 'reference' AND json_extract(message, '$.data.reference') = ? "
            "ORDER BY number DESC LIMIT 1",
            (result["site"], result["station"], result["journal"], result["reference"]),
        ).fetchone()
    )
    return found[0] if found else None


def csv_chunks(folder: Path, query: Mapping[str, str]) -> Generator[bytes, None, None]:
    """The table of ``nirmill export``, marked as UTF-8 for the sake of spreadsheets."""
    with reading(folder) as database:
        table = export_table(database, parse_search(database, query), "spectra" in query)
        yield "\ufeff".encode() + _csv([table.header])
        while rows := list(islice(table.rows, _CSV_CHUNK_ROWS)):
            yield _csv(rows)


def _csv(rows: list[Any]) -> bytes:
    text = io.StringIO()
    write_csv(text, rows[0], rows[1:])
    return text.getvalue().encode()


def _sample_ids(database: sqlite3.Connection, text: str) -> tuple[str, ...]:
    """The id itself if there is one like it, or else those that contain it, in either case."""
    if database.execute("SELECT 1 FROM results WHERE sample = ?", (text,)).fetchone():
        return (text,)
    escaped = text[:256].translate({ord(mark): f"\\{mark}" for mark in "\\%_"} | {0: "\\\\"})
    rows = database.execute(
        "SELECT DISTINCT sample FROM results INDEXED BY results_by_sample "
        "WHERE sample LIKE ? ESCAPE '\\' ORDER BY sample DESC LIMIT ?",
        (f"%{escaped}%", MAX_SAMPLE_IDS),
    )
    return tuple(sample for (sample,) in rows)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"'{text}' is not a date. Write it as in 2027-01-31.") from None
