"""Limits on a target, and what a prediction interval says about them."""

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from nirmill_agent.model import Value
from nirmill_drivers.errors import InputError

Outcome = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Limit:
    """Inclusive bounds. With ``decide="value"`` the plain value decides, not its interval."""

    min: float | None = None
    max: float | None = None
    decide: Literal["interval", "value"] = "interval"

    def __post_init__(self) -> None:
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if not bounds or not all(map(math.isfinite, bounds)) or bounds != sorted(bounds):
            raise InputError("a limit needs a finite min, max or both, with min at most max")

    def outcome(self, value: Value) -> Outcome:
        """Judge a prediction. One that cannot be trusted neither passes nor fails."""
        if value.status != "ok" or value.value is None or value.low is None or value.high is None:
            return "inconclusive"
        low, high = (value.value,) * 2 if self.decide == "value" else (value.low, value.high)
        least = -math.inf if self.min is None else self.min
        most = math.inf if self.max is None else self.max
        if high < least or low > most:
            return "fail"
        return "pass" if least <= low and high <= most else "inconclusive"


def parse_limits(texts: Iterable[str], targets: Collection[str]) -> dict[str, Limit]:
    """Read ``--limit`` options such as ``durum>=97`` or ``moisture:max=14``; two make a band."""
    limits: dict[str, Limit] = {}
    for text in texts:
        match = re.fullmatch(r"(.+?)\s*(>=|<=|:min=|:max=)\s*([+-]?\d*\.?\d+)\s*", text)
        if not match:
            raise InputError(f"--limit {text}: write TARGET:min=NUMBER or TARGET:max=NUMBER")
        target, side, bound = match[1], match[2], float(match[3])
        if target not in targets:
            known = ", ".join(targets) or "none"
            raise InputError(f"--limit {text}: no target '{target}'; the model's are: {known}")
        earlier = limits.get(target)
        if side in (">=", ":min="):
            limits[target] = replace(earlier, min=bound) if earlier else Limit(min=bound)
        else:
            limits[target] = replace(earlier, max=bound) if earlier else Limit(max=bound)
    return limits
