"""The lab's values, with who entered them and when. None is ever deleted."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import sqlalchemy as sa

from nirmill_agent.codes import fold, indexable
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.reading import load_many
from nirmill_agent.hub.store.schema import lab_values, lots, results
from nirmill_agent.protocol.results import predicted_values, scanned_values
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.rows import Row, scan_keys

_IDS_AT_ONCE = 5000
_IS_IN_USE = lab_values.c.withdrawn.is_(None)
#: The ``source`` of a value that a lot was settled with. It is kept in that lot alone.
SETTLEMENT = "a settlement"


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
    """Each replaces any earlier value of its sample and target with the same scans, or none."""
    if not values:
        return
    targets: dict[tuple[str, str], set[int]] = {}
    for value in values:
        targets.setdefault((value.sample, value.target), set()).update(value.scans)
    replaced = [
        old.id
        for old in _entered(View(connection), place, _IS_IN_USE)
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
    conditions = () if with_withdrawn else (_IS_IN_USE,)
    found = [*_entered(view, place, *conditions, limit=limit), *_of_settlements(view, place)]
    return sorted(found, key=lambda value: value.entered, reverse=True)[:limit]


def of_lot(view: View, row: Row) -> dict[str, float]:
    """What has been entered for a lot's scans, in the units and on the bases of its own values."""
    lot = row.message
    place = Place(lot["site"], lot["station"], lot["product"], "")
    named = _entered(view, place, _IS_IN_USE, lab_values.c.sample == indexable(row.sample or ""))
    scans, parts = set(_scan_ids(view, [row])[0] if named else ()), scanned_values(lot)
    return {
        it.target: it.value
        for it in reversed(named)
        if scans.intersection(it.scans)
        and (part := parts.get(it.target))
        and it.unit in (None, part["unit"] or it.unit)
        and it.moisture_basis == part.get("moisture_basis")
    }


def analysed(
    view: View, places: Sequence[Place], targets: Collection[str]
) -> Callable[[int, str], bool]:
    """Return a test of whether a result has a value of each target, under this sample id."""
    known: dict[tuple[int, str], set[str]] = {}
    for value in chain(*(newest(view, place) for place in places)):
        for scan in value.scans:
            known.setdefault((scan, fold(value.sample)), set()).add(value.target)
    return lambda scan, sample: (
        (key := (scan, fold(sample))) in known and known[key] >= set(targets)
    )


def count_samples(view: View, place: Place) -> int:
    """How many scanned samples have a value."""
    query = sa.select(lab_values.c.scans).distinct().filter_by(**_product(place))
    entered = view.connection.scalars(query.where(view.shows(lab_values.c.site), _IS_IN_USE))
    firsts = {min(map(int, scans.split())) for scans in entered if scans}
    return len(firsts.union(min(value.scans) for value in _of_settlements(view, place)))


def _entered(
    view: View, place: Place, *conditions: sa.ColumnElement[bool], limit: int | None = None
) -> list[LabValue]:
    query = sa.select(*lab_values.c[LabValue._fields]).filter_by(**_product(place))
    query = query.where(view.shows(lab_values.c.site), *conditions)
    found = view.connection.execute(query.order_by(lab_values.c.id.desc()).limit(limit))
    return [LabValue(*row)._replace(scans=tuple(map(int, row.scans.split()))) for row in found]


def _of_settlements(view: View, place: Place) -> Iterator[LabValue]:
    """The values that lots were settled with. They are read from the lots' newest revisions."""
    query = sa.select(lots.c.id).filter_by(**_product(place), analysed=True, holds=True)
    ids = view.connection.scalars(query.where(lots.c.analysed.is_not(None))).all()
    rows = load_many(view, "lots", ids)
    for row, scans in zip(rows, _scan_ids(view, rows), strict=True):
        settled = row.message["settled"]
        origin = SETTLEMENT, settled["time"], settled["by"]
        for name, part in predicted_values(row.message).items():
            if scans and name in settled["lab"]:
                found = name, settled["lab"][name], part["unit"], part.get("moisture_basis")
                yield LabValue(row.sample or "", *found, scans, None, *origin)


def _scan_ids(view: View, loads: Sequence[Row]) -> list[tuple[int, ...]]:
    """For each lot, its results that have arrived."""
    keys = [scan_keys(lot.message, lot.message["scans"]) for lot in loads]
    every, found = list(chain(*keys)), dict[str, int]()
    for start in range(0, len(every), _IDS_AT_ONCE):
        is_wanted = results.c.place.in_(every[start : start + _IDS_AT_ONCE])
        query = sa.select(results.c.place, results.c.id).where(is_wanted)
        found |= {row.place: row.id for row in view.connection.execute(query)}
    return [tuple(found[key] for key in own if key in found) for own in keys]


def _product(place: Place) -> dict[str, str]:
    return {"site": place.site, "station": place.station, "product": place.product}
