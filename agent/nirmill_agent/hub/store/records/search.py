"""Finds records: newest first for people, and in the order of commits for programs."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from string import ascii_lowercase
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    Text,
    and_,
    case,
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
from nirmill_agent.hub.store.database import View, chunks
from nirmill_agent.hub.store.records.reading import load_many, sealed
from nirmill_agent.hub.store.schema import (
    CHARTED,
    RECORDS,
    SHORT_TAG_LENGTH,
    hub,
    ledgers,
    lots,
    results,
)
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Bin, Row, milliseconds
from nirmill_agent.records.rows import Search as Search
from nirmill_agent.records.sealed import DamagedRecordError, Sealed

#: The ``about`` of the lot that a single result is stored as, once it is amended.
LOT_OF_SINGLE = (results.c.site + "/" + results.c.station + "/" + results.c.journal + "-").concat(
    results.c.number.cast(Text)
)
_amended = lots.alias("amended")
IS_NO_LOT = ~exists().where(_amended.c.about == LOT_OF_SINGLE)
#: A load is a lot, or a single result: one of a product without lots.
LOADS: tuple[Stream, ...] = ("lots", "results")
_PAGE_ROWS = 1000


class Mark(NamedTuple):
    """A record's place in a list. ``rank`` is the index of its stream among the list's."""

    time_ms: int
    id: int
    rank: int


class Page(NamedTuple):
    """``damaged`` counts the records that were left out for failing their checksum.

    ``last`` is the mark to go on from, if there are more.
    """

    rows: list[Row]
    damaged: int
    last: Mark | None


class Listing(NamedTuple):
    """The matches in some streams, newest first. In `LOADS`, a single result is given as a lot."""

    view: View
    streams: Sequence[Stream]
    wanted: Search

    def marks(self, after: Mark | None, limit: int) -> list[Mark]:
        found = []
        for rank, stream in enumerate(self.streams):
            columns = RECORDS[stream].c["time_ms", "id"]
            query = self._ids(rank, after).with_only_columns(*columns)
            query = query.order_by(*(column.desc() for column in columns)).limit(limit)
            found += [
                Mark(row.time_ms, row.id, rank) for row in self.view.connection.execute(query)
            ]
        return sorted(found, reverse=True)[:limit]

    def page(self, after: Mark | None = None, limit: int = 50) -> Page:
        marks = self.marks(after, limit + 1)
        shown, rows = marks[:limit], self.at(marks[:limit])
        return Page(rows, len(shown) - len(rows), shown[-1] if shown and marks[limit:] else None)

    def at(self, marks: Sequence[Mark]) -> list[Row]:
        """Load these records, leaving out any that are damaged."""
        loaded = {
            (row.id, rank): row.as_lot() if rank else row
            for rank, stream in enumerate(self.streams)
            for row in load_many(self.view, stream, (it.id for it in marks if it.rank == rank))
        }
        return [loaded[it[1:]] for it in marks if it[1:] in loaded]

    def pages(self) -> Iterator[Page]:
        """Give any number of records in little memory."""
        yield (page := self.page(limit=_PAGE_ROWS))
        while page.last:
            yield (page := self.page(page.last, _PAGE_ROWS))

    def rows(self) -> Iterator[Row]:
        return (row for page in self.pages() for row in page.rows)

    def total(self, most: int, after: Mark | None = None) -> int:
        """The number of records, or some number above ``most`` if there are more than that."""
        some = (self._ids(rank, after).limit(most + 1) for rank in range(len(self.streams)))
        counts = (select(func.count()).select_from(ids.subquery()) for ids in some)
        return sum(self.view.connection.execute(count).scalar_one() for count in counts)

    def _ids(self, rank: int, after: Mark | None) -> Select[int]:
        table = RECORDS[self.streams[rank]]
        query = select(table.c.id).where(_matches(self.view, table, self.wanted))
        if after is None:
            return query
        # Two streams may have a record with the same time and id. The lower rank comes later.
        before = after.time_ms, after.id + (rank < after.rank)
        return query.where(tuple_(*table.c["time_ms", "id"]) < before)


def find(view: View, stream: Stream, search: Search, limit: int = 50) -> Page:
    """The newest matches in one stream."""
    return Listing(view, [stream], search).page(limit=limit)


def total(view: View, stream: Stream, search: Search, most: int) -> int:
    """The number of matches, or ``most`` + 1 if there are more than that."""
    return Listing(view, [stream], search).total(most)


def as_typed(view: View, streams: Sequence[Stream], search: Search) -> Search:
    """Keep a search for an id, supplier or ticket that exists; else look for it as a part."""
    is_typed = search.sample or search.supplier or search.ticket
    if not is_typed or any(total(view, stream, search, 0) for stream in streams):
        return search
    return replace(search, match="part", tags_in_part=True)


def in_order(view: View, stream: Stream, search: Search, spectra: bool = False) -> Iterator[Sealed]:
    """The hub's `Records`. Only ids are sorted, so any number of messages takes little memory."""
    table = RECORDS[stream]
    site, station, journal, number = table.c["site", "station", "journal", "number"]
    began = func.first_value(table.c.time).over(
        partition_by=[site, station, journal], order_by=number
    )
    ids = select(table.c.id).where(_matches(view, table, search))
    ids = ids.order_by(site, station, began, journal, number, table.c.id)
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


