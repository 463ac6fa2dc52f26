"""What the hub has of one numbered stream, what is gone for good, and when to ask for the rest."""

from collections.abc import Iterable, Sequence

from nirmill_agent.ranges import Ranges

FIRST_PATIENCE_S = 2.0
# A message that the broker refuses never comes, however often it is asked for.
LAST_PATIENCE_S = 600.0
MAX_REQUESTS = 16


class SequenceTracker:
    """Covers the results, events or lots of one journal. A result counts with its spectrum."""

    def __init__(
        self,
        held: Iterable[Sequence[int]] = (),
        gone: Iterable[Sequence[int]] = (),
        newest: int = 0,
    ) -> None:
        self.held = Ranges(held)
        #: What the station has said it cannot send.
        self.gone = Ranges(gone)
        self.settled = Ranges([*self.held, *self.gone])
        #: The highest number ever heard of.
        self.newest = newest
        #: The highest number that the station offers now.
        self.offered = 0
        self.changed = False
        self._offered_before = 0
        self.ask_afresh()

    def hold(self, first: int, last: int) -> None:
        self.held.add(first, last)
        self.settled.add(first, last)
        self.newest = max(self.newest, last)
        self.changed = True

    def forget(self, first: int, last: int) -> None:
        """Have records fetched again, because the stored ones are damaged or incomplete."""
        for numbers in (self.held, self.gone, self.settled):
            numbers.remove(first, last)
        self.changed = True
        self.ask_afresh()

    def give_up(self, first: int, last: int) -> None:
        for gap in self.settled.gaps(max(first, 1), last):
            self.gone.add(*gap)
            self.settled.add(*gap)
            self.changed = True

    def offer(self, number: int) -> None:
        self.offered = max(self.offered, number)
        if number > self.newest:
            self.newest = number
            self.changed = True

    def missing(self, up_to: int) -> Ranges:
        return self.settled.gaps(1, up_to)

    def ask_afresh(self) -> None:
        """Forget past requests, which may have been lost with a connection."""
        self._asked_to = 0
        self._awaited = 0
        self._moved_at = 0.0
        self._patience_s = FIRST_PATIENCE_S

    def in_transit(self, now: float) -> int:
        """How many records a replay that is under way has yet to bring."""
        return self._awaited if now - self._moved_at < FIRST_PATIENCE_S else 0

    def requests(self, now: float, at_most: int | None = None) -> list[tuple[int, int]]:
        """The spans to ask for at this round; none if they would exceed ``at_most`` records.

        What was first offered since the last round is probably on its way, and is left for now.
        """
        horizon, self._offered_before = min(self._offered_before, self.offered), self.offered
        awaited = self.missing(self._asked_to).size
        if awaited < self._awaited:
            self._moved_at, self._patience_s = now, FIRST_PATIENCE_S
        self._awaited = awaited
        stalled = awaited > 0 and now - self._moved_at >= self._patience_s
        gaps = self.settled.gaps(1 if stalled else self._asked_to + 1, horizon)
        if not gaps or (at_most is not None and gaps.size > at_most):
            return []
        if stalled:
            self._patience_s = min(2 * self._patience_s, LAST_PATIENCE_S)
        if stalled or not awaited:
            self._moved_at = now
        self._asked_to = horizon
        self._awaited = self.missing(horizon).size
        spans = list(gaps)
        if len(spans) > MAX_REQUESTS:
            spans[MAX_REQUESTS - 1 :] = [(spans[MAX_REQUESTS - 1][0], spans[-1][1])]
        return spans
