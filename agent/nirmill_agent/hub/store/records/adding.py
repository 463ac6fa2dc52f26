"""Stores a batch of messages, each once and whole, in a few statements."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from nirmill_agent.codes import fold, tag_of, tonnes_of
from nirmill_agent.hub.store.database import Store, View, lock_hub
from nirmill_agent.hub.store.records.reading import SAME_SCAN, load_many, sealed
from nirmill_agent.hub.store.schema import (
    CHARTED,
    RECORDS,
    axes,
    hub,
    lots,
    products,
    results,
    spectra,
)
from nirmill_agent.hub.store.statements import insert_new, put
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_agent.records.rows import AMENDS, Numbered, Row, about, columns_of, place_key, place_of
from nirmill_agent.records.sealed import SealedSpectrum
from nirmill_agent.records.search import milliseconds


class PackedSpectrum(NamedTuple):
    """``other_fields`` is the JSON of what a newer station sent besides."""

    place: str
    time: str
    sealed: SealedSpectrum
    other_fields: str | None


def clock_position() -> int:
    """Positions keep up with the clock, so that a hub restored from a backup reuses none."""
    return time.time_ns() // 1000


@contextmanager
def changing(store: Store) -> Iterator["Writer"]:
    """Open the transaction in which records change."""
    with store.writing() as connection:
        yield (writer := Writer(connection))
        writer.save_counters()


class Writer:
    """Holds the hub's lock, so that a reader who has passed a position never misses a lower one."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.view = connection, View(connection)
        self.counters = lock_hub(connection)
        #: The events that were new to the hub.
        self.events: list[Any] = []

    def save_counters(self) -> None:
        self.connection.execute(hub.update(), self.counters)

    def add(self, stream: Stream, messages: Sequence[Any]) -> list[Any]:
        """Store those that are new, and return those whose number another record had already."""
        known: defaultdict[str, list[Row]] = defaultdict(list)
        for each in sealed(self.view, stream, "place", (place_of(stream, m) for m in messages)):
            # Any copy from the moment of a damaged record counts as fuller, and so mends it.
            row = each.if_sound() or Row(each.id, {"time": each.time})
            known[place_key(each._asdict(), each.journal, each.number)].append(row)
        new, conflicts = dict[int, Row](), []
        for message in (each | {"replayed": False} for each in messages):
            rivals = known[place_of(stream, message)]
            if any(_is_part_of(message, rival.message) for rival in rivals):
                continue
            if poorer := next((row.id for row in rivals if _is_part_of(row.message, message)), 0):
                self.connection.execute(RECORDS[stream].delete().filter_by(id=poorer))
            else:
                self.counters[stream] += 1
                conflicts += [message] if rivals else []
            rivals.append(row := Row(poorer or self.counters[stream], message))
            new[row.id] = row
        self.insert(stream, [(row, None) for row in new.values()])
        self.amend(stream, [row.message for row in new.values()])
        self.events += [row.message for row in new.values() if stream == "events"]
        for message in (row.message for row in new.values()):
            if stream == "results" and "was" in message:
                self._drop_moved(message, message["was"])
        return conflicts

    def insert(self, stream: Stream, rows: Sequence[tuple[Row, int | None]]) -> None:
        """Insert records, each at the position given or else at the end."""
        values = [_columns(stream, row) | {"position": at or self.position()} for row, at in rows]
        insert_new(self.connection, RECORDS[stream], values)
        names = sorted({(each["site"], each["product"]) for each in values if each["product"]})
        put(self.connection, products, [{"site": site, "product": name} for site, name in names])

    def amend(self, stream: Stream, messages: Sequence[Any], announce: bool = True) -> None:
        """Apply what new messages amend, and the amendments that came before them.

        To ``announce`` an amended result is to move it to the end, where pollers see it again.
        """
        keys = list(filter(None, (about(stream, message) for message in messages)))
        if stream == "lots":
            self._keep_newest_revisions(keys)
            return
        keys += [place_of(stream, message) for message in messages if stream == "results"]
        by_target = defaultdict(list)
        for kind in AMENDS:
            for row in load_many(self.view, kind, keys, by="about"):
                by_target[about(kind, row.message)].append((kind, row.message))
        for row in load_many(self.view, "results", by_target, by="place"):
            amended = row
            for kind, message in by_target[place_of("results", row.message)]:
                amended = amended.amended_by(kind, message)
            if amended != row:
                self._rewrite("results", amended, announce)

    def add_spectra(self, arrived: Sequence[PackedSpectrum]) -> None:
        """Store those that are new. A copy takes the place of a damaged original."""
        if not (new := {each[:2]: each for each in arrived}):
            return
        query = select(*spectra.c["place", "time"]).where(
            spectra.c.place.in_({key[0] for key in new})
        )
        for place, moment in new.keys() & map(tuple, self.connection.execute(query)):
            found = sealed(
                self.view, "results", "place", [place], results.c.time == moment, scans=True
            )
            if any(each.if_sound() for each in found):
                del new[place, moment]
            else:
                self.connection.execute(spectra.delete().filter_by(place=place, time=moment))
        axis_ids = {axis: self._axis_id(axis) for axis in {each.sealed[0] for each in new.values()}}
        rows = [
            {"place": place, "time": moment, "other_fields": other_fields}
            | {"axis": axis_ids[axis], "scans": scans, "checksum": checksum}
            for place, moment, (axis, scans, checksum), other_fields in new.values()
        ]
        insert_new(self.connection, spectra, rows)

    def whole(self, places: Iterable[str]) -> dict[Numbered, str | None]:
        """Those of these results that have their spectrum. A place's only one has its time."""
        columns = results.c["site", "station", "journal", "number"]
        query = select(*columns, spectra.c.time).outerjoin(spectra, SAME_SCAN)
        query = query.where(results.c.place.in_(set(places)))
        found = self.connection.execute(query).all()
        uses = Counter(row[:4] for row in found)
        return {
            (*row[:3], "results", row[3]): row[4] if uses[row[:4]] == 1 else None
            for row in found
            if row[4]
        }

    def position(self) -> int:
        self.counters["position"] = max(self.counters["position"] + 1, clock_position())
        return self.counters["position"]

    def _keep_newest_revisions(self, keys: list[str]) -> None:
        holding = load_many(self.view, "lots", keys, lots.c.holds, by="about")
        holding.sort(key=lambda row: row.message["revision"])
        newest = {about("lots", row.message): row for row in holding}
        for row in holding:
            if (later := newest[about("lots", row.message)]) is not row:
                # The new revision tells pollers all that they need.
                self._rewrite("lots", row.amended_by("lots", later.message), announce=False)

    def _rewrite(self, stream: Stream, row: Row, announce: bool) -> None:
        columns = _columns(stream, row) | ({"position": self.position()} if announce else {})
        self.connection.execute(RECORDS[stream].update().filter_by(id=row.id), columns)

    def _drop_moved(self, result: Any, was: Any) -> None:
        """A result that says where it ``was`` replaces its copy at that place."""
        at = {"place": place_key(result, was["journal"], was["seq"]), "time": was["time"]}
        for table in (results, spectra):
            self.connection.execute(table.delete().filter_by(**at))

    def _axis_id(self, axis: bytes) -> int:
        if not (known := self.connection.scalar(select(axes.c.id).filter_by(wavelengths_nm=axis))):
            known = (self.connection.scalar(select(func.max(axes.c.id))) or 0) + 1
            self.connection.execute(axes.insert().values(id=known, wavelengths_nm=axis))
        return int(known)


