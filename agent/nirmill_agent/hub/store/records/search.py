"""Finds records: newest first for people, and in the order of commits for programs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    and_,
    exists,
    func,
    or_,
    select,
    tuple_,
    union,
    union_all,
)

from nirmill_agent.codes import fold
from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import load_many, sealed
from nirmill_agent.hub.store.schema import CHARTED, RECORDS, hub, ledgers, lots, results
from nirmill_agent.hub.store.statements import chunks
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Row
from nirmill_agent.records.sealed import DamagedRecordError, Sealed
from nirmill_agent.records.search import Search as Search
from nirmill_agent.records.search import milliseconds

_CHUNK = 1000


class Page(NamedTuple):
    """``damaged`` counts the records that were left out for failing their checksum.

    ``last`` is the id to go on from, if there are more.
    """

    rows: list[Row]
    damaged: int
    last: int | None


def find(
    view: View, stream: Stream, search: Search, older_than: int | None = None, limit: int = 50
) -> Page:
    """The newest matches, or those that follow the record ``older_than``."""
    order = (column.desc() for column in RECORDS[stream].c["time_ms", "id"])
    query = _ids(view, stream, search, older_than).order_by(*order).limit(limit + 1)
    ids = view.connection.scalars(query).all()
    rows = load_many(view, stream, ids[:limit])
    return Page(rows, len(ids[:limit]) - len(rows), ids[limit - 1] if ids[limit:] else None)


def each(view: View, stream: Stream, search: Search) -> Iterator[Row]:
    """Every sound match, newest first, in little memory."""
    yield from (page := find(view, stream, search, limit=_CHUNK)).rows
    while page.last:
        yield from (page := find(view, stream, search, page.last, _CHUNK)).rows


def total(
    view: View, stream: Stream, search: Search, most: int, older_than: int | None = None
) -> int:
    """The number of matches, or ``most`` + 1 if there are more than that."""
    some = _ids(view, stream, search, older_than).limit(most + 1).subquery()
    return view.connection.execute(select(func.count()).select_from(some)).scalar_one()


def as_typed(view: View, stream: Stream, search: Search) -> Search:
    """A person means that id or, if no record has it, the ids that contain the text."""
    is_part = search.sample is not None and not total(view, stream, search, 0)
    return replace(search, match="part") if is_part else search


def in_order(view: View, stream: Stream, search: Search, spectra: bool = False) -> Iterator[Sealed]:
    """Give `Records`. Only ids are sorted, so that any number of messages takes little memory."""
    table = RECORDS[stream]
    site, station, journal, number = table.c["site", "station", "journal", "number"]
    began = func.first_value(table.c.time).over(
        partition_by=[site, station, journal], order_by=number
    )
    ids = _ids(view, stream, search, None).order_by(
        site, station, began, journal, number, table.c.id
    )
    for chunk in chunks(view.connection, ids):
        found = list(sealed(view, stream, "id", (row.id for row in chunk), scans=spectra))
        yield from found
        if len(found) < len(chunk):
            raise DamagedRecordError(
                "index_ahead", "the database lists {stream} that it does not hold", stream=stream
            )


def changes(
    view: View, stream: Stream, search: Search, after: int, limit: int
) -> list[tuple[int, Row | None]]:
    """The matches that were stored or amended after a position, each with its own position.

    A damaged record is None, and comes again when it has been mended. A lot whose next revision no
    longer matches takes that revision's position. Otherwise a poller of passed lots would never
    learn that one of them has been revised to fail.
    """
    table = RECORDS[stream]
    query = select(*table.c["position", "id"]).where(_matches(view, table, search))
    queries = [(query, table.c.position)]
    if stream == "lots" and (search.product or search.decision or search.sample):
        later = lots.alias()
        withdraws = and_(
            later.c.about == lots.c.about,
            later.c.revision == lots.c.revision + 1,
            later.c.position > lots.c.position,
            _matches(view, later, search).is_not(True),
        )
        withdrawn = query.with_only_columns(later.c.position, lots.c.id).where(later.c.revision > 1)
        queries = [
            (query.where(lots.c.holds | ~exists().where(withdraws)), lots.c.position),
            (withdrawn.where(withdraws), later.c.position),
        ]
    pages = (each.where(at > after).order_by(at).limit(limit) for each, at in queries)
    found = sorted(tuple(row) for page in pages for row in view.connection.execute(page))[:limit]
    rows = {row.id: row for row in load_many(view, stream, (record for _, record in found))}
    return [(position, rows.get(record)) for position, record in found]


def last_position(view: View) -> int:
    """Whatever is committed after this moment comes at a higher position."""
    return int(view.connection.execute(select(hub.c.position)).scalar_one())


def extremes(view: View, search: Search, step_s: int, charts: int) -> list[Row]:
    """In each step of time, each decision's results with the lowest and highest of each chart."""
    numbers, matches = results.c[CHARTED[: max(charts, 1)]], _matches(view, results, search)
    groups = (results.c.time_ms // (1000 * step_s), results.c.decision)
    ends = [end(column) for column in numbers for end in (func.min, func.max)]
    found = view.connection.execute(
        select(func.max(results.c.id), *ends).where(matches).group_by(*groups)
    )
    newest, *values = list(zip(*found, strict=True)) or [()]
    pairs = zip(numbers, values[::2], values[1::2], strict=False)
    is_end = or_(False, *(column.in_({*lows, *highs} - {None}) for column, lows, highs in pairs))
    # Of results that are alike in a step, one is enough.
    chosen = select(func.max(results.c.id)).where(matches, is_end).group_by(*groups, *numbers)
    return load_many(view, "results", [*newest, *view.connection.scalars(chosen)])


def products(view: View) -> list[str]:
    table = schema.products
    query = select(table.c.product).distinct().where(view.shows(table.c.site))
    return list(view.connection.scalars(query.order_by(table.c.product).limit(1000)))


def origins(view: View) -> list[tuple[str, str]]:
    """The site and name of each station that has been heard from, retired ones too."""
    tables = (ledgers, schema.stations)
    known = (select(*each.c["site", "station"]).where(view.shows(each.c.site)) for each in tables)
    return sorted((site, station) for site, station in view.connection.execute(union(*known)))


def _ids(view: View, stream: Stream, search: Search, older_than: int | None) -> Select[int]:
    table = RECORDS[stream]
    query = select(table.c.id).where(_matches(view, table, search))
    if older_than is None:
        return query
    time_ms = view.connection.scalar(select(table.c.time_ms).filter_by(id=older_than))
    return query.where(tuple_(*table.c["time_ms", "id"]) < (time_ms or 0, older_than))


def _matches(view: View, table: FromClause, search: Search) -> ColumnElement[bool]:
    conditions: list[Any] = [table.c[name] == wanted for name, wanted in search.equal.items()]
    conditions += [table.c.time_ms >= milliseconds(search.since)] if search.since else []
    conditions += [table.c.time_ms < milliseconds(search.until)] if search.until else []
    if "single" in table.c and (search.only_single or search.only_loads):
        conditions.append(table.c.single)
    if search.only_loads:
        conditions.append(table.c.folded != "" if "single" in table.c else table.c.kind != "void")
    if search.sample is not None and search.match != "exact":
        conditions.append(_has_id(view, table, fold(search.sample), search.match == "part"))
    return and_(view.shows(table.c.site), *conditions)


def _has_id(view: View, table: FromClause, text: str, is_part: bool) -> ColumnElement[bool]:
    """Neither database uses its indexes for an OR of the present id and a former one."""
    if is_part:
        return or_(*(ids.contains(text, autoescape=True) for ids in table.c["folded", "former"]))
    had_it = table.c.former > "", table.c.former.contains(f"\n{text}\n", autoescape=True)
    if not view.connection.scalar(select(exists().where(*had_it))):
        return table.c.folded == text
    either = select(table.c.id).where(*had_it), select(table.c.id).where(table.c.folded == text)
    return table.c.id.in_(union_all(*(query.correlate(None) for query in either)))
