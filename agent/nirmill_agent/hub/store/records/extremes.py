"""Which results hold the lowest and highest of each value, in every ten minutes of a series."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import msgspec
from sqlalchemy import Connection, select

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.rows import Row, load_many
from nirmill_agent.hub.store.schema import catalog, extremes
from nirmill_agent.hub.store.statements import look_up, put

STEP_MS = 600_000

#: A number, and the id of the result that has it.
Point: TypeAlias = tuple[float, int]
Extremes: TypeAlias = dict[str, tuple[Point, Point]]
#: A series, and a time in milliseconds.
Place: TypeAlias = tuple[int, int]

decode = msgspec.json.Decoder(Extremes).decode


def of_result(row: Row) -> Extremes:
    """A result without any number counts under the empty name, so that it still shows."""
    found = {name: ((number, row.id),) * 2 for name, number in _numbers(row) if number is not None}
    return found or {"": ((0, row.id), (0, row.id))}


def widen(known: Extremes, more: Extremes) -> bool:
    """Add ``more`` to ``known``, and say whether that changed it."""
    changed = False
    for name, (low, high) in more.items():
        least, most = known.get(name, (None, None))
        if least is None or most is None:
            known[name], changed = (low, high), True
        elif low[0] < least[0] or high[0] > most[0]:
            known[name], changed = (min(least, low), max(most, high)), True
    return changed


def include(connection: Connection, results: Iterable[tuple[Place, Row]]) -> None:
    arrived: dict[tuple[int, int], Extremes] = {}
    for (series, time_ms), row in results:
        widen(arrived.setdefault((series, time_ms // STEP_MS), {}), of_result(row))
    stored = look_up(connection, extremes, ("series", "step"), arrived, ("by_name",))
    for series, step, by_name in stored:
        known = readable(by_name)
        if widen(known, arrived.pop((series, step))):
            arrived[series, step] = known
    rows = [
        {"series": series, "step": step, "by_name": msgspec.json.encode(found).decode()}
        for (series, step), found in arrived.items()
    ]
    put(connection, extremes, rows)


def recompute(view: View, places: Iterable[Place]) -> None:
    """Work out steps afresh, after results have left them."""
    for series, step in {(series, time_ms // STEP_MS) for series, time_ms in places}:
        view.connection.execute(extremes.delete().filter_by(series=series, step=step))
        within = catalog.c.time_ms.between(step * STEP_MS, (step + 1) * STEP_MS - 1)
        ids = view.connection.scalars(
            select(catalog.c.record).filter_by(series=series).where(within)
        )
        rows = load_many(view, "results", ids.all())
        include(view.connection, (((series, step * STEP_MS), row) for row in rows))


def readable(by_name: str) -> Extremes:
    """Damage here costs a trend some points, and must stop nothing."""
    try:
        return decode(by_name)
    except (msgspec.DecodeError, TypeError):
        return {}


def _numbers(row: Row) -> Iterator[tuple[str, float | None]]:
    yield from ((name, part["value"]) for name, part in row.message["values"].items())
    yield from ((name, part["score"]) for name, part in row.message["authenticity"].items())
