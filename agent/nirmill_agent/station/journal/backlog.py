"""Which records the broker has yet to take, which are asked for again, and which goes next."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from nirmill_agent.protocol.commands import RECEIPT_WINDOW
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.ranges import Ranges
from nirmill_agent.station.journal.journal import Journal, Record
from nirmill_agent.station.journal.receipts import Receipts

_BURST_S = 0.1


@dataclass
class _Cursor:
    """Every number up to ``known`` is either ``owed`` or was acknowledged by the broker.

    ``queued`` are those to send on this connection, and ``refused`` those that the broker denied.
    """

    known: int = 0
    owed: Ranges = field(default_factory=Ranges)
    queued: Ranges = field(default_factory=Ranges)
    refused: Ranges = field(default_factory=Ranges)


class Backlog:
    """Moves cursors over the journal, and never changes what is in it.

    A broker drops, unseen, whatever a slow subscriber lets pile up. So history flows at
    ``per_s``, and faster only just ahead of a consumer's receipts.
    """

    def __init__(self, journal: Journal, receipts: Receipts, per_s: float) -> None:
        self._journal = journal
        self._receipts = receipts
        self._interval_s = 1 / per_s
        self._due_at = 0.0
        self._cursors: defaultdict[tuple[str, Stream], _Cursor] = defaultdict(_Cursor)
        for name, stream, known, owed in journal.store.recall("cursors", []):
            self._cursors[name, stream] = _Cursor(known, Ranges(owed))
        self.catch_up()

    @property
    def size(self) -> int:
        self.catch_up()
        return sum(c.owed.size for (_, stream), c in self._cursors.items() if stream == "results")

    @property
    def has_queued(self) -> bool:
        return any(cursor.queued for cursor in self._cursors.values())

    @property
    def has_refused(self) -> bool:
        return any(cursor.refused for cursor in self._cursors.values())

    def remember(self) -> None:
        cursors = [[*key, c.known, list(map(list, c.owed))] for key, c in self._cursors.items()]
        self._journal.store.remember("cursors", cursors)

    def catch_up(self) -> None:
        """Queue the records that were committed unannounced: before a kill, or for a new id."""
        for volume in self._journal.volumes.values():
            for stream, newest in volume.newest.items():
                cursor = self._cursors[volume.id, stream]
                cursor.owed.add(cursor.known + 1, newest)
                cursor.queued.add(cursor.known + 1, newest)
                cursor.known = newest

    def committed(self, record: Record, is_sent: bool) -> None:
        self.catch_up()
        if is_sent:
            self._cursor(record).queued.remove(record.number, record.number)

    def answered(self, record: Record, refused: bool) -> None:
        cursor, number = self._cursor(record), record.number
        if refused:
            cursor.refused.add(number, number)
        else:
            is_allowed_again = cursor.refused.first_above(number - 1) == number
            cursor.owed.remove(number, number)
            cursor.refused.remove(number, number)
            if is_allowed_again:
                for first, last in cursor.refused:
                    cursor.queued.add(first, last)
                cursor.refused = Ranges()

    def restart(self) -> None:
        """Begin a connection with all that is owed, except what the broker refused."""
        self.catch_up()
        for cursor in self._cursors.values():
            cursor.queued = Ranges(cursor.owed)
            for first, last in cursor.refused:
                cursor.queued.remove(first, last)

    def retry_refused(self) -> None:
        """Queue the oldest and the newest refused record. Once one is taken, the rest follow.

        A refusal may be of the spectrum alone, so trying all would repeat each result.
        """
        for cursor in self._cursors.values():
            if spans := list(cursor.refused):
                for number in (spans[0][0], spans[-1][1]):
                    cursor.queued.add(number, number)

    def request(self, journal: str, stream: Stream, first: int, last: int) -> None:
        self._cursors[journal, stream].queued.add(first, last)

    def next_record(self) -> Record | None:
        """Take a record off the queue, if the pace allows one now."""
        while choice := self._awaited() or self._paced():
            name, stream, number = choice
            cursor, volume = self._cursors[name, stream], self._journal.volumes.get(name)
            record = self._journal.replay_from(volume, stream, number) if volume else None
            if record and record.number == number:
                cursor.queued.remove(number, number)
                return record
            for ranges in (cursor.owed, cursor.queued, cursor.refused):
                ranges.remove(number, record.number - 1 if record else 2**53)
        return None

    def _awaited(self) -> tuple[str, Stream, int] | None:
        """Choose a record just beyond some consumer's receipt, which may go at once."""
        for (name, stream), cursor in self._cursors.items():
            if cursor.queued:
                for receipted in self._receipts.of(name, stream).values():
                    number = cursor.queued.first_above(receipted)
                    if number is not None and number <= receipted + RECEIPT_WINDOW:
                        return name, stream, number
        return None

    def _paced(self) -> tuple[str, Stream, int] | None:
        """Choose the oldest record, if one is due at the steady pace."""
        now = time.monotonic()
        if now >= self._due_at:
            # Events and lots are few, and should not wait behind a long backlog of results.
            for name, stream in sorted(self._cursors, key=lambda key: key[1] == "results"):
                if (number := self._cursors[name, stream].queued.first_above(0)) is not None:
                    self._due_at = max(self._due_at, now - _BURST_S) + self._interval_s
                    return name, stream, number
        return None

    def _cursor(self, record: Record) -> _Cursor:
        return self._cursors[record.journal, record.stream]