def feed(
    view: View, searches: Mapping[str, tuple[Stream, Search]], after: int, limit: int
) -> list[tuple[int, str, Row | None]]:
    """The `changes` of several searches in one order, each with the name of its search."""
    feeds = (
        [(position, name, row) for position, row in changes(view, *search, after, limit)]
        for name, search in searches.items()
    )
    return list(islice(heapq.merge(*feeds), limit))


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
    # Of a step's results with the same numbers, one is enough.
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


def _matches(view: View, table: FromClause, search: Search) -> ColumnElement[bool]:
    equal: dict[str, object] = {**search.equal, "simulated": search.simulated}
    if "single" in table.c and (search.only_single or search.only_loads):
        # Such a result is a closed lot of one scan.
        equal |= {"single": True, "kind": None if search.kind == "closed" else search.kind}
    conditions = [table.c[name] == wanted for name, wanted in equal.items() if wanted is not None]
    conditions.append(_within(table, search.since, search.until))
    if search.periods is not None:
        periods = (
            table.c.site.in_(sites) & _within_any(table, spans)
            for sites, spans in search.periods
            if spans
        )
        conditions.append(or_(False, *periods))
    if search.bins is not None:
        conditions.append(_is_in(table, search.bins))
    if search.only_loads and "single" in table.c:
        conditions += [IS_NO_LOT] if search.only_single else [table.c.folded != "", IS_NO_LOT]
    elif search.only_loads:
        conditions.append(table.c.kind != "void")
    if search.without_ring_tests:
        conditions.append(~_is_ring_test_sample(table))
    if search.sample is not None and search.match in ("any", "part"):
        conditions.append(_has_id(view, table, fold(search.sample), search.match == "part"))
    for name, text in (("supplier", search.supplier), ("ticket", search.ticket)):
        if text and search.tags_in_part:
            conditions.append(table.c[name].contains(fold(text), autoescape=True))
        elif text is not None:
            conditions.append(table.c[name].in_({fold(text), fold(text)[:SHORT_TAG_LENGTH]}))
    return and_(view.shows(table.c.site), *conditions)


def _is_ring_test_sample(table: FromClause) -> ColumnElement[bool]:
    """RING1 and RING-A are, but RINGWOOD-7 is a load, and so is whatever was weighed."""
    return and_(
        func.substr(table.c.folded, 1, 4) == "ring",
        func.substr(table.c.folded, 5, 1).not_in(list(ascii_lowercase)),
        table.c.tonnes.is_(None),
    )


def _is_in(table: FromClause, bins: Sequence[Bin]) -> ColumnElement[bool]:
    """The ids come from the bins' own index, whatever order is asked for."""
    contents = (
        (table.c.bin == it.number)
        & (table.c.site == it.site)
        & (table.c.binned_ms >= it.emptied_ms)
        for it in bins
    )
    return table.c.id.in_(select(table.c.id).where(or_(False, *contents)).correlate(None))


def _within(
    table: FromClause, since: datetime | None, until: datetime | None
) -> ColumnElement[bool]:
    early = [table.c.time_ms >= milliseconds(since)] if since else []
    return and_(True, *early, *([table.c.time_ms < milliseconds(until)] if until else []))


def _within_any(table: FromClause, spans: Sequence[Any]) -> ColumnElement[bool]:
    """The spans are in order. Halving them spares each row a comparison with a year of shifts."""
    if not (half := len(spans) // 2):
        return _within(table, *spans[0])
    is_early = _within(table, None, spans[half][0])
    return case(
        (is_early, _within_any(table, spans[:half])), else_=_within_any(table, spans[half:])
    )


def _has_id(view: View, table: FromClause, text: str, is_part: bool) -> ColumnElement[bool]:
    """Neither database uses its indexes for an OR of the present id and a former one."""
    if is_part:
        return or_(*(ids.contains(text, autoescape=True) for ids in table.c["folded", "former"]))
    had_it = table.c.former > "", table.c.former.contains(f"\n{text}\n", autoescape=True)
    if not view.connection.scalar(select(exists().where(*had_it))):
        return table.c.folded == text
    either = select(table.c.id).where(*had_it), select(table.c.id).where(table.c.folded == text)
    return table.c.id.in_(union_all(*(query.correlate(None) for query in either)))
