"""Decides on scans from files as a station would, and lays the findings out as a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from nirmill.api.calls import as_list
from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Card, Model
from nirmill_agent.model.harvest import harvests_of
from nirmill_agent.protocol.lots import LotSummary
from nirmill_agent.protocol.results import Findings, Measurement
from nirmill_agent.results.findings import gather
from nirmill_agent.results.limits import Limit
from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.rules import Rules
from nirmill_drivers.spectra import Spectra

Limits: TypeAlias = str | list[str] | dict[str, dict[Literal["min", "max"], float]] | None


class Judged(NamedTuple):
    sample: str
    harvest: str
    findings: Findings
    lot: LotSummary | None = None


def limit_texts(limits: Limits) -> list[str]:
    """Spell each limit as the command line does."""
    if isinstance(limits, dict):
        return [
            f"{target}:{end}={bound:.12f}".rstrip("0").rstrip(".")
            for target, bounds in limits.items()
            for end, bound in bounds.items()
        ]
    return as_list(limits)


def judge_scans(model: Model, scans: Spectra, limits: Mapping[str, Limit]) -> Iterator[Judged]:
    rules = Rules(limits=dict(limits))
    harvests = harvests_of(scans.columns, len(scans))
    predictions = model.predict(scans.absorbance(model.wavelengths_nm), None, harvests)
    instruments = scans.columns.get("instrument", [""] * len(scans))
    for sample, harvest, prediction, instrument in zip(
        scans.samples, harvests, predictions, instruments, strict=True
    ):
        answer = prediction.doubted(model.foreign_instrument(instrument))
        yield Judged(sample, harvest, rules.apply(gather([(model, answer)])))


def lots_of(scans: Sequence[Judged], limits: Mapping[str, Limit]) -> list[Judged]:
    """Join the scans of each sample id. An id that comes back in another harvest is another lot."""
    lots: dict[tuple[str, str], ProbedLot] = {}
    rules = Rules(limits=dict(limits))
    for row, scan in enumerate(scans, 1):
        lot = lots.setdefault((scan.sample, scan.harvest), ProbedLot(rules, needed=1, most=1))
        lot.add(row, scan.findings, 0)
    summaries = ((name, lot.summary()) for name, lot in lots.items())
    return [Judged(*name, summary, summary) for name, summary in summaries]


def table_of_findings(card: Card, scans: Sequence[Judged]) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and rows of ``nirmill predict``."""
    rows = [_cells(card, scan) for scan in scans]
    return list(rows[0]), [list(row.values()) for row in rows]


def _cells(card: Card, scan: Judged) -> dict[str, Cell]:
    findings, values = scan.findings, scan.findings["values"]
    cells: dict[str, Cell] = {"sample": scan.sample, "status": findings["status"]}
    for name, part in values.items():
        cells |= {name: part["value"], f"{name}_low": part["low"], f"{name}_high": part["high"]}
    for check in findings["authenticity"].values():
        cells |= {"verdict": check["verdict"], "score": check["score"]}
    for found in findings.get("identity", {}).values():
        cells |= {"identity": found["identity"], "probability": found["probability"]}
        cells["candidates"] = ";".join(found["candidates"])
    for name, part in values.items():
        if "limit" in part:
            cells[f"{name}_limit"] = part["limit"]["outcome"]
    cells["reasons"] = " | ".join(findings["reasons"])
    if card["simulated"]:
        cells["simulated"] = "true"
    # Scripts may count columns, so new ones go last.
    cells["decision"] = findings["decision"]
    if "harvests" in card:
        is_new = any(part.get("new_harvest") for part in values.values())
        cells |= {"harvest": scan.harvest, "new_harvest": "true" if is_new else "false"}
    for name, part in values.items():
        cells |= {f"{name}_{key}": cell for key, cell in _terms(part).items() if cell is not None}
    if scan.lot:
        cells |= {"scans": len(scan.lot["scans"]), "flagged": len(scan.lot["flagged"])}
        cells["layered"] = "true" if scan.lot["layered"] else "false"
        cells |= {f"{name}_spread": part.get("spread") for name, part in values.items()}
    return cells


def _terms(part: Measurement) -> dict[str, Cell]:
    """Return what a value is measured in, and judged by."""
    terms: dict[str, Cell] = {"unit": part["unit"], "moisture_basis": part.get("moisture_basis")}
    if "limit" in part:
        terms |= {"min": part["limit"].get("min"), "max": part["limit"].get("max")}
    return terms
