"""Keeps the catalog in step with the messages, within the transaction that stores them."""

import time
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, bindparam, select

from nirmill_agent.hub.store import schema
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.records import extremes
from nirmill_agent.hub.store.records.extremes import STEP_MS
from nirmill_agent.hub.store.records.plan import milliseconds
from nirmill_agent.hub.store.records.rows import Row, Stream, at_key, load_many
from nirmill_agent.hub.store.schema import (
    KEY,
    amendments,
    catalog,
    counters,
    indexable,
    sample_ids,
    series,
    steps,
)
from nirmill_agent.hub.store.statements import insert_missing, insert_new, look_up, upsert
from nirmill_agent.protocol.lots import state_of
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.sealed import Key, key_of

_SERIES_KEY = ("stream", "site", "station", "product", "kind", "decision")
_LOT_KEY = ("site", "station", "lot")


def fold(sample: str) -> str:
    """The form in which ids compare alike whatever their case, Unicode form and spaces."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", sample).casefold())
    if not folded.isascii():
        folded = "".join(letter for letter in folded if unicodedata.category(letter) != "Cf")
    return indexable(" ".join(folded.split()))


def clock_position() -> int:
    """Positions keep up with the clock, so that a hub restored from a backup reuses none."""
    return time.time_ns() // 1000


@contextmanager
def changing(store: Store) -> Iterator["Catalog"]:
    """Open the transaction in which records change.

    It first locks the counters, so the next writer waits for its commit. Positions therefore
    become visible in order, and a reader who has passed one can never miss a lower one.
    """
    with store.writing() as connection:
        lock = counters.update().values(commits=counters.c.commits + 1).returning(counters)
        before = connection.execute(lock).one()._asdict()
        opened = Catalog(connection, dict(before))
        yield opened
        if opened.counters != before:
            connection.execute(counters.update(), opened.counters)


class Catalog:
    def __init__(self, connection: Connection, counts: dict[str, Any]) -> None:
        self.connection = connection
        self.view = View(connection)
        self.counters = counts

    def next(self, counter: str) -> int:
        self.counters[counter] += 1
        return int(self.counters[counter])

    def add(self, stream: Stream, rows: Sequence[Row]) -> None:
        """Enter stored messages, and amend the records that they correct or replace."""
        if not rows:
            return
        if stream == "lots":
            self._add_lots(rows)
            return
        field = "corrects" if stream == "results" else "correction"
        amending = {
            row.id: key_of(row.message, row.message[field]) for row in rows if field in row.message
        }
        links = [key._asdict() | {"stream": stream, "record": i} for i, key in amending.items()]
        insert_missing(self.connection, amendments, links)
        new = {row.id for row in rows} if stream == "results" else set()
        if new:
            # An amendment may have arrived before its result.
            keys = [key_of(row.message, row.message) for row in rows]
            if look_up(self.connection, amendments, KEY, keys, ()):
                rows = self._reloaded("results", [row.id for row in rows])
        self._enter(stream, rows)
        amended = set(self.results_at(amending.values())) - new
        # One beyond the counter is from release 0.1.0, and has yet to be entered.
        self.refile("results", sorted(i for i in amended if i <= self.counters["results"]))

    def mend(self, stream: Stream, row: Row) -> None:
        """Enter a record whose message has been replaced by a better copy."""
        self.remove(stream, [row.id])
        self.add(stream, [row])

    def refile(self, stream: Stream, ids: Sequence[int], keep_position: bool = False) -> None:
        """Enter records afresh, by default at the end, so that pollers see them again."""
        if ids:
            positions = self.remove(stream, ids)
            self._enter(stream, self._reloaded(stream, ids), positions if keep_position else None)

    def remove(self, stream: Stream, ids: Sequence[int]) -> dict[int, int]:
        """Take records out of the catalog, and return the positions that they had."""
        if not ids:
            return {}
        chosen = (catalog.c.stream == stream, catalog.c.record.in_(ids))
        removed = self.connection.execute(catalog.delete().where(*chosen).returning(catalog)).all()
        self._count({key: -n for key, n in Counter(entry.series for entry in removed).items()})
        if stream == "results":
            extremes.recompute(self.view, [(entry.series, entry.time_ms) for entry in removed])
        return {entry.record: entry.position for entry in removed}

    def results_at(self, keys: Iterable[Key]) -> list[int]:
        return sorted(
            row.id for row in look_up(self.connection, schema.results, KEY, keys, ("id",))
        )

    def _add_lots(self, rows: Sequence[Row]) -> None:
        new = [row.id for row in rows]
        keys = [(row.message["site"], row.message["station"], row.message["id"]) for row in rows]
        revisions = [
            row.id for row in look_up(self.connection, schema.lots, _LOT_KEY, keys, ("id",))
        ]
        if len(revisions) == len(set(keys)):
            self._enter("lots", rows)
            return
        self._enter("lots", self._reloaded("lots", new))
        holding = select(catalog.c.record).join(series, series.c.id == catalog.c.series)
        earlier = catalog.c.record.in_(set(revisions).difference(new))
        holding = holding.where(catalog.c.stream == "lots", earlier, series.c.holds)
        # The new revision tells pollers all that they need, so the old one stays where it is.
        self.refile("lots", self.connection.scalars(holding).all(), keep_position=True)

    def _reloaded(self, stream: Stream, ids: Sequence[int]) -> list[Row]:
        rows = load_many(self.view, stream, ids)
        for row in rows:
            if row.corrections:
                here = at_key(schema.results, key_of(row.message, row.message))
                sample = indexable(row.sample or "")
                self.connection.execute(schema.results.update().where(here).values(sample=sample))
        return rows

    def _enter(
        self, stream: Stream, rows: Sequence[Row], positions: Mapping[int, int] | None = None
    ) -> None:
        self.counters["position"] = max(self.counters["position"], clock_position())
        entries: list[dict[str, Any]] = [
            {
                "position": (positions or {}).get(row.id) or self.next("position"),
                "stream": stream,
                "record": row.id,
                "series": series_id,
                "time_ms": milliseconds(parse_time(row.message["time"])),
            }
            for row, series_id in zip(rows, self._series_of(stream, rows), strict=True)
        ]
        insert_new(self.connection, catalog, entries)
        self._count(Counter(entry["series"] for entry in entries))
        self._widen_steps(entries)
        ids = [
            {"folded": folded, "stream": stream, "time_ms": entry["time_ms"], "record": row.id}
            for row, entry in zip(rows, entries, strict=True)
            if stream != "events"
            for folded in {fold(sample) for sample in (row.sample, *row.former_samples) if sample}
        ]
        insert_missing(self.connection, sample_ids, ids)
        if stream == "results":
            places = [(entry["series"], entry["time_ms"]) for entry in entries]
            extremes.include(self.connection, zip(places, rows, strict=True))

    def _series_of(self, stream: Stream, rows: Sequence[Row]) -> list[int]:
        keys = [_series_key(stream, row) for row in rows]
        found = look_up(self.connection, series, _SERIES_KEY, keys, ("holds", "id"))
        known = {(tuple(key), holds): series_id for *key, holds, series_id in found}
        wanted = [(key, row.holds) for key, row in zip(keys, rows, strict=True)]
        new = {pair: self.next("series") for pair in dict.fromkeys(wanted) if pair not in known}
        values = [
            dict(zip(_SERIES_KEY, key, strict=True), holds=holds, id=series_id, records=0)
            for (key, holds), series_id in new.items()
        ]
        insert_new(self.connection, series, values)
        known |= new
        return [known[pair] for pair in wanted]

    def _widen_steps(self, entries: Sequence[Mapping[str, Any]]) -> None:
        first = {entry["time_ms"] // STEP_MS: entry["position"] for entry in reversed(entries)}
        last = self.counters["position"]
        if rows := [{"step": step, "first": at, "last": last} for step, at in first.items()]:
            statement = upsert(self.connection, steps)
            changes = {"last": statement.excluded.last}
            self.connection.execute(
                statement.on_conflict_do_update(index_elements=["step"], set_=changes), rows
            )

    def _count(self, changes: dict[Any, int]) -> None:
        if changes:
            statement = series.update().where(series.c.id == bindparam("chosen"))
            self.connection.execute(
                statement.values(records=series.c.records + bindparam("change")),
                [{"chosen": chosen, "change": change} for chosen, change in changes.items()],
            )


def _series_key(stream: Stream, row: Row) -> tuple[str, ...]:
    message = row.message
    origin = (stream, message["site"], message["station"])
    if stream == "events":
        return (*origin, "", indexable(message["kind"]), "")
    kind = state_of(message) if stream == "lots" else str(message.get("kind", "sample"))
    return (*origin, *map(indexable, (message["product"] or "", kind, row.decision)))
