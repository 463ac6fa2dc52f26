"""Findings as a row of ``nirmill predict`` and ``nirmill scan``."""

from nirmill_agent.csv_table import Cell
from nirmill_agent.protocol.lots import LotSummary
from nirmill_agent.protocol.results import Findings, Measurement
from nirmill_agent.results.decision import decision_of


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
