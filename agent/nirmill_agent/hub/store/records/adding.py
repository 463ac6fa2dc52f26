"""Stores a batch of messages, each once and whole, in a few statements."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, bindparam, func, select

from nirmill_agent.codes import fold, tag_of, tonnes_of
from nirmill_agent.hub.store.database import Store, View, insert_new, lock_hub, put
from nirmill_agent.hub.store.records.reading import SAME_SCAN, load_many, sealed
from nirmill_agent.hub.store.schema import (
    CHARTED,
    RECORDS,
    SHORT_TAG_LENGTH,
    axes,
    hub,
    lots,
    products,
    results,
    spectra,
)
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_agent.records.rows import (
    AMENDS,
    Numbered,
    Row,
    about,
    columns_of,
    milliseconds,
    place_key,
    place_of,
)
from nirmill_agent.records.sealed import SealedSpectrum

_LARGEST_BIN = 2**63 - 1
# These share one index. PostgreSQL takes 2,704 bytes in an entry, site and station included.
_INDEXED = ("folded", "former", "product", "supplier", "ticket")
_MOST_INDEXED_BYTES = 2000
_SPECTRA_AT = select(*spectra.c["place", "time"]).where(spectra.c.place.in_(bindparam("places")))
_WHOLE_AT = (
    select(*results.c["site", "station", "journal", "number"])
    .join(spectra, SAME_SCAN)
    .where(results.c.place.in_(bindparam("places")))
)


class NewRecord(NamedTuple):
    """A result, event or lot that has arrived, with the columns of its row."""

    message: Any
    columns: dict[str, Any]

    @classmethod
    def of(cls, stream: Stream, message: Any) -> Self:
        """A message that fits no column fails here, and not in its whole batch's transaction."""
        live = message | {"replayed": False}
        return cls(live, _columns(stream, Row(0, live)))


class NewSpectrum(NamedTuple):
    """``other_fields`` is the JSON of what a newer station sent besides."""

    place: str
    time: str
    sealed: SealedSpectrum
    other_fields: str | None


