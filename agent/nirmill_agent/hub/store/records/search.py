"""Finds records: newest first for people, and in the order of commits for programs."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import ColumnElement, Select, and_, func, select, tuple_

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import extremes
from nirmill_agent.hub.store.records.catalog import fold
from nirmill_agent.hub.store.records.rows import Row, Stream, load_many
from nirmill_agent.hub.store.schema import catalog, counters, indexable, sample_ids, series
from nirmill_agent.hub.store.schema import extremes as extremes_table

MAX_SAMPLE_IDS = 200
MAX_COUNTED = 100_000
# Up to this many series are each read in order, and merged.
_FEW_SERIES = 48
# Up to this many records are read through their series and sorted. Any more are common enough
# to be met soon on a walk through all records.
_FEW_RECORDS = 50_000
_TREND_RESULTS = 1500
_TREND_STEPS = 150

Query: TypeAlias = Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Search:
    """``sample`` matches present and former ids, whatever their case, Unicode form and spaces.

    With ``contains``, a text that is no id matches the ids that contain it. ``until`` is the
    first moment that is too late. ``kind`` is a result's or an event's.
    """

    site: str | None = None
    station: str | None = None
    product: str | None = None
    sample: str | None = None
    decision: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    contains: bool = False
    kind: str | None = None
    only_holding: bool = False


class Page(NamedTuple):
    """``damaged`` counts the records that were left out for failing their checksum."""

    rows: list[Row]
    has_more: bool
    damaged: int
    too_many_ids: bool = False


class Total(NamedTuple):
    """Where it is not ``exact``, there are more."""

    records: int
    exact: bool


class Change(NamedTuple):
    """``row`` is None if the record is damaged. It comes again when it has been mended."""

    position: int
    row: Row | None


class Trend(NamedTuple):
    """Results, oldest first: all of them, or else the extremes of every ``step_s`` seconds."""

    rows: list[Row]
    step_s: int


def find(
    view: View, stream: Stream, search: Search, older_than: int | None = None, limit: int = 50
) -> Page:
    """The newest matches, or those that follow the record ``older_than``."""
    plan = _Plan(view, stream, search)
    ids = plan.newest(limit + 1, older_than)
    rows = load_many(view, stream, ids[:limit])
    too_many_ids = len(plan.samples or ()) == MAX_SAMPLE_IDS
    return Page(rows, len(ids) > limit, len(ids[:limit]) - len(rows), too_many_ids)


def total(view: View, stream: Stream, search: Search) -> Total:
    plan = _Plan(view, stream, search)
    if search.sample is None and search.since is None and search.until is None:
        return Total(plan.size, exact=True)
    counted = 0
    for query in plan.queries(plan.record):
        some = query.limit(MAX_COUNTED + 1 - counted).subquery()
        counted += view.connection.execute(select(func.count()).select_from(some)).scalar_one()
        if counted > MAX_COUNTED:
            return Total(MAX_COUNTED, exact=False)
    return Total(counted, exact=True)


def each(view: View, stream: Stream, search: Search) -> Iterator[Row]:
    """Every sound match, newest first, in little memory."""
    plan, older_than = _Plan(view, stream, search), None
    while ids := plan.newest(1000, older_than):
        yield from load_many(view, stream, ids)
        older_than = ids[-1]


def changes(view: View, stream: Stream, search: Search, after: int, limit: int) -> list[Change]:
    """The matches that were stored or amended after a position, in the order of their commits."""
    plan = _Plan(view, stream, search)
    order = plan.unindexed_if_sorted(catalog.c.position)
    found = plan.merged(
        [
            query.where(order > after).order_by(order)
            for query in plan.queries(order, catalog.c.record, by_position=True)
        ],
        limit,
    )
    rows = {row.id: row for row in load_many(view, stream, [record for _, record in found])}
    return [Change(position, rows.get(record)) for position, record in found]


def last_position(view: View) -> int:
    """Whatever is committed after this moment comes at a higher position."""
    return int(view.connection.execute(select(counters.c.position)).scalar_one())


def matching_ids(view: View, stream: Stream, search: Search) -> Query:
    plan = _Plan(view, stream, search)
    return plan.query(plan.in_series, plan.record)


def trend(
    view: View, site: str, station: str, product: str | None, since: datetime, until: datetime
) -> Trend:
    """A product's samples at a station. Thinning keeps the extremes of each decision apart."""
    search = Search(site, station, product or "", since=since, until=until)
    plan = _Plan(view, "results", replace(search, kind="sample", only_holding=True))
    # An hour has too few steps to show a short outage, so it is thinned only at a higher pace.
    most = _TREND_RESULTS * (3 if until - since < timedelta(hours=2) else 1)
    ids = plan.newest(most + 1)
    if len(ids) <= most:
        return Trend(load_many(view, "results", ids[::-1]), 0)
    first, last = (_milliseconds(moment) // extremes.STEP_MS for moment in (since, until))
    joined = (last - first) // _TREND_STEPS + 1
    steps = select(extremes_table).where(
        extremes_table.c.series.in_(plan.series), extremes_table.c.step.between(first, last)
    )
    thinned: dict[tuple[int, int], extremes.Extremes] = {}
    for series_id, step, by_name in view.connection.execute(steps):
        known = thinned.setdefault((series_id, step // joined), {})
        extremes.widen(known, extremes.readable(by_name))
    chosen = {record for found in thinned.values() for ends in found.values() for _, record in ends}
    rows = load_many(view, "results", sorted({ids[0], *chosen}))
    rows.sort(key=lambda row: row.message["time"])
    return Trend(rows, joined * extremes.STEP_MS // 1000)


def products(view: View) -> list[str]:
    query = select(series.c.product).distinct().order_by(series.c.product).limit(1000)
    query = query.where(view.shows(series.c.site), series.c.product != "", series.c.records > 0)
    return list(view.connection.scalars(query))


def station_names(view: View) -> list[str]:
    """Each ``site/station`` that has results, retired ones too."""
    query = select(series.c.site, series.c.station).distinct().order_by("site", "station")
    query = query.where(view.shows(series.c.site), series.c.stream == "results")
    return [f"{site}/{station}" for site, station in view.connection.execute(query)]


class _Plan:
    """Chooses the indexes for a search. The series' sizes tell more than the database knows.

    Adding 0 to a column keeps both databases from using an index on it.
    """

    def __init__(self, view: View, stream: Stream, search: Search) -> None:
        self._connection, self._stream, self._search = view.connection, stream, search
        equal = {
            name: indexable(wanted)
            for name in ("site", "station", "product", "kind", "decision")
            if (wanted := getattr(search, name)) is not None
        }
        chosen = select(series.c.id).filter_by(stream=stream, **equal)
        chosen = chosen.where(view.shows(series.c.site), series.c.records > 0)
        self.series = chosen.where(series.c.holds) if search.only_holding else chosen
        sums = self.series.with_only_columns(func.count(), func.sum(series.c.records))
        self._series_count, size = self._connection.execute(sums).one()
        self.size = int(size or 0)
        source = catalog if search.sample is None else sample_ids
        self.time_ms, self.record = source.c.time_ms, source.c.record
        self._is_sorted = self._series_count > _FEW_SERIES and self.size <= _FEW_RECORDS
        self._is_sorted &= search.sample is None
        by_index = self._is_sorted or (search.sample is None and self._series_count <= _FEW_SERIES)
        self.in_series = (catalog.c.series if by_index else catalog.c.series + 0).in_(self.series)
        self.samples: Sequence[str] | None = None
        if search.sample is not None:
            self.samples = self._ids_like(fold(search.sample))

    def queries(self, *columns: ColumnElement[Any], by_position: bool = False) -> list[Query]:
        """Queries that together give each match once."""
        if self.samples is not None or self._series_count > _FEW_SERIES:
            return [self.query(self.in_series, *columns, by_position=by_position)]
        return [
            self.query(catalog.c.series == chosen, *columns, by_position=by_position)
            for chosen in self._connection.scalars(self.series).all()
        ]

    def query(
        self, scope: ColumnElement[bool], *columns: ColumnElement[Any], by_position: bool = False
    ) -> Query:
        query = select(*columns).where(scope)
        if self.samples is not None:
            query = query.select_from(self._ids_joined()).where(
                sample_ids.c.folded.in_(self.samples)
            )
            query = query.distinct() if len(self.samples) > 1 else query
        time_ms = self.time_ms + 0 if by_position else self.time_ms
        if self._search.since:
            query = query.where(time_ms >= _milliseconds(self._search.since))
        if self._search.until:
            query = query.where(time_ms < _milliseconds(self._search.until))
        return query

    def unindexed_if_sorted(self, column: ColumnElement[int]) -> ColumnElement[int]:
        is_sorted = self._is_sorted or (self.samples is not None and column is catalog.c.position)
        return (column + 0).label(None) if is_sorted else column

    def newest(self, limit: int, older_than: int | None = None) -> list[int]:
        order = (self.unindexed_if_sorted(self.time_ms), self.record)
        queries = [
            query.order_by(*(part.desc() for part in order)) for query in self.queries(*order)
        ]
        if older_than is not None:
            entry = select(catalog.c.time_ms).filter_by(stream=self._stream, record=older_than)
            last = (self._connection.scalar(entry) or 0, older_than)
            queries = [query.where(tuple_(self.time_ms, self.record) < last) for query in queries]
        return [record for _, record in self.merged(queries, limit, reverse=True)]

    def merged(self, queries: list[Query], limit: int, reverse: bool = False) -> list[Any]:
        answers = [map(tuple, self._connection.execute(q.limit(limit)).all()) for q in queries]
        return list(islice(heapq.merge(*answers, reverse=reverse), limit))

    def _ids_joined(self) -> Any:
        same = (catalog.c.stream == sample_ids.c.stream, catalog.c.record == sample_ids.c.record)
        return sample_ids.join(catalog, and_(*same, sample_ids.c.stream == self._stream))

    def _ids_like(self, folded: str) -> Sequence[str]:
        if not self._search.contains:
            return [folded]
        ids = select(sample_ids.c.folded).select_from(self._ids_joined()).where(self.in_series)
        if self._connection.scalar(ids.where(sample_ids.c.folded == folded).limit(1)):
            return [folded]
        ids = ids.where(sample_ids.c.folded.contains(folded, autoescape=True)).distinct()
        ids = ids.order_by(sample_ids.c.folded.desc()).limit(MAX_SAMPLE_IDS)
        return self._connection.scalars(ids).all()


def _milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
