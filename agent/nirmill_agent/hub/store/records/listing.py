"""Lists for people, newest first: of results, or of loads, which are lots and single results."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.hub.store.records.search import Moment, Search
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.rows import Row

LOADS: tuple[Stream, ...] = ("lots", "results")
_CHUNK = 1000


class Mark(NamedTuple):
    """A record's place in a list. ``rank`` is that of its stream among the list's."""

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
    """Among `LOADS`, a single result is given as its lot."""

    view: View
    streams: Sequence[Stream]
    wanted: Search

    def page(self, after: Mark | None = None, limit: int = 50) -> Page:
        found = (
            [
                Mark(*it, rank)
                for it in search.newest(*self._of(rank), _before(after, rank), limit + 1)
            ]
            for rank in range(len(self.streams))
        )
        marks = list(islice(heapq.merge(*found, reverse=True), limit + 1))
        rows = self.at(marks[:limit])
        return Page(
            rows, len(marks[:limit]) - len(rows), marks[limit - 1] if marks[limit:] else None
        )

    def at(self, marks: Sequence[Mark]) -> list[Row]:
        """Load these, but for the damaged ones."""
        loaded = {
            (row.id, rank): row.as_lot() if rank else row
            for rank, stream in enumerate(self.streams)
            for row in load_many(self.view, stream, (it.id for it in marks if it.rank == rank))
        }
        return [loaded[it[1:]] for it in marks if it[1:] in loaded]

    def pages(self) -> Iterator[Page]:
        """All of it, in little memory."""
        yield (page := self.page(limit=_CHUNK))
        while page.last:
            yield (page := self.page(page.last, _CHUNK))

    def rows(self) -> Iterator[Row]:
        return (row for page in self.pages() for row in page.rows)

    def total(self, most: int, after: Mark | None = None) -> int:
        """The number of records, or some number above ``most`` if there are more than that."""
        ranks = range(len(self.streams))
        return sum(search.total(*self._of(rank), most, _before(after, rank)) for rank in ranks)

    def _of(self, rank: int) -> tuple[View, Stream, Search]:
        return self.view, self.streams[rank], self.wanted


def _before(mark: Mark | None, rank: int) -> Moment | None:
    return (mark.time_ms, mark.id + (rank < mark.rank)) if mark else None