def _columns(stream: Stream, row: Row) -> dict[str, Any]:
    message = row.message
    columns = columns_of(stream, row) | {"id": row.id, "place": place_of(stream, message)}
    if stream == "results":
        numbers = [part["score"] for part in message["authenticity"].values()]
        numbers += [part["value"] for part in message["values"].values()]
        columns |= dict.fromkeys(CHARTED) | dict(zip(CHARTED, numbers, strict=False))
        columns["single"] = row.is_single
    elif stream == "lots":
        columns |= {"lot": message["id"], "revision": message["revision"]}
        columns["analysed"] = bool(message.get("settled", {}).get("lab")) or None
    if stream != "events":
        tags = message.get("tags", {})
        columns |= {name: fold(tag_of(tags, name)) for name in ("supplier", "ticket")}
        columns |= {"tonnes": tonnes_of(tags), "simulated": message["simulated"]}
        is_load = row.holds and (stream == "lots" or row.sample)
        columns["bin"] = message.get("bin") if is_load else None
        binned = message.get("binned")
        columns["binned_ms"] = milliseconds(parse_time(binned)) if binned else columns["time_ms"]
    return columns


def _is_part_of(part: Any, whole: Any) -> bool:
    """A hub of format 1 has stored messages without the fields that it did not know."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(name in whole and _is_part_of(part[name], whole[name]) for name in part)
    return bool(part == whole)
