"""The lots that wait for a person's decision."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.listing import LOADS, Listing, Mark
from nirmill_agent.records.rows import Row
from nirmill_agent.records.search import Search

#: No truck waits longer, and a mill that settles nothing must not be buried in its past.
DAYS = 14
_MOST_COUNTED = 50_000


def oldest(view: View, among: Search, limit: int) -> tuple[list[Row], int]:
    """Return the first of them, and how many there are."""
    since = datetime.now(UTC) - timedelta(DAYS)
    loads = replace(among, since=since, kind="closed", only_holding=True, only_loads=True)
    marks = sorted(
        Mark(*moment, rank)
        for rank, stream in enumerate(LOADS)
        for decision in ("inconclusive", "outlier")
        for moment in search.newest(
            view, stream, replace(loads, decision=decision), None, _MOST_COUNTED
        )
    )
    return Listing(view, LOADS, loads).at(marks[:limit]), len(marks)
