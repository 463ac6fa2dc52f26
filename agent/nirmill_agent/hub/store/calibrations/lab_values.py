"""The lab's values, with who entered them and when. None is ever deleted."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from nirmill_agent.codes import fold
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.schema import lab_values
from nirmill_agent.protocol.wire import timestamp

_IDS_AT_ONCE = 5000


class LabValue(NamedTuple):
    """``scans`` are the results that it was matched to; if none, ``unmatched`` says why."""

    sample: str
    target: str
    value: float
    unit: str | None
    moisture_basis: float | None
    scans: tuple[int, ...]
    unmatched: str | None
    source: str
    entered: str
    entered_by: str
    withdrawn: str | None = None
    withdrawn_by: str | None = None
    id: int = 0


def add(connection: sa.Connection, place: Place, values: Sequence[LabValue]) -> None:
    """Each replaces the earlier value of its scans and target, or one that matched no scan."""
    if not values:
        return
    targets: dict[tuple[str, str], set[int]] = {}
    for value in values:
        targets.setdefault((value.sample, value.target), set()).update(value.scans)
    replaced = [
        old.id
        for old in newest(View(connection), place)
        if (scans := targets.get((old.sample, old.target))) is not None
        and (not old.scans or scans.intersection(old.scans))
    ]
    for start in range(0, len(replaced), _IDS_AT_ONCE):
        withdraw(connection, place, replaced[start : start + _IDS_AT_ONCE], values[0].entered_by)
    rows = [
        value._asdict() | _product(place) | {"scans": " ".join(map(str, value.scans))}
        for value in values
    ]
    for row in rows:
        del row["id"]
    connection.execute(lab_values.insert(), rows)


def withdraw(connection: sa.Connection, place: Place, ids: Sequence[int], by: str) -> list[str]:
    """Return the sample and target of each value that was still in use."""
    query = lab_values.update().filter_by(**_product(place), withdrawn=None)
    query = query.where(lab_values.c.id.in_(ids)).values(withdrawn=timestamp(), withdrawn_by=by)
    done = connection.execute(query.returning(lab_values.c.sample, lab_values.c.target))
    return [f"{sample} {target}" for sample, target in done]


def newest(
    view: View, place: Place, limit: int | None = None, with_withdrawn: bool = False
) -> list[LabValue]:
    query = _in_use(sa.select(*lab_values.c[LabValue._fields]), view, place, with_withdrawn)
    found = view.connection.execute(query.order_by(lab_values.c.id.desc()).limit(limit))
    return [LabValue(*row)._replace(scans=tuple(map(int, row.scans.split()))) for row in found]


def analysed(view: View, place: Place, targets: Collection[str]) -> Callable[[int, str], bool]:
    """Return a test of whether a result has a value of each target, under this sample id."""
    known: dict[tuple[int, str], set[str]] = {}
    for value in newest(view, place):
        for scan in value.scans:
            known.setdefault((scan, fold(value.sample)), set()).add(value.target)
    return lambda scan, sample: (
        (key := (scan, fold(sample))) in known and known[key] >= set(targets)
    )


def count_samples(view: View, place: Place) -> int:
    """How many scanned samples have a value."""
    query = sa.select(sa.func.count(lab_values.c.scans.distinct())).where(lab_values.c.scans != "")
    return int(view.connection.scalar(_in_use(query, view, place)) or 0)


def _in_use(
    query: sa.Select[*tuple[Any, ...]], view: View, place: Place, with_withdrawn: bool = False
) -> sa.Select[*tuple[Any, ...]]:
    equal = (lab_values.c[name] == wanted for name, wanted in _product(place).items())
    query = query.where(view.shows(lab_values.c.site), *equal)
    return query if with_withdrawn else query.where(lab_values.c.withdrawn.is_(None))


def _product(place: Place) -> dict[str, str]:
    return {"site": place.site, "station": place.station, "product": place.product}
