"""A lot or a limit in one line, for replies, events and the terminal."""

from collections.abc import Mapping
from typing import Any

from nirmill_agent.protocol.results import (
    Bounds,
    Decision,
    Findings,
    LotProgress,
    Settlement,
    reasons_of,
)
from nirmill_drivers.problems import Problem

OUTCOMES: dict[Decision, Problem] = {
    "pass": Problem("is_pass", "pass"),
    "fail": Problem("is_fail", "fail"),
    "inconclusive": Problem("is_inconclusive", "inconclusive"),
    "outlier": Problem("is_outlier", "outlier"),
    "invalid": Problem("is_invalid", "invalid"),
    "measured": Problem("is_measured", "measured"),
    "collected": Problem("is_collected", "collected"),
}
NO_ID = Problem("without_id", "without id")


def lot_text(lot: LotProgress) -> Problem:
    sample = lot["sample"]
    name = Problem("lot_named", "lot {id}", id=sample) if sample else Problem("a_lot", "lot")
    if "average" not in lot:
        return Problem.at(name, Problem.within(lot, "advice"))
    outcome = outcome_text(lot["average"])
    state = (
        Problem("lot_is_closed", "{lot} is closed: {outcome}", lot=name, outcome=outcome)
        if lot["closed"]
        else Problem("lot_is_flowing", "{lot} is flowing: {outcome}", lot=name, outcome=outcome)
    )
    return Problem.joined("; ", [state, *reasons_of(lot["average"])])


def outcome_text(findings: Findings) -> Problem:
    return _outcome(findings["decision"], findings.get("grade"), findings.get("bin"))


def settlement_text(settlement: Settlement) -> Problem:
    """Who decided, why, and what was measured."""
    lab = (
        Problem("lab_gave", "the lab's {name} is {number:g}", name=name, number=number)
        for name, number in settlement["lab"].items()
    )
    settled = Problem(
        "settled_by", "settled by {by}: {why}", by=settlement["by"], why=settlement["why"]
    )
    was = _outcome(settlement["was"], settlement["was_grade"])
    return Problem.joined("; ", [settled, *lab, Problem("was", "as measured: {was}", was=was)])


def _outcome(decision: Decision, grade: str | None, bin_: int | None = None) -> Problem:
    parts = [OUTCOMES[decision]]
    parts += [Problem("of_grade", "grade {grade}", grade=grade)] if grade else []
    parts += [Problem("to_bin", "bin {bin}", bin=bin_)] if bin_ else []
    return Problem.joined(", ", parts)


def bounds_text(bounds: Bounds) -> str:
    parts = [f"min {bounds['min']:g}"] if "min" in bounds else []
    parts += [f"max {bounds['max']:g}"] if "max" in bounds else []
    parts += [" or ".join(bounds["classes"])] if bounds.get("classes") else []
    parts += ["by the plain value"] if bounds.get("decide") == "value" else []
    return ", ".join(parts)


def changes_text(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Compare two products' tables: say how each limit changed, and which other keys did."""
    was, now = old.get("limits", {}), new.get("limits", {})
    limits = [
        f"{target} from {bounds_text(was.get(target, {})) or 'no limit'} "
        f"to {bounds_text(now.get(target, {})) or 'no limit'}"
        for target in was | now
        if was.get(target) != now.get(target)
    ]
    return limits + [
        key for key in {**old, **new} if key != "limits" and old.get(key) != new.get(key)
    ]
