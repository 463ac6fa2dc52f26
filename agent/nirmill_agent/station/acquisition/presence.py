"""Decides from successive scans when a sample lies still on the window."""

import time
from collections import deque
from typing import Generic, Literal, TypeVar

import numpy as np

from nirmill_agent.station.config.settings import ScanConfig
from nirmill_drivers.arrays import Floats
from nirmill_drivers.problems import Problem

View = Literal["empty", "white", "sample"]

_WHITE_AU = 0.05
_Scan = TypeVar("_Scan")


def classify(absorbance: Floats, empty_absorbance: float) -> View:
    """Tell what is on the window. A channel without any light is NaN."""
    darkness = np.nan_to_num(absorbance, nan=empty_absorbance + 1)
    if np.median(darkness) > empty_absorbance:
        return "empty"
    return "white" if np.median(np.abs(darkness)) < _WHITE_AU else "sample"


def distance_au(one: Floats, other: Floats) -> float:
    """Return the root-mean-square difference over the channels that both scans have."""
    difference = one - other
    usable = difference[np.isfinite(difference)]
    return float(np.sqrt(np.mean(usable**2))) if usable.size else np.inf


class Presence(Generic[_Scan]):
    def __init__(self, config: ScanConfig) -> None:
        self._config = config
        self._still: deque[tuple[Floats, _Scan]] = deque(
            maxlen=max(config.stable_scans, config.repeats)
        )
        self._covered_since: float | None = None

    @property
    def is_covered(self) -> bool:
        return self._covered_since is not None

    @property
    def stuck(self) -> str | None:
        """An alarm's message, if the window has not been free for too long."""
        since = self._covered_since
        if since is None or time.monotonic() - since <= self._config.stuck_s:
            return None
        return Problem(
            "window_covered",
            "something has been on the window for long; take it off and clean the window. If "
            "it is free, set scan.empty_absorbance below {level_au:.2f}",
            level_au=np.median(self._still[-1][0]),
        )

    def see(self, absorbance: Floats, scan: _Scan) -> list[_Scan]:
        """Return the scans to average while a sample lies still; else none."""
        if classify(absorbance, self._config.empty_absorbance) != "sample":
            self._covered_since = None
            self._still.clear()
            return []
        self._covered_since = self._covered_since or time.monotonic()
        if self._still and distance_au(self._still[0][0], absorbance) > self._config.stable_au:
            self._still.clear()
        self._still.append((absorbance, scan))
        if len(self._still) != self._still.maxlen:
            return []
        return [scan for _, scan in self._still][-self._config.repeats :]
