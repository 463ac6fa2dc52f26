"""Standing alarms, and the events that tell of them and of other happenings."""

import logging
import time
from collections.abc import Callable
from typing import Any

from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.health import Alarm
from nirmill_agent.protocol.wire import encodable, timestamp
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError

log = logging.getLogger(__name__)

_REPEAT_S = 600.0


class Alarms:
    """Never raises: an event that cannot be recorded goes to ``on_unrecorded`` instead."""

    def __init__(self, journal: Journal) -> None:
        self.standing: dict[str, Alarm] = {}
        self.on_unrecorded: Callable[[Event], object] = lambda event: None
        self._journal = journal
        self._notices: dict[str, tuple[str, float]] = {}

    def set(self, code: str, message: str | None) -> None:
        """Raise an alarm or, with no message, clear it. Only a change makes an event."""
        if message is None:
            if ended := self.standing.pop(code, None):
                self._record("cleared", code, f"no longer so: {ended['message']}")
        elif code in self.standing:
            self.standing[code] = {**self.standing[code], "message": encodable(message)}
        else:
            self.standing[code] = Alarm(code=code, message=encodable(message), since=timestamp())
            self._record("alarm", code, message)

    def notice(self, code: str, message: str, **data: Any) -> None:
        """Record a happening, unless it only repeats the last one of its kind."""
        last, last_at = self._notices.get(code, (None, 0.0))
        if message != last or time.monotonic() - last_at > _REPEAT_S:
            self._notices[code] = message, time.monotonic()
            self._record("notice", code, message, **data)

    def _record(self, kind: str, code: str, message: str, **data: Any) -> None:
        log.log(logging.WARNING if kind == "alarm" else logging.INFO, "%s: %s", kind, message)
        event = self._journal.draft_event(kind, code, encodable(message), **data)
        try:
            self._journal.add_event(event)
        except StorageError:
            self.on_unrecorded(event)
