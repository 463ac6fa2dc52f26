"""Finds records: newest first for people, and in the order of commits for programs."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import extremes
from nirmill_agent.hub.store.records.catalog import fold
from nirmill_agent.hub.store.records.plan import Plan, Query, milliseconds
from nirmill_agent.hub.store.records.plan import Search as Search
from nirmill_agent.hub.store.records.rows import Row, Stream, load_many
from nirmill_agent.hub.store.schema import counters, series
from nirmill_agent.hub.store.schema import extremes as extremes_table
from nirmill_drivers.errors import InputError

MAX_SAMPLE_IDS = 200
# Each id is a parameter of a query, and SQLite takes 32,766.
_MAX_COMPLETE_IDS = 30_000
MAX_COUNTED = 100_000
_TREND_RESULTS = 1500
_TREND_STEPS = 150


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


def resolved(view: View, stream: Stream, search: Search) -> Search:
    """Look for the ids once, for a search that is used again. Part of an id is slow to find."""
    return replace(search, folded_ids=_samples(view, stream, search))


def complete(view: View, stream: Stream, search: Search) -> Search:
    """As `resolved`, for a download or a sum, which cannot say that it has left out some ids."""
    ids = _samples(view, stream, search, _MAX_COMPLETE_IDS + 1)
    if len(ids or ()) > _MAX_COMPLETE_IDS:
        raise InputError(
            f"more than {_MAX_COMPLETE_IDS:,} ids contain this text; "
            "give more of the id, or choose fewer days"
        )
    return replace(search, folded_ids=ids)


def find(
    view: View, stream: Stream, search: Search, older_than: int | None = None, limit: int = 50
) -> Page:
    """The newest matches, or those that follow the record ``older_than``."""
    plan = _plan(view, stream, search)
    ids = plan.newest(limit + 1, older_than)
    rows = load_many(view, stream, ids[:limit])
    too_many_ids = len(plan.samples or ()) == MAX_SAMPLE_IDS
    return Page(rows, len(ids) > limit, len(ids[:limit]) - len(rows), too_many_ids)


def total(view: View, stream: Stream, search: Search) -> Total:
    plan = _plan(view, stream, search)
    if search.sample is None and search.since is None and search.until is None:
        return Total(plan.size, exact=True)
    counted = plan.count(MAX_COUNTED + 1)
    return Total(min(counted, MAX_COUNTED), exact=counted <= MAX_COUNTED)


def each(view: View, stream: Stream, search: Search) -> Iterator[Row]:
    """Every sound match, newest first, in little memory."""
    plan, older_than = _plan(view, stream, search), None
    while ids := plan.newest(1000, older_than):
        yield from load_many(view, stream, ids)
        older_than = ids[-1]


def changes(view: View, stream: Stream, search: Search, after: int, limit: int) -> list[Change]:
    """The matches that were stored or amended after a position, in the order of their commits."""
    found = _plan(view, stream, search).following(after, limit)
    rows = {row.id: row for row in load_many(view, stream, [record for _, record in found])}
    return [Change(position, rows.get(record)) for position, record in found]


def last_position(view: View) -> int:
    """Whatever is committed after this moment comes at a higher position."""
    return int(view.connection.execute(select(counters.c.position)).scalar_one())


def matching_ids(view: View, stream: Stream, search: Search) -> Query:
    return _plan(view, stream, search).ids()


def trend(
    view: View, site: str, station: str, product: str | None, since: datetime, until: datetime
) -> Trend:
    """A product's samples at a station. Thinning keeps the extremes of each decision apart."""
    search = Search(site, station, product or "", since=since, until=until)
    plan = _plan(view, "results", replace(search, kind="sample", only_holding=True))
    # An hour has too few steps to show a short outage, so it is thinned only at a higher pace.
    most = _TREND_RESULTS * (3 if until - since < timedelta(hours=2) else 1)
    ids = plan.newest(most + 1)
    if len(ids) <= most:
        return Trend(load_many(view, "results", ids[::-1]), 0)
    first, last = (milliseconds(moment) // extremes.STEP_MS for moment in (since, until))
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


def _samples(
    view: View, stream: Stream, search: Search, most: int = MAX_SAMPLE_IDS
) -> tuple[str, ...] | None:
    """The folded ids that a search stands for."""
    if search.sample is None or search.folded_ids is not None:
        return search.folded_ids
    folded = fold(search.sample)
    if not search.contains:
        return (folded,)
    return Plan(view, stream, search, (folded,)).ids_like(folded, most)


def _plan(view: View, stream: Stream, search: Search) -> Plan:
    return Plan(view, stream, search, _samples(view, stream, search))
