"""Chooses the indexes for a search. The series' sizes tell more than the database knows.

Adding 0 to a column keeps both databases from using an index on it.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Select, and_, exists, func, select, tuple_

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.extremes import STEP_MS
from nirmill_agent.hub.store.records.rows import Stream
from nirmill_agent.hub.store.schema import catalog, indexable, lots, sample_ids, series, steps

# Up to this many series are each read in order, and merged.
_FEW_SERIES = 48
# Up to this many records are read through their series and sorted. Any more are common enough
# to be met soon on a walk through all records.
_FEW_RECORDS = 20_000
# Up to this many revised lots are each followed forwards; with more, new revisions backwards.
_FEW_REVISED = 2000
_LAST_POSITION = 2**62
#: The catalog's entry for the next revision of a lot.
_NEXT = catalog.alias()

Query: TypeAlias = Select[*tuple[Any, ...]]
Condition: TypeAlias = ColumnElement[bool]

_SAME_RECORD = (catalog.c.stream == sample_ids.c.stream, catalog.c.record == sample_ids.c.record)


@dataclass(frozen=True)
class Search:
    """``sample`` matches present and former ids, whatever their case, Unicode form and spaces.

    With ``contains``, a text that is no id matches the ids that contain it. ``until`` is the
    first moment that is too late. ``kind`` is a result's or an event's, or a lot's state.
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
    #: What ``sample`` stands for, where that has been looked up already.
    folded_ids: tuple[str, ...] | None = None


