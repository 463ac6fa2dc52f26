"""Standing alarms, and the events that tell of them and of other happenings."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nirmill_agent.protocol.health import Alarm
from nirmill_agent.protocol.results import Event
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_REPEAT_S = 600.0
# An alarm that is raised more often than this within the quiet time counts as one long fault.
_RAISES_BEFORE_FLAPPING = 3
_QUIET_S = 600.0
# After a start, a fault that still stands shows within this time.
_RAISED_AGAIN_S = 5.0


@dataclass
class _Flapping:
    message: str
    times: int = 1
    cleared_at: float = 0.0


class Alarms:
    """Never raises: an event that cannot be recorded goes to ``on_unrecorded`` instead.

    ``standing`` is always the present state. The events of an alarm that comes and goes are
    debounced: it is recorded as cleared only once it has stayed away for ten minutes.
    """

    def __init__(self, journal: Journal) -> None:
        self.standing: dict[str, Alarm] = {}
        self.on_unrecorded: Callable[[Event], object] = lambda event: None
        self._journal = journal
        self._notices: dict[str, tuple[str, float]] = {}
        self._raised_at: dict[str, list[float]] = {}
        self._flapping: dict[str, _Flapping] = {}
        #: The alarms whose end is not yet in the journal. An earlier run may have left some.
        self._unended: dict[str, str] = dict(journal.store.recall("alarms", {}))
        self._inherited_until = time.monotonic() + _RAISED_AGAIN_S

    def set(self, code: str, said: str | Exception | None) -> None:
        """Raise an alarm or, with None, clear it. Only a change makes an event."""
        known = self.standing.get(code)
        if said is not None:
            problem, since = Problem.of(said), known["since"] if known else timestamp()
            self.standing[code] = Alarm(
                code=code, message=problem, problem=problem.stated, since=since
            )
            if not known:
                self._raised(code, problem)
        elif known:
            del self.standing[code]
            if code in self._flapping:
                self._flapping[code].cleared_at = time.monotonic()
            else:
                self._record("cleared", code, _ended(known["message"]))

    def _raised(self, code: str, problem: Problem) -> None:
        if code in self._flapping:
            self._flapping[code].times += 1
            return
        now = time.monotonic()
        recent = [then for then in self._raised_at.get(code, []) if now - then < _QUIET_S]
        self._raised_at[code] = [*recent, now]
        if len(recent) >= _RAISES_BEFORE_FLAPPING:
            self._flapping[code] = _Flapping(problem)
            problem = Problem("comes_and_goes", "{problem} (this comes and goes)", problem=problem)
        self._record("alarm", code, problem)

    def settle(self) -> None:
        """Record the end of each alarm that has stayed away since it flapped, or since a start."""
        for code, fault in list(self._flapping.items()):
            if code not in self.standing and time.monotonic() - fault.cleared_at >= _QUIET_S:
                del self._flapping[code]
                self._record("cleared", code, _ended(fault.message), times=fault.times)
        if time.monotonic() >= self._inherited_until:
            for code in sorted(self._unended.keys() - {*self.standing, *self._flapping}):
                self._record("cleared", code, _ended(self._unended[code]))

    def notice(self, code: str, said: str | Exception, **data: Any) -> None:
        """Record a happening, unless it only repeats the last one of its kind."""
        message = Problem.of(said)
        last, last_at = self._notices.get(code, (None, 0.0))
        if message != last or time.monotonic() - last_at > _REPEAT_S:
            self._notices[code] = message, time.monotonic()
            self._record("notice", code, message, **data)

    def _record(self, kind: str, code: str, message: Problem, **data: Any) -> None:
        log.log(logging.WARNING if kind == "alarm" else logging.INFO, "%s: %s", kind, message)
        event = self._journal.draft_event(kind, code, message, **data)
        if kind == "alarm":
            self._unended[code] = message
        elif kind == "cleared":
            self._unended.pop(code, None)
        try:
            self._journal.store.remember("alarms", dict(self._unended))
            self._journal.add_events([event])
        except StorageError:
            self.on_unrecorded(event)


def _ended(problem: str) -> Problem:
    return Problem("ended", "no longer so: {problem}", problem=problem)
