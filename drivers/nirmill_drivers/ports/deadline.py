"""The time left for one call."""

import time

from nirmill_drivers.errors import InstrumentError


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    @property
    def left_s(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    def within(self, seconds: float) -> "Deadline":
        """Return a deadline for one step, which ends no later than this one."""
        return Deadline(min(seconds, self.left_s))

    def sleep(self, seconds: float, waiting_for: str) -> None:
        if seconds >= self.left_s:
            raise InstrumentError(
                "deadline_passed",
                "the time ran out while waiting for {waiting_for}; "
                "check the instrument, or allow a longer timeout",
                waiting_for=waiting_for,
            )
        time.sleep(seconds)
