"""Limits on a value or a class, and the one decision that follows from them."""

import math
import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Literal, cast

import msgspec

from nirmill_agent.protocol.results import ENTERED, Bounds, Decision, Findings, Outcome, Part
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError

if TYPE_CHECKING:
    # Commands that only talk to a station need limits, and should not wait for NumPy.
    from nirmill_agent.model import Value
    from nirmill_agent.model.operations import Limits

_WORST_FIRST: tuple[Outcome, ...] = ("fail", "inconclusive", "pass")


class Limit(msgspec.Struct, frozen=True, omit_defaults=True):
    """Inclusive bounds on a value, or the classes of which a sample must be one.

    With ``decide="value"`` the plain value or the likeliest class decides, not the interval or
    the candidates. The classes of an authenticity model are ``genuine`` and ``suspect``.
    """

    min: float | None = None
    max: float | None = None
    decide: Literal["interval", "value"] = "interval"
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        ends = [end for end in (self.min, self.max) if end is not None]
        if self.classes and ends:
            raise InputError("limit_of_two_kinds", "a limit has either classes, or a min and max")
        if not (self.classes or (ends and all(map(math.isfinite, ends)) and ends == sorted(ends))):
            raise InputError(
                "bad_limit",
                "a limit needs a finite min, max or both, with min at most max, or else classes",
            )

    @property
    def bounds(self) -> Bounds:
        """This limit as messages state it."""
        return cast(Bounds, msgspec.json.decode(msgspec.json.encode(self)))

    @property
    def span(self) -> tuple[float, float]:
        return (
            -math.inf if self.min is None else self.min,
            math.inf if self.max is None else self.max,
        )

    def admits(self, exact: float | str) -> bool:
        least, most = self.span
        return exact in self.classes if isinstance(exact, str) else least <= exact <= most

    def subject(self, findings: Findings, name: str) -> Part | None:
        """Find what this limit judges. A class and a value may have the same name."""
        if self.classes:
            return findings["authenticity"].get(name) or findings.get("identity", {}).get(name)
        return findings["values"].get(name)

    def judge(self, findings: Findings, name: str, by_value: bool = False) -> Outcome:
        """Judge the part called ``name``. A scan in doubt neither passes nor fails."""
        if findings["status"] != "ok" or self.subject(findings, name) is None:
            return "inconclusive"
        if self.classes:
            possible = possible_classes(findings, name, by_value or self.decide == "value")
            admitted = set(map(self.admits, possible))
            if len(admitted) != 1:
                return "inconclusive"
            return "pass" if admitted.pop() else "fail"
        part = findings["values"][name]
        return self._judge_range(part["status"], part["value"], part["low"], part["high"], by_value)

    def outcome(self, value: "Value") -> Outcome:
        return self._judge_range(value.status, value.value, value.low, value.high, by_value=False)

    def _judge_range(
        self,
        status: str,
        value: float | None,
        low: float | None,
        high: float | None,
        by_value: bool,
    ) -> Outcome:
        if status != "ok" or value is None or low is None or high is None:
            return "inconclusive"
        if by_value or self.decide == "value":
            low = high = value
        least, most = self.span
        if high < least or low > most:
            return "fail"
        return "pass" if least <= low and high <= most else "inconclusive"


def possible_classes(findings: Findings, name: str, likeliest_only: bool = False) -> list[str]:
    if name in findings["authenticity"]:
        verdict = findings["authenticity"][name]["verdict"]
        return [verdict] if verdict else []
    part = findings["identity"][name]
    likeliest = [part["identity"]] if part["identity"] else []
    return likeliest if likeliest_only else part["candidates"]


def parse_limits(limits: "Limits", targets: Collection[str]) -> dict[str, Limit]:
    """Read limits such as ``durum>=97`` or ``moisture:max=14``; two make a band."""
    if isinstance(limits, dict):
        limits = [
            f"{target}:{end}={bound:.12f}".rstrip("0").rstrip(".")
            for target, bounds in limits.items()
            for end, bound in bounds.items()
        ]
    ends: dict[str, dict[str, float]] = {}
    for text in [limits] if isinstance(limits, str) else limits or ():
        match = re.fullmatch(r"(.+?)\s*(>=|<=|:min=|:max=)\s*([+-]?\d*\.?\d+)\s*", text)
        given = option("limits", [text])
        if not match:
            raise InputError(
                "bad_limit_text",
                "{given}: write TARGET:min=NUMBER or TARGET:max=NUMBER",
                given=given,
            )
        if match[1] not in targets:
            raise InputError(
                "limit_without_target",
                "{given}: no target '{target}'; the model's are: {known}",
                given=given,
                target=match[1],
                known=", ".join(targets) or "none",
            )
        end = "min" if match[2] in (">=", ":min=") else "max"
        ends.setdefault(match[1], {})[end] = float(match[3])
    return {target: Limit(each.get("min"), each.get("max")) for target, each in ends.items()}


GENUINE = Limit(classes=("genuine",))


def decide(findings: Findings, limits: Iterable[tuple[str, Limit]] = ()) -> Findings:
    """Add each limit's outcome and the decision to ``findings``, and return them.

    One doubtful part puts the whole scan in doubt, so then no part of it is a pass.
    """
    if findings["status"] != "ok":
        for value in findings["values"].values():
            if value["status"] == "ok" and value["model"] != ENTERED:
                value["status"] = "outlier"
        for check in findings["authenticity"].values():
            if check["verdict"] == "genuine":
                check["verdict"] = None
    outcomes = []
    for name, limit in limits:
        outcomes.append(limit.judge(findings, name))
        if part := limit.subject(findings, name):
            part["limit"] = {**limit.bounds, "outcome": outcomes[-1]}
    findings["decision"] = _overall(findings, outcomes)
    return findings


def decision_of(findings: Findings) -> Decision:
    """Return the station's decision; for a stored result of 0.1.0, the one that it implies."""
    if "decision" in findings:
        return findings["decision"]
    checks = [part["limit"]["outcome"] for part in findings["values"].values() if "limit" in part]
    verdicts = [GENUINE.judge(findings, name) for name in findings["authenticity"]]
    return _overall(findings, checks + verdicts)


def _overall(findings: Findings, outcomes: Iterable[Outcome]) -> Decision:
    if findings["status"] != "ok":
        return findings["status"]
    return min(outcomes, key=_WORST_FIRST.index, default="measured")
