"""Findings for people: in one line for replies and events, or as the cells of a table's row."""

from collections.abc import Mapping
from typing import Any

from nirmill_agent.csv_table import Cell
from nirmill_agent.protocol.results import (
    Bounds,
    Decision,
    Findings,
    LotProgress,
    LotSummary,
    Measurement,
    Settlement,
    reasons_of,
)
from nirmill_agent.results.limits import decision_of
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


def cells_of(
    findings: Findings,
    sample: str | None,
    simulated: bool,
    harvest: str | None,
    with_model_names: bool = False,
) -> dict[str, Cell]:
    """A station may run several models of a kind, so its columns begin with their names."""
    values = findings["values"]
    cells: dict[str, Cell] = {"sample": sample, "status": findings["status"]}
    for name, part in values.items():
        cells |= {name: part["value"], f"{name}_low": part["low"], f"{name}_high": part["high"]}
    for name, check in findings["authenticity"].items():
        prefix = f"{name}_" if with_model_names else ""
        cells |= {f"{prefix}verdict": check["verdict"], f"{prefix}score": check["score"]}
    for name, found in findings.get("identity", {}).items():
        prefix = f"{name}_" if with_model_names else ""
        cells[f"{prefix}identity"] = found["identity"]
        cells[f"{prefix}probability"] = found["probability"]
        cells[f"{prefix}candidates"] = ";".join(found["candidates"])
    for name, part in values.items():
        if "limit" in part:
            cells[f"{name}_limit"] = part["limit"]["outcome"]
    cells["reasons"] = " | ".join(findings["reasons"])
    if simulated:
        cells["simulated"] = "true"
    # Scripts may count columns, so new ones go last.
    cells["decision"] = decision_of(findings)
    if harvest is not None:
        is_new = any(part.get("new_harvest") for part in values.values())
        cells |= {"harvest": harvest, "new_harvest": "true" if is_new else "false"}
    for name, part in values.items():
        cells |= {f"{name}_{key}": cell for key, cell in _terms(part).items() if cell is not None}
    if "grade" in findings:
        cells |= {"grade": findings["grade"], "bin": findings["bin"]}
        cells["possible_grades"] = ";".join(findings["possible_grades"])
    return cells


def lot_cells(lot: LotSummary) -> dict[str, Cell]:
    """Return the columns that a lot has beyond those of a scan."""
    return {
        "scans": len(lot["scans"]),
        "flagged": len(lot["flagged"]),
        "layered": "true" if lot["layered"] else "false",
        **{f"{name}_spread": part.get("spread") for name, part in lot["values"].items()},
    }


def _terms(part: Measurement) -> dict[str, Cell]:
    """Return what a value is measured in, and judged by."""
    terms: dict[str, Cell] = {"unit": part["unit"], "moisture_basis": part.get("moisture_basis")}
    terms["entered"] = "true" if "entered" in part else None
    if "limit" in part:
        terms |= {"min": part["limit"].get("min"), "max": part["limit"].get("max")}
    return terms