class Added(NamedTuple):
    """The messages that were ``new``, and those of them that ``reused`` a stored one's number."""

    new: list[Any]
    reused: list[Any]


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

    def save_counters(self) -> None:
        self.connection.execute(hub.update(), self.counters)

    def add(self, stream: Stream, arrived: Sequence[NewRecord]) -> Added:
        """Store those that are new. One that is fuller than its stored copy replaces that."""
        known: defaultdict[str, list[Row]] = defaultdict(list)
        for each in sealed(self.view, stream, "place", (it.columns["place"] for it in arrived)):
            # A damaged record counts as holding only its time, so that any copy replaces it.
            row = each.if_sound() or Row(each.id, {"time": each.time})
            known[place_key(each._asdict(), each.journal, each.number)].append(row)
        new, reused = dict[int, NewRecord](), []
        for record in arrived:
            message, rivals = record.message, known[record.columns["place"]]
            if any(_is_part_of(message, rival.message) for rival in rivals):
                continue
            if poorer := next((row.id for row in rivals if _is_part_of(row.message, message)), 0):
                self.connection.execute(RECORDS[stream].delete().filter_by(id=poorer))
            else:
                self.counters[stream] += 1
                reused += [message] if rivals else []
            rivals.append(row := Row(poorer or self.counters[stream], message))
            new[row.id] = record
        self.insert(stream, new)
        for message in (record.message for record in new.values()):
            if stream == "results" and "was" in message:
                self._drop_moved(message, message["was"])
        return Added([record.message for record in new.values()], reused)

    def insert(
        self,
        stream: Stream,
        by_id: Mapping[int, NewRecord],
        positions: Mapping[int, int] | None = None,
    ) -> None:
        """Insert records at the end, and apply their amendments.

        An upgrade gives the ``positions`` that they had, and then no amended result is moved.
        """
        kept = positions or {}
        rows: list[dict[str, Any]] = [
            record.columns | {"id": key, "position": kept.get(key) or self.position()}
            for key, record in by_id.items()
        ]
        insert_new(self.connection, RECORDS[stream], rows)
        names = sorted({(row["site"], row["product"]) for row in rows if row["product"]})
        put(self.connection, products, [{"site": site, "product": name} for site, name in names])
        keys = [row["about"] for row in rows if row["about"]]
        if stream == "lots":
            self._keep_newest_revisions(keys)
        else:
            keys += [row["place"] for row in rows if stream == "results"]
            self._amend_results(keys, announce=positions is None)

    def add_spectra(self, arrived: Sequence[NewSpectrum]) -> None:
        """Store those that are new. A copy takes the place of a damaged original."""
        if not (new := {each[:2]: each for each in arrived}):
            return
        stored = self.connection.execute(_SPECTRA_AT, {"places": [place for place, _ in new]})
        for place, moment in new.keys() & map(tuple, stored):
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

    def whole(self, places: Iterable[str]) -> set[Numbered]:
        """The results at these places that are stored together with their spectrum."""
        found = self.connection.execute(_WHOLE_AT, {"places": list(set(places))})
        return {(site, station, journal, "results", seq) for site, station, journal, seq in found}

    def position(self) -> int:
        self.counters["position"] = max(self.counters["position"] + 1, clock_position())
        return self.counters["position"]

    def _amend_results(self, keys: list[str], announce: bool) -> None:
        """Apply every stored correction and replacement to the results at these places.

        To ``announce`` an amended result is to move it to the end, where pollers see it again.
        """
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

    def _keep_newest_revisions(self, keys: list[str]) -> None:
        holding = load_many(self.view, "lots", keys, lots.c.holds, by="about")
        holding.sort(key=lambda row: row.message["revision"])
        newest = {about("lots", row.message): row for row in holding}
        for row in holding:
            if (later := newest[about("lots", row.message)]) is not row:
                # Pollers get the new revision, so the old one keeps its position.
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
    columns = columns_of(stream, row) | {"place": place_of(stream, message)}
    if stream == "results":
        numbers = [part["score"] for part in message["authenticity"].values()]
        numbers += [part["value"] for part in message["values"].values()]
        charted = (number if number is None else float(number) for number in numbers)
        columns |= zip_longest(CHARTED, islice(charted, len(CHARTED)))
        columns["single"] = row.is_single
    elif stream == "lots":
        columns |= {"lot": message["id"], "revision": message["revision"]}
        columns["analysed"] = bool(message.get("settled", {}).get("lab")) or None
    if stream != "events":
        tags = message.get("tags", {})
        columns |= {name: fold(tag_of(tags, name)) for name in ("supplier", "ticket")}
        columns |= {"tonnes": tonnes_of(tags) if tags else None, "simulated": message["simulated"]}
        is_load = row.holds and (stream == "lots" or row.sample)
        fits = abs(message.get("bin") or 0) <= _LARGEST_BIN
        columns["bin"] = message.get("bin") if is_load and fits else None
        binned = stream == "lots" and message.get("binned")
        columns["binned_ms"] = milliseconds(parse_time(binned)) if binned else columns["time_ms"]
        _fit_index(columns)
    return columns


def _fit_index(columns: dict[str, Any]) -> None:
    """Shorten the texts that find a record, so that its id and its tags still do."""
    while sum(len((columns[name] or "").encode()) for name in _INDEXED) > _MOST_INDEXED_BYTES:
        long_tags = [it for it in ("supplier", "ticket") if len(columns[it]) > SHORT_TAG_LENGTH]
        if long_tags:
            name, length = long_tags[0], SHORT_TAG_LENGTH
        else:
            name = "former" if columns["former"] else "product"
            length = len(columns[name]) // 2
        columns[name] = columns[name][:length]


def _is_part_of(part: Any, whole: Any) -> bool:
    """Whether ``whole`` has all its fields. Release 0.1.0 dropped those that it did not know."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(name in whole and _is_part_of(part[name], whole[name]) for name in part)
    return bool(part == whole)
