"""The one decision on a result or a lot. Every page, table, sensor and register repeats it."""

from collections.abc import Iterable

from nirmill_agent.protocol.results import ENTERED, Decision, Findings, Outcome
from nirmill_agent.results.limits import Limit

GENUINE = Limit(classes=("genuine",))
_WORST_FIRST: tuple[Outcome, ...] = ("fail", "inconclusive", "pass")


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
