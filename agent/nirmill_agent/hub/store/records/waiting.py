"""The lots that wait for a person's decision."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.search import LOADS, Listing
from nirmill_agent.records.rows import Row, Search

#: Older lots are left out, or the list would grow for ever at a mill that settles none.
DAYS = 14
_MOST_COUNTED = 50_000


def oldest(view: View, among: Search, limit: int) -> tuple[list[Row], int]:
    """Return the ``limit`` that have waited longest, and how many wait in all."""
    since = datetime.now(UTC) - timedelta(DAYS)
    loads = replace(
        among,
        since=since,
        kind="closed",
        only_holding=True,
        only_loads=True,
        without_ring_tests=True,
    )
    marks = sorted(
        mark
        for decision in ("inconclusive", "outlier")
        for mark in Listing(view, LOADS, replace(loads, decision=decision)).marks(
            None, _MOST_COUNTED
        )
    )
    return Listing(view, LOADS, loads).at(marks[:limit]), len(marks)
