"""Decides on scans from files as a station would, and lays the findings out as a table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Card, Model
from nirmill_agent.model.dating import whens_of
from nirmill_agent.protocol.lots import LotSummary
from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.findings import gather
from nirmill_agent.results.limits import Limit
from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.rules import Rules
from nirmill_agent.results.table import cells_of, lot_cells
from nirmill_drivers.spectra import Spectra


class Judged(NamedTuple):
    sample: str
    harvest: str
    findings: Findings
    lot: LotSummary | None = None


def judge_scans(model: Model, scans: Spectra, limits: Mapping[str, Limit]) -> Iterator[Judged]:
    rules, whens = Rules(limits=dict(limits)), whens_of(scans)
    serials = scans.columns.get("instrument", [""] * len(scans))
    predictions = model.judge(scans.absorbance(model.wavelengths_nm), whens, serials)
    for sample, when, prediction in zip(scans.samples, whens, predictions, strict=True):
        yield Judged(sample, when.name, rules.apply(gather([(model, prediction)])))


def lots_of(scans: Sequence[Judged], limits: Mapping[str, Limit]) -> list[Judged]:
    """Join the scans of each sample id. An id that comes back in another harvest is another lot."""
    lots: dict[tuple[str, str], ProbedLot] = {}
    rules = Rules(limits=dict(limits))
    for row, scan in enumerate(scans, 1):
        lot = lots.setdefault((scan.sample, scan.harvest), ProbedLot(rules, needed=1, most=1))
        lot.add(row, scan.findings)
    summaries = ((name, lot.summary()) for name, lot in lots.items())
    return [Judged(*name, summary, summary) for name, summary in summaries]


def table_of_findings(card: Card, scans: Sequence[Judged]) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and rows of ``nirmill predict``."""
    rows = [
        cells_of(findings, sample, card["simulated"], harvest if "harvests" in card else None)
        | (lot_cells(lot) if lot else {})
        for sample, harvest, findings, lot in scans
    ]
    return list(rows[0]), [list(row.values()) for row in rows]
