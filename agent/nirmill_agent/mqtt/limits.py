"""What a link learns of its broker's limits, and keeps from one connection to the next.

Some brokers hang up on a message that they refuse, with or without saying which. Sent again at
each connection, it would stop all the others. So the topics that were unanswered at a hang-up are
tried one at a time, and the one at fault is held back for a while.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from nirmill_agent.protocol.wire import ROOT

#: Just below the 100 a second that AWS IoT Core allows.
_THROTTLED_PER_S = 90.0
_SLOWEST_PER_S = 5.0
_SLOWED_S = 3600.0
# One hang-up on a message that was sent alone may be chance.
_STRIKES = 2
_FIRST_HOLD_S = 15.0
_LONGEST_HOLD_S = 600.0


@dataclass
class _Suspect:
    """A family of topics that was unanswered at a hang-up."""

    strikes: int = 0
    held_until: float = 0.0
    reason: str = ""


def family(topic: str) -> str:
    """Return the filter for the topics that a broker will treat as it does this one."""
    if not topic.startswith(ROOT):
        return f"{topic.partition('/')[0]}/#"
    parent = topic.rpartition("/")[0]
    return f"{parent}/+" if parent.endswith("/reply") else topic


class BrokerLimits:
    def __init__(self, publishes_per_s: float | None) -> None:
        self.may_retain = True
        self._set_per_s = self._learnt_per_s = publishes_per_s
        self._learnt_until = 0.0
        self._suspects: dict[str, _Suspect] = {}
        self._largest_accepted: dict[str, int] = {}

    @property
    def publishes_per_s(self) -> float | None:
        return self._learnt_per_s if time.monotonic() < self._learnt_until else self._set_per_s

    def slow_down(self) -> None:
        """Lower the pace for an hour. The broker may only have been busy."""
        if self.can_slow_down:
            pace = self.publishes_per_s
            self._learnt_per_s = pace / 2 if pace else _THROTTLED_PER_S
            self._learnt_until = time.monotonic() + _SLOWED_S

    @property
    def can_slow_down(self) -> bool:
        return (self.publishes_per_s or _THROTTLED_PER_S) > _SLOWEST_PER_S

    def is_suspect(self, topic: str) -> bool:
        """Whether it must be sent alone, so that a hang-up can be put down to it."""
        return bool(self._suspects) and family(topic) in self._suspects

    def why_held(self, topic: str, size: int) -> str | None:
        """Say why a message is held back. A size that was accepted before may still go."""
        suspect = self._suspects.get(family(topic)) if self._suspects else None
        if suspect and time.monotonic() < suspect.held_until and not self._fits(topic, size):
            return suspect.reason
        return None

    def accepted(self, topic: str, size: int) -> None:
        """Clear a suspect, unless the hang-up may have been about a larger message."""
        name = family(topic)
        suspect = self._suspects.get(name)
        if suspect and not (suspect.strikes and self._fits(topic, size)):
            del self._suspects[name]
        self._largest_accepted[name] = max(size, self._largest_accepted.get(name, -1))

    def hung_up(self, unanswered: Sequence[tuple[str, int]], refusal: str | None) -> None:
        """Note the topics and sizes last sent. With a ``refusal``, the broker has named the one."""
        for topic, size in unanswered:
            is_culprit = refusal or (len(unanswered) == 1 and self.is_suspect(topic))
            suspect = self._suspects.setdefault(family(topic), _Suspect())
            if not is_culprit:
                continue
            suspect.strikes = max(suspect.strikes + 1, _STRIKES if refusal else 0)
            if self._fits(topic, size):
                del self._largest_accepted[family(topic)]
            if suspect.strikes >= _STRIKES:
                hold_s = _FIRST_HOLD_S * 2 ** min(suspect.strikes - _STRIKES, 10)
                suspect.held_until = time.monotonic() + min(hold_s, _LONGEST_HOLD_S)
                suspect.reason = refusal or "it hangs up on this message"

    def _fits(self, topic: str, size: int) -> bool:
        return size <= self._largest_accepted.get(family(topic), -1)
