"""Everything recorded about a sample, with its values recomputed from the stored scans."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from nirmill_agent.model import Model, ModelError
from nirmill_agent.model.archive import ModelFiles
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.lots import Lot
from nirmill_agent.protocol.results import Findings, Result, Spectrum
from nirmill_agent.protocol.wire import Place
from nirmill_agent.records.amendments import Amendments
from nirmill_agent.records.sealed import Sealed, key_of
from nirmill_agent.records.source import Records, Selection
from nirmill_agent.results.findings import gather
from nirmill_agent.results.lots.pool import Contribution, Pool
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError

# Allows for another processor's rounding.
_TOLERANCE = 1e-6

Agreement = Literal["agrees", "differs", "not recomputed"]
Outputs = dict[str, list[float | str | None]]


class Recomputed(TypedDict):
    """One model's answer now, by output name: value, low and high; the score; or the class."""

    model: str
    method: str | None
    provenance: list[dict[str, Any]]
    outcome: Agreement
    detail: str
    outputs: Outputs


class Trace(TypedDict):
    """The result as first recorded, and ``sample``, its id now.

    ``lots`` has each revision that lists the scan, and the newest revision of each such lot.
    """

    sample: str | None
    result: Result
    corrections: list[Event]
    replaced_by: Place | None
    reference: Event | None
    spectrum: Spectrum | None
    recomputed: list[Recomputed]
    lots: list[Lot]


class Tracer:
    """``models`` add to those that a station keeps in its ``folder``."""

    def __init__(self, records: Records, folder: Path | None, models: Sequence[Model]) -> None:
        self._records = records
        self._files = folder and ModelFiles(folder)
        self._models = {model.id: model for model in models}
        self._amendments = Amendments(records, Selection())
        self._references: dict[Selection, dict[str, Event]] = {}

    def trace(self, sample: str) -> list[Trace]:
        """Return the results that have this id, or had it before a correction."""
        found = list(self._records.results(Selection(sample=sample)))
        for key, events in self._amendments.corrections.items():
            changes = (event["correction"] for event in events)
            if any(sample in (change["old_sample"], change["sample"]) for change in changes):
                found += self._records.results_at(key)
        results = [record.open() for record in {each.message: each for each in found}.values()]
        results.sort(key=lambda result: (result["time"], result["seq"]))
        samples = {sample, *map(self._amendments.sample, results)} - {None}
        revisions = [
            lot.open() for each in samples for lot in self._records.lots(Selection(sample=each))
        ]
        lots = _lots_by_scan(revisions)
        return [self._trace_of(each, lots.get(key_of(each, each)[:4], [])) for each in results]

    def _trace_of(self, result: Result, lots: list[Lot]) -> Trace:
        key, later = key_of(result, result), self._amendments.replacement(result)
        sealed = self._records.spectrum(key)
        spectrum = sealed.open(key) if sealed else None
        return Trace(
            sample=self._amendments.sample(result),
            result=result,
            corrections=self._amendments.corrections.get(key, []),
            replaced_by=later
            and Place(journal=later["journal"], seq=later["seq"], time=later["time"]),
            reference=self._reference(result),
            spectrum=spectrum,
            recomputed=[
                self._recompute(model, recorded, result, spectrum)
                for model, recorded in _outputs_by_model(result).items()
            ],
            lots=lots,
        )

    def _reference(self, result: Result) -> Event | None:
        if result["reference"] is None:
            return None
        station = Selection(result["site"], result["station"])
        if station not in self._references:
            events = map(Sealed.open, reversed(list(self._records.events("reference", station))))
            self._references[station] = {each["data"].get("reference"): each for each in events}
        return self._references[station].get(result["reference"])

    def _model(self, name: str) -> Model | None:
        if name not in self._models and self._files:
            try:
                self._models[name] = self._files.load(name)
            except ModelError:
                return None
        return self._models.get(name)

    def _recompute(
        self, name: str, recorded: Outputs, result: Result, spectrum: Spectrum | None
    ) -> Recomputed:
        answer = Recomputed(
            model=name, method=None, provenance=[], outcome="not recomputed", detail="", outputs={}
        )
        if (model := self._model(name)) is None:
            detail = f"its file is not in this folder; give it with {option('model')}"
            return {**answer, "detail": detail}
        answer |= {"method": model.card["method"], "provenance": model.card["provenance"]}
        if all(numbers[0] is None for numbers in recorded.values()):
            return {**answer, "detail": "the scan gave no value"}
        if spectrum is None or not spectrum["wavelengths_nm"]:
            return {**answer, "detail": "the scan is not stored here"}
        scan = np.array([spectrum["absorbance"]], dtype=np.float64)
        harvest = result.get("harvest", result["time"][:4])
        try:
            [prediction] = model.predict(scan, np.array(spectrum["wavelengths_nm"]), [harvest])
        except InputError as error:
            return {**answer, "outcome": "differs", "detail": str(error)}
        outputs = _outputs_by_model(gather([(model, prediction)])).get(name, {})
        agrees = outputs.keys() == recorded.keys() and all(
            all(map(_close, outputs[output], recorded[output])) for output in outputs
        )
        detail = ", ".join(f"{output} {brief(numbers[0])}" for output, numbers in outputs.items())
        outcome: Agreement = "agrees" if agrees else "differs"
        return {**answer, "outcome": outcome, "detail": detail, "outputs": outputs}


