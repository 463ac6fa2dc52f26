"""Averages the findings of several scans of one lot."""

import math
from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_agent.protocol.results import (
    Findings,
    Identification,
    Measurement,
    Verdict,
    parts_of,
    scanned_values,
)
from nirmill_agent.results.findings import as_share

# Repeatability is only an estimate, so averaging leaves at least this share of a scan's interval.
_LEAST_SHARED_SHARE = 0.5
# So many of the lowest and of the highest values are kept, for the range after corrections.
_KEPT_ENDS = 16


class Contribution(NamedTuple):
    """What a usable scan adds to a pool; far smaller than its result, since streams keep many.

    Attributes
    ----------
    values : value, half width of its interval, and repeatability, by name
    classes : class, score or probability, and the possible classes, by name
    """

    values: dict[str, tuple[float, float, float]]
    classes: dict[str, tuple[str, float, list[str]]]

    @classmethod
    def of(cls, findings: Findings) -> "Contribution":
        values = {}
        for name, part in scanned_values(findings).items():
            value, low, high = (
                number or 0.0 for number in (part["value"], part["low"], part["high"])
            )
            values[name] = value, max(value - low, high - value), part.get("repeatability", 0.0)
        verdicts: dict[str, tuple[str, float, list[str]]] = {
            name: (part["verdict"] or "", part["score"] or 0.0, [])
            for name, part in findings["authenticity"].items()
        }
        identities = {
            name: (part["identity"] or "", part["probability"] or 0.0, part["candidates"])
            for name, part in findings.get("identity", {}).items()
        }
        return cls(values, verdicts | identities)


@dataclass
class ValueSums:
    """Running sums of one value. ``ends`` has its lowest and its highest scans, in order."""

    count: int = 0
    mean: float = 0.0
    squared_deviations: float = 0.0
    shared_variances: float = 0.0
    repeat_variances: float = 0.0
    ends: list[float] = field(default_factory=list)

    def add(self, value: float, half_width: float, repeatability: float, weight: int) -> None:
        if weight > 0:
            insort(self.ends, value)
            del self.ends[_KEPT_ENDS:-_KEPT_ENDS]
        elif value in self.ends:
            self.ends.remove(value)
        # Welford's update, which a weight of -1 undoes.
        self.count += weight
        deviation = value - self.mean
        self.mean += weight * deviation / self.count if self.count else -self.mean
        self.squared_deviations += weight * deviation * (value - self.mean)
        variance = (half_width / COVERAGE_FACTOR) ** 2
        shared = max(variance - repeatability**2, _LEAST_SHARED_SHARE**2 * variance)
        self.shared_variances += weight * shared
        self.repeat_variances += weight * (variance - shared)

    @property
    def spread(self) -> float:
        """The standard deviation between the scans (``ddof=1``); 0 for a single one."""
        return math.sqrt(max(self.squared_deviations, 0) / max(self.count - 1, 1))

    @property
    def sampling_sd(self) -> float:
        """A few scans may agree by chance, so this is at least the calibration's repeatability."""
        return math.sqrt(max(self.spread**2, self.repeat_variances / self.count))

    def half_width(self, n_scans: float) -> float:
        """All scans share the model's error, so only the sampling part shrinks with more."""
        shared = max(self.shared_variances, 0) / self.count
        return COVERAGE_FACTOR * math.sqrt(shared + self.sampling_sd**2 / n_scans)


@dataclass
class _ClassSums:
    """By class: the scans that chose it, the sum of their scores, and those that allowed it."""

    votes: dict[str, int] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    possible: dict[str, int] = field(default_factory=dict)

    def add(self, chosen: str, score: float, possible: list[str], weight: int) -> None:
        self.votes[chosen] = self.votes.get(chosen, 0) + weight
        self.scores[chosen] = self.scores.get(chosen, 0) + weight * score
        self.possible |= {each: self.possible.get(each, 0) + weight for each in possible}


@dataclass
class Pool:
    count: int = 0
    values: dict[str, ValueSums] = field(default_factory=dict)
    classes: dict[str, _ClassSums] = field(default_factory=dict)

    @classmethod
    def of(cls, scans: Iterable[Findings]) -> Self:
        pool = cls()
        for scan in scans:
            pool.add(Contribution.of(scan))
        return pool

    def add(self, scan: Contribution, weight: int = 1) -> None:
        """Add a scan or, with a ``weight`` of -1, take it out again."""
        self.count += weight
        for name, numbers in scan.values.items():
            self.values.setdefault(name, ValueSums()).add(*numbers, weight)
        for name, answer in scan.classes.items():
            self.classes.setdefault(name, _ClassSums()).add(*answer, weight)

    def disputed(self) -> list[str]:
        """Name the verdicts and identities on which the scans differ."""
        return [
            name for name, sums in self.classes.items() if max(sums.votes.values()) < self.count
        ]

    def mean(self, like: Findings, with_extremes: bool = True) -> Findings:
        """Return undecided findings, with the names, units and models of the scan ``like``."""
        pooled = Findings(
            status="ok" if self.count else "invalid",
            reasons=[],
            values={
                name: self._value(name, part, with_extremes)
                for name, part in scanned_values(like).items()
            },
            authenticity={
                name: self._verdict(name, part) for name, part in like["authenticity"].items()
            },
        )
        if "identity" in like:
            identities = like["identity"].items()
            pooled["identity"] = {name: self._identity(name, part) for name, part in identities}
        return pooled

    def _value(self, name: str, like: Measurement, with_extremes: bool) -> Measurement:
        part = like | {"value": None, "low": None, "high": None, "status": "invalid"}
        part.pop("limit", None)
        part.pop("grades", None)
        if self.count:
            sums = self.values[name]
            half = sums.half_width(self.count)
            part |= {"value": sums.mean, "low": sums.mean - half, "high": sums.mean + half}
            part |= {"status": "ok", "spread": sums.spread}
            if with_extremes and sums.ends:
                part |= {"least": sums.ends[0], "most": sums.ends[-1]}
        return as_share(part) if part.get("share") else part

    def _verdict(self, name: str, like: Verdict) -> Verdict:
        """The majority's verdict, with the mean score of all."""
        part = Verdict(verdict=None, score=None, model=like["model"])
        if self.count:
            sums = self.classes[name]
            part["score"] = sum(sums.scores.values()) / self.count
            if lead := sums.votes.get("genuine", 0) - sums.votes.get("suspect", 0):
                part["verdict"] = "genuine" if lead > 0 else "suspect"
        return part

    def _identity(self, name: str, like: Identification) -> Identification:
        """The commonest class. A scan that chose another adds nothing to its probability."""
        if not self.count:
            return Identification(
                identity=None, probability=None, candidates=[], model=like["model"]
            )
        sums = self.classes[name]
        chosen = max(sums.scores, key=sums.scores.__getitem__)
        # Among the hundreds of scans of a stream, every class is a candidate now and then.
        usual = [each for each, n in sums.possible.items() if 4 * n >= self.count]
        return Identification(
            identity=chosen,
            probability=sums.scores[chosen] / self.count,
            candidates=usual,
            model=like["model"],
        )


def scales_of(findings: Findings) -> dict[str, object]:
    """Scans can be averaged only if they give the same names, in the same units and bases."""
    return {
        name: (part.get("unit"), part.get("moisture_basis")) for name, part in parts_of(findings)
    }
