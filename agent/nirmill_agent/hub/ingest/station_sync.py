"""The hub's account with one station: stores what it sends, and works out what to tell it."""

import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import msgspec

from nirmill_agent.hub.ingest.sequence_tracker import Ledger
from nirmill_agent.hub.store.database import load_ledgers, save_ledger
from nirmill_agent.protocol.commands import Receipt, Reply, new_command
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Health, Status
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.protocol.wire import (
    MessageError,
    Name,
    Seq,
    Stream,
    Topic,
    decode,
    encode,
    parse_time,
)
from nirmill_agent.records import tables as records


class Notice(NamedTuple):
    """A message for a station."""

    topic: str
    payload: bytes
    retain: bool = False


class _Unavailable(TypedDict):
    journal: Name
    stream: Stream
    missing: list[tuple[Seq, Seq]]


class Account:
    """The caller owns the transaction, and sends receipts only after its commit."""

    def __init__(
        self, database: sqlite3.Connection, site: str, station: str, consumer: str
    ) -> None:
        self._consumer = consumer
        self._database = database
        self._origin = (site, station)
        self._ledgers = load_ledgers(database, site, station)
        row = database.execute(
            "SELECT health FROM stations WHERE site = ? AND station = ?", self._origin
        ).fetchone()
        self._health: Health | None = decode(row[0], Health) if row and row[0] else None
        #: The journal in use, and the newest seq of each earlier one.
        self._journal: str | None = None
        self._closed_at: dict[str, int] = {}
        self._receipts: dict[str, Receipt] = {}
        self._conflicts: dict[str, int] = {}
        self._offline = False
        if self._health:
            self._read_holdings(self._health)
        self.receipts()

    def take_result(self, result: Result) -> None:
        stored = records.store_result(self._database, result)
        if stored == "conflict":
            self._conflicts.setdefault(result["journal"], result["seq"])
        if self._health is None:
            self._journal = result["journal"]
            self._update(online=True, heard=time.time())
        self._count(result, other_half="spectra")

    def take_spectrum(self, spectrum: Spectrum) -> None:
        records.store_spectrum(self._database, spectrum)
        self._count(spectrum, other_half="results")

    def take_event(self, event: Event) -> None:
        records.store_event(self._database, event)
        if event["number"] is not None:
            ledger = self._ledger(event["journal"], "events")
            ledger.offer(event["number"])
            ledger.hold(event["number"])

    def take_health(self, health: Health, retained: bool) -> None:
        now = time.time()
        behind_s = now - parse_time(health["time"]).timestamp()
        if self._health is None or health["clock"] != self._health["clock"] or self._offline:
            self._ask_afresh()
        self._health = health
        self._read_holdings(health)
        self._update(health=encode(health).decode())
        if not retained:
            self._offline = False
            self._update(online=True, heard=now, clock_behind_s=behind_s)

    def take_status(self, status: Status) -> None:
        self._offline = status["status"] == "offline"
        self._update(online=not self._offline)
        if not self._offline:
            self._update(heard=time.time())

    def take_reply(self, reply: Reply) -> None:
        if not reply["ok"] or "missing" not in reply["data"]:
            return
        try:
            answer = msgspec.convert(reply["data"], _Unavailable)
        except msgspec.ValidationError as error:
            raise MessageError(f"malformed reply: {error}") from None
        ledger = self._ledger(answer["journal"], answer["stream"])
        for first, last in answer["missing"]:
            ledger.give_up(first, min(last, ledger.offered))

    def save(self) -> None:
        for key, ledger in self._ledgers.items():
            if ledger.changed:
                save_ledger(self._database, (*self._origin, *key), ledger)

    def greeting(self) -> list[Notice]:
        """Repeat the last receipts, before any newer one can hide that a card was restored."""
        self._ask_afresh()
        return [self._notice(receipt) for receipt in self._receipts.values()]

    def objections(self) -> list[Notice]:
        """Show a station that reuses numbers which result we had first."""
        conflicts, self._conflicts = self._conflicts, {}
        return [
            self._notice(self._receipt(journal, seq))._replace(retain=False)
            for journal, seq in conflicts.items()
        ]

    def receipts(self) -> dict[str, Notice]:
        """The receipts, by journal, that have changed since the last call."""
        changed = {}
        for journal in (*self._closed_at, self._journal):
            if journal is not None:
                receipt = self._receipt(journal, self._closed_at.get(journal))
                if self._receipts.get(journal) != receipt:
                    self._receipts[journal] = receipt
                    changed[journal] = self._notice(receipt)
        return changed

    def in_transit(self, now: float) -> int:
        return sum(ledger.in_transit(now) for ledger in self._ledgers.values())

    def requests(self, now: float, at_most: int | None) -> Iterator[Notice]:
        if self._offline:
            return
        topic = str(Topic(*self._origin, "cmd", "replay"))
        for (journal, stream), ledger in self._ledgers.items():
            for first, last in ledger.requests(now, at_most):
                command = new_command(
                    self._health, journal=journal, stream=stream, from_seq=first, to_seq=last
                )
                yield Notice(topic, encode(command))

    def _count(self, half: Result | Spectrum, other_half: str) -> None:
        ledger = self._ledger(half["journal"], "results")
        ledger.offer(half["seq"])
        query = f"SELECT 1 FROM {other_half} WHERE {records.AT_KEY}"
        if self._database.execute(query, records.key_of(half, half)).fetchone():
            ledger.hold(half["seq"])

    def _read_holdings(self, health: Health) -> None:
        for ledger in self._ledgers.values():
            ledger.offered = 0
        for holding in health["journals"]:
            results = self._ledger(holding["journal"], "results")
            results.offer(holding["seq"])
            results.give_up(1, min(holding["oldest_seq"] - 1, holding["seq"]))
            self._ledger(holding["journal"], "events").offer(holding["events"])
        self._journal = health["journal"]
        self._closed_at = {
            holding["journal"]: holding["seq"]
            for holding in health["journals"]
            if holding["journal"] != self._journal
        }

    def _receipt(self, journal: str, at_most: int | None) -> Receipt:
        done = self._ledger(journal, "results").settled.unbroken_to
        receipt = Receipt(journal=journal, seq=done if at_most is None else min(done, at_most))
        first = self._database.execute(
            f"SELECT time FROM results WHERE {records.AT_SEQ} ORDER BY id LIMIT 1",
            (*self._origin, journal, receipt["seq"]),
        ).fetchone()
        if first:
            receipt["time"] = first[0]
        return receipt

    def _notice(self, receipt: Receipt) -> Notice:
        topic = Topic(*self._origin, "receipt", self._consumer)
        return Notice(str(topic), encode(receipt), receipt["journal"] == self._journal)

    def _ledger(self, journal: str, stream: Stream) -> Ledger:
        if (journal, stream) not in self._ledgers:
            self._ledgers[journal, stream] = Ledger()
        return self._ledgers[journal, stream]

    def _ask_afresh(self) -> None:
        for ledger in self._ledgers.values():
            ledger.ask_afresh()

    def _update(self, **columns: object) -> None:
        self._database.execute(
            f"INSERT INTO stations (site, station, {', '.join(columns)}) "
            f"VALUES (?, ?{', ?' * len(columns)}) "
            f"ON CONFLICT DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in columns)}",
            (*self._origin, *columns.values()),
        )