def recompute_lots(traces: Sequence[Trace]) -> dict[tuple[str, int], Agreement]:
    """By id and revision, whether each lot's means and intervals follow from its results."""
    results = {key_of(each["result"], each["result"])[:4]: each["result"] for each in traces}
    lots = {(lot["id"], lot["revision"]): lot for trace in traces for lot in trace["lots"]}
    return {name: _recompute_lot(lot, results) for name, lot in lots.items()}


def _recompute_lot(lot: Lot, results: Mapping[tuple[str, str, str, int], Result]) -> Agreement:
    journal = lot["site"], lot["station"], lot.get("scans_journal", lot["journal"])
    places = [(*journal, seq) for seq in lot["scans"] if seq not in lot["flagged"]]
    # A long stream lists only its last scans.
    is_listed_whole = not lot["stream"] or lot["stream"]["scans"] == len(places)
    if not (places and is_listed_whole and all(place in results for place in places)):
        return "not recomputed"
    pool = Pool()
    for place in places:
        pool.add(Contribution.of(results[place]))
    again = pool.mean(results[places[-1]])["values"]
    agrees = again.keys() == lot["values"].keys() and all(
        _close(part[key], again[name][key])
        for name, part in lot["values"].items()
        for key in ("value", "low", "high")
    )
    return "agrees" if agrees else "differs"


def brief(value: float | str | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:.5g}"


def _lots_by_scan(revisions: list[Lot]) -> dict[tuple[str, str, str, int], list[Lot]]:
    revisions.sort(key=lambda lot: (lot["opened"], lot["id"], lot["revision"]))
    newest = {lot["id"]: lot for lot in revisions}
    by_scan: dict[tuple[str, str, str, int], dict[tuple[str, int], Lot]] = {}
    for lot in revisions:
        for seq in (*lot["scans"], *lot["flagged"]):
            place = lot["site"], lot["station"], lot.get("scans_journal", lot["journal"]), seq
            for each in (lot, newest[lot["id"]]):
                by_scan.setdefault(place, {})[each["id"], each["revision"]] = each
    return {place: [lots[key] for key in sorted(lots)] for place, lots in by_scan.items()}


def _outputs_by_model(findings: Findings) -> dict[str, Outputs]:
    """Derived values are left out: the station computes them, not a model."""
    by_model: dict[str, Outputs] = {}
    for target, part in findings["values"].items():
        if "derived_from" not in part:
            outputs = by_model.setdefault(part["model"], {})
            outputs[target] = [part["value"], part["low"], part["high"]]
    for name, check in findings["authenticity"].items():
        by_model[check["model"]] = {name: [check["score"]]}
    for name, found in findings.get("identity", {}).items():
        # A scan that the station doubted has no probability.
        by_model[found["model"]] = {
            name: [found["identity"], *filter(None, [found["probability"]])]
        }
    return by_model


def _close(one: float | str | None, other: float | str | None) -> bool:
    if isinstance(one, float | int) and isinstance(other, float | int):
        return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
    return one == other