class Plan:
    """``samples`` are the folded ids to find, or None for any."""

    def __init__(
        self, view: View, stream: Stream, search: Search, samples: Sequence[str] | None
    ) -> None:
        self._connection, self._stream, self.samples = view.connection, stream, samples
        self._since = None if search.since is None else milliseconds(search.since)
        self._until = None if search.until is None else milliseconds(search.until)
        equal = {
            name: indexable(wanted)
            for name in ("site", "station", "product", "kind", "decision")
            if (wanted := getattr(search, name)) is not None
        }
        chosen = select(series.c.id).filter_by(stream=stream, **equal)
        chosen = chosen.where(view.shows(series.c.site), series.c.records > 0)
        self.series = chosen.where(series.c.holds) if search.only_holding else chosen
        sums = self.series.with_only_columns(func.count(), func.sum(series.c.records))
        count, size = self._connection.execute(sums).one()
        self.size = int(size or 0)
        self._has_few_series = count <= _FEW_SERIES
        self._is_sorted = not self._has_few_series and self.size <= _FEW_RECORDS
        self._may_withdraw = stream == "lots" and bool(equal.keys() & {"product", "decision"})
        self._in_any_series = (catalog.c.series + 0).in_(self.series)

    def ids(self) -> Query:
        if self.samples is not None:
            return self._by_sample(sample_ids.c.record)
        is_narrow = self._has_few_series or self._is_sorted
        scope = catalog.c.series.in_(self.series) if is_narrow else self._in_any_series
        return select(catalog.c.record).where(scope, *self._in_time(catalog.c.time_ms))

    def count(self, most: int) -> int:
        counted = 0
        for query in self._in_time_order()[0]:
            counted += self._count(query, most - counted)
        return counted

    def newest(self, limit: int, older_than: int | None = None) -> list[int]:
        queries, order = self._in_time_order()
        if older_than is not None:
            entry = select(catalog.c.time_ms).filter_by(stream=self._stream, record=older_than)
            last = (self._connection.scalar(entry) or 0, older_than)
            queries = [query.where(tuple_(*query.selected_columns) < last) for query in queries]
        queries = [query.order_by(*(part.desc() for part in order)) for query in queries]
        return [record for _, record in self._merged(queries, limit, reverse=True)]

    def following(self, after: int, limit: int) -> list[tuple[int, int]]:
        """The positions and ids of the matches after a position.

        A lot whose next revision no longer matches takes that revision's position. Otherwise a
        poller of passed lots would never learn that one of them has been revised to fail.
        """
        if not self._may_withdraw:
            return self._following(after, limit)
        revised = self.series.where(~series.c.holds, series.c.kind == "closed")
        size = self._connection.scalar(revised.with_only_columns(func.sum(series.c.records)))
        others = select(series.c.id).filter_by(stream="lots").where(series.c.id.not_in(self.series))
        withdrawn = self._with_next_revision().where(
            (catalog.c.series + 0).in_(revised), (_NEXT.c.series + 0).in_(others)
        )
        is_few = (size or 0) <= _FEW_REVISED
        arriving = withdrawn.where(
            catalog.c.series.in_(revised) if is_few else _NEXT.c.series.in_(others)
        )
        position = _NEXT.c.position + 0 if is_few else _NEXT.c.position
        found: list[tuple[int, int]] = []
        while len(found) < limit:
            page = self._following(after, limit)
            end = page[-1][0] if len(page) == limit else _LAST_POSITION
            leaving = withdrawn.where(lots.c.id.in_([record for _, record in page]))
            left = {record for _, record in self._connection.execute(leaving)}
            found += [entry for entry in page if entry[1] not in left]
            arrived = self._connection.execute(arriving.where(position > after, position <= end))
            found += map(tuple, arrived)
            if end == _LAST_POSITION:
                break
            after = end
        return sorted(found)[:limit]

    def _with_next_revision(self) -> Query:
        """For lots of the wanted times and ids, the next revision's position and their own id."""
        later = lots.alias()
        same_lot = (later.c[name] == lots.c[name] for name in ("site", "station", "lot"))
        return (
            select(_NEXT.c.position, catalog.c.record)
            .join_from(
                catalog, lots, and_(catalog.c.stream == "lots", catalog.c.record == lots.c.id)
            )
            .join(later, and_(*same_lot, later.c.revision == lots.c.revision + 1))
            .join(_NEXT, and_(_NEXT.c.stream == "lots", _NEXT.c.record == later.c.id))
            .where(_NEXT.c.position + 0 > catalog.c.position + 0)
            .where(*self._in_time(catalog.c.time_ms + 0), *self._has_id())
        )

    def _has_id(self) -> list[Condition]:
        if self.samples is None:
            return []
        same = (*_SAME_RECORD, catalog.c.time_ms == sample_ids.c.time_ms)
        return [exists().where(sample_ids.c.folded.in_(self.samples), *same)]

    def _following(self, after: int, limit: int) -> list[tuple[int, int]]:
        position, columns = catalog.c.position, (catalog.c.position, catalog.c.record)
        if self.samples is not None and self._is_rare_id():
            query = self._by_sample(*columns).where(position + 0 > after)
            return sorted(map(tuple, self._connection.execute(query)))[:limit]
        conditions = [*self._in_time(catalog.c.time_ms + 0), *self._positions(after)]
        query = (
            select(*columns)
            .where(*conditions, *self._has_id())
            .order_by(position + 0 if self._is_sorted else position)
        )
        return self._merged([query.where(scope) for scope in self._scopes()], limit)

    def ids_like(self, folded: str, most: int) -> tuple[str, ...]:
        """The id itself if a record has it, or else those that contain it."""
        ids = select(sample_ids.c.folded).join(catalog, and_(*_SAME_RECORD))
        ids = ids.where(sample_ids.c.stream == self._stream, self._in_any_series)
        ids = ids.where(*self._in_time(sample_ids.c.time_ms))
        if self._connection.scalar(ids.where(sample_ids.c.folded == folded).limit(1)):
            return (folded,)
        ids = ids.where(sample_ids.c.folded.contains(folded, autoescape=True)).distinct()
        return tuple(self._connection.scalars(ids.order_by(sample_ids.c.folded.desc()).limit(most)))

    def _in_time_order(self) -> tuple[list[Query], Sequence[ColumnElement[int]]]:
        """Queries of time and id that together give each match once, and what to sort them by."""
        if self.samples is not None:
            columns = (sample_ids.c.time_ms, sample_ids.c.record)
            return [self._by_sample(*columns)], columns
        time_ms, record = catalog.c.time_ms, catalog.c.record
        query = select(time_ms, record).where(*self._in_time(time_ms))
        order = (time_ms + 0 if self._is_sorted else time_ms, record)
        return [query.where(scope) for scope in self._scopes()], order

    def _scopes(self) -> list[Condition]:
        if self._has_few_series:
            return [catalog.c.series == each for each in self._connection.scalars(self.series)]
        return [catalog.c.series.in_(self.series) if self._is_sorted else self._in_any_series]

    def _with_id(self, *columns: ColumnElement[Any]) -> Query:
        ids = (sample_ids.c.folded.in_(self.samples or ()), sample_ids.c.stream == self._stream)
        return select(*columns).where(*ids, *self._in_time(sample_ids.c.time_ms))

    def _by_sample(self, *columns: ColumnElement[Any]) -> Query:
        query = self._with_id(*columns).join_from(sample_ids, catalog, and_(*_SAME_RECORD))
        query = query.where(self._in_any_series)
        # A record may match by its present id and by a former one.
        return query.distinct() if len(self.samples or ()) > 1 else query

    def _is_rare_id(self) -> bool:
        return self._count(self._with_id(sample_ids.c.record), _FEW_RECORDS) < _FEW_RECORDS

    def _in_time(self, time_ms: ColumnElement[int]) -> list[Condition]:
        ends = [] if self._since is None else [time_ms >= self._since]
        return ends if self._until is None else [*ends, time_ms < self._until]

    def _positions(self, after: int) -> list[Condition]:
        """Leave out the part of the catalog that has no record of the wanted times."""
        if self._since is None and self._until is None:
            return [catalog.c.position > after]
        span = select(func.min(steps.c.first), func.max(steps.c.last))
        if self._since is not None:
            span = span.where(steps.c.step >= self._since // STEP_MS)
        if self._until is not None:
            span = span.where(steps.c.step <= self._until // STEP_MS)
        first, last = self._connection.execute(span).one()
        return [catalog.c.position.between(max(first or 0, after + 1), last or 0)]

    def _count(self, query: Query, most: int) -> int:
        some = query.limit(most).subquery()
        return self._connection.execute(select(func.count()).select_from(some)).scalar_one()

    def _merged(self, queries: list[Query], limit: int, reverse: bool = False) -> list[Any]:
        answers = [map(tuple, self._connection.execute(q.limit(limit)).all()) for q in queries]
        return list(islice(heapq.merge(*answers, reverse=reverse), limit))


def milliseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
