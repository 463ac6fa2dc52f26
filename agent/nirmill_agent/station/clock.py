"""Time on a computer without a clock battery: whether it is right, and how much has passed."""

import ctypes
import secrets
import time
from functools import cache
from pathlib import Path
from typing import TypedDict

_JUMP_S = 2.0
_TIME_ERROR = 5
_TIMEX_BYTES = 512
_TIMESYNCD_FLAG = Path("/run/systemd/timesync/synchronized")


class Moment(TypedDict):
    """A point in time as both clocks saw it."""

    boot: str
    uptime_s: float
    wall_s: float
    synced: bool


def is_synced() -> bool:
    """Whether a time server disciplines the system clock."""
    state: int = _libc().ntp_adjtime(ctypes.create_string_buffer(_TIMEX_BYTES))
    # A sandbox such as systemd's ProtectClock forbids even asking the kernel.
    return _TIMESYNCD_FLAG.exists() if state < 0 else state != _TIME_ERROR


def now() -> Moment:
    return Moment(boot=_boot_id(), uptime_s=_uptime_s(), wall_s=time.time(), synced=is_synced())


def age_s(moment: Moment) -> float | None:
    """Return the time since ``moment``, or None if a reboot has made it unknowable."""
    present = now()
    if moment["boot"] == present["boot"] and moment["uptime_s"] <= present["uptime_s"]:
        return present["uptime_s"] - moment["uptime_s"]
    if moment["synced"] and present["synced"] and moment["wall_s"] <= present["wall_s"]:
        return present["wall_s"] - moment["wall_s"]
    return None


class Clock:
    """Names one unbroken run of the wall clock, so that a command can say which it counted from."""

    def __init__(self) -> None:
        self.id = secrets.token_hex(4)
        self._offset_s = time.time() - time.monotonic()

    def jumped_s(self) -> float:
        """Return how far the clock was set since the last call, and rename it if it was."""
        earlier, self._offset_s = self._offset_s, time.time() - time.monotonic()
        if abs(self._offset_s - earlier) < _JUMP_S:
            return 0.0
        self.id = secrets.token_hex(4)
        return self._offset_s - earlier


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return secrets.token_hex(8)


def _uptime_s() -> float:
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
