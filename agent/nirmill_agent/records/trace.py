"""Everything recorded about a sample, with its values recomputed from the stored scans."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np

from nirmill_agent.model import Model, ModelError, Prediction
from nirmill_agent.model.archive import ModelFiles
from nirmill_agent.model.harvest import When
from nirmill_agent.protocol.results import (
    DEFINITION,
    Event,
    Findings,
    Lot,
    Result,
    Spectrum,
    predicted_values,
    scanned_values,
)
from nirmill_agent.protocol.wire import Place, Stream, parse_time
from nirmill_agent.records.rows import Row, Search, about, place_of, scan_keys, subject_key
from nirmill_agent.records.sealed import Records, Sealed
from nirmill_agent.results.findings import gather
from nirmill_agent.results.lots.pool import Pool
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

    ``definition`` tells who brought the product's version, when and why.
    ``lots`` has each revision that lists the scan, and the newest revision of each such lot.
    """

    sample: str | None
    result: Result
    corrections: list[Event]
    replaced_by: Place | None
    reference: Event | None
    definition: NotRequired[Event]
    spectrum: Spectrum | None
    recomputed: list[Recomputed]
    lots: list[Lot]


class Tracer:
    """``models`` add to those that a station keeps in its ``folder``."""

    def __init__(self, records: Records, folder: Path | None, models: Sequence[Model]) -> None:
        self._records = records
        self._files = folder and ModelFiles(folder)
        self._models = {model.id: model for model in models}

    def trace(self, sample: str) -> list[Trace]:
        """Return the results that have this id, or had it before a correction."""
        alike = self._records("results", Search(sample=sample), spectra=True)
        found = [(sealed, row) for sealed in alike if sample in (row := sealed.open()).samples]
        found.sort(key=lambda each: (each[1].message["time"], each[1].message["seq"]))
        samples = {sample, *(row.sample for _, row in found if row.sample)}
        lots = _lots_by_scan(self._messages("lots", (Search(sample=each) for each in samples)))
        stations = {Search(each.site, each.station, kind="reference") for each, _ in found}
        references = {about("events", e): e for e in reversed(self._messages("events", stations))}
        changes = self._messages("events", (replace(it, kind=DEFINITION) for it in stations))
        return [self._trace_of(*each, references, changes, lots) for each in found]

    def _messages(self, stream: Stream, searches: Iterable[Search]) -> list[Any]:
        return [each.open().message for one in searches for each in self._records(stream, one)]

    def _trace_of(
        self,
        sealed: Sealed,
        row: Row,
        references: dict[str | None, Event],
        changes: Sequence[Event],
        lots: dict[str, list[Lot]],
    ) -> Trace:
        result = row.message
        spectrum = None if sealed.scans is None else sealed.spectrum(result)
        trace = Trace(
            sample=row.sample,
            result=result,
            corrections=list(row.corrections),
            replaced_by=row.replaced_by,
            reference=references.get(subject_key(result, result["reference"])),
            spectrum=spectrum,
            recomputed=[
                self._recompute(model, recorded, result, spectrum)
                for model, recorded in _outputs_by_model(result).items()
            ],
            lots=lots.get(place_of("results", result), []),
        )
        change = _definition_of(result, changes)
        return trace | {"definition": change} if change else trace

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
        whens = _possible_whens(result, name)
        serials = [result["instrument"]["serial"]] * len(whens)
        try:
            axis = np.array(spectrum["wavelengths_nm"])
            predictions = model.predict(scan.repeat(len(whens), axis=0), axis, whens, serials)
        except InputError as error:
            return {**answer, "outcome": "differs", "detail": str(error)}
        found = [_as_recorded(model, prediction, result) for prediction in predictions]
        outputs = next((each for each in found if _agree(each, recorded)), found[0])
        agrees = _agree(outputs, recorded)
        detail = ", ".join(f"{output} {brief(numbers[0])}" for output, numbers in outputs.items())
        outcome: Agreement = "agrees" if agrees else "differs"
        return {**answer, "outcome": outcome, "detail": detail, "outputs": outputs}


def _definition_of(result: Result, changes: Sequence[Event]) -> Event | None:
    """Return the event that brought the result's version.

    After a rollback there are two, and the last before the scan counts. For an old file, that
    event came after the scan.
    """
    wanted = result["site"], result["station"], result["product"], result.get("product_version")
    own = [
        event
        for event in sorted(changes, key=lambda event: event["time"])
        if (event["site"], event["station"], *map(event["data"].get, ("product", "version")))
        == wanted
    ]
    return next(
        (it for it in reversed(own) if it["time"] <= result["time"]), own[0] if own else None
    )


def _possible_whens(result: Result, model: str) -> list[When]:
    """List each that fits, since a result does not say if its harvest was stated or derived."""
    harvest, day = result.get("harvest", ""), parse_time(result["time"]).astimezone().date()
    values = [part for part in result["values"].values() if part["model"] == model]
    has_ended = all(part.get("new_harvest") for part in values)
    dated = [When(name, day, is_drifting=has_ended) for name in (harvest, "")]
    # Before release 0.3, no check ended.
    return [*dated, When(harvest, date.min)]


def _as_recorded(model: Model, prediction: Prediction, result: Result) -> Outputs:
    """Return the outputs as they were recorded. Before release 0.3, a share was not cut off."""
    outputs = _outputs_by_model(gather([(model, prediction)])).get(model.id, {})
    unbounded = (it for it in prediction.values if "share" not in result["values"].get(it, {}))
    return outputs | {name: list(prediction.values[name][:3]) for name in unbounded}


def _agree(one: Outputs, other: Outputs) -> bool:
    return one.keys() == other.keys() and all(all(map(_close, one[it], other[it])) for it in one)


def recompute_lots(traces: Sequence[Trace]) -> dict[tuple[str, int], Agreement]:
    """By id and revision, whether each lot's means and intervals follow from its results."""
    results = {place_of("results", each["result"]): each["result"] for each in traces}
    lots = {(lot["id"], lot["revision"]): lot for trace in traces for lot in trace["lots"]}
    return {name: _recompute_lot(lot, results) for name, lot in lots.items()}


def _recompute_lot(lot: Lot, results: Mapping[str, Result]) -> Agreement:
    places = scan_keys(lot, (seq for seq in lot["scans"] if seq not in lot["flagged"]))
    # A long stream lists only its last scans.
    is_listed_whole = not lot["stream"] or lot["stream"]["scans"] == len(places)
    if not (places and is_listed_whole and all(place in results for place in places)):
        return "not recomputed"
    scans = [results[place] for place in places]
    again, recorded = Pool.of(scans).mean(scans[-1])["values"], scanned_values(lot)
    agrees = again.keys() == recorded.keys() and all(
        _close(part[key], again[name][key])
        for name, part in recorded.items()
        for key in ("value", "low", "high")
    )
    return "agrees" if agrees else "differs"


def brief(value: float | str | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:.5g}"


def _lots_by_scan(revisions: list[Lot]) -> dict[str, list[Lot]]:
    revisions.sort(key=lambda lot: (lot["opened"], lot["id"], lot["revision"]))
    newest = {lot["id"]: lot for lot in revisions}
    by_scan: dict[str, dict[tuple[str, int], Lot]] = {}
    for lot in revisions:
        for place in scan_keys(lot, (*lot["scans"], *lot["flagged"])):
            for each in (lot, newest[lot["id"]]):
                by_scan.setdefault(place, {})[each["id"], each["revision"]] = each
    return {place: [lots[key] for key in sorted(lots)] for place, lots in by_scan.items()}


def _outputs_by_model(findings: Findings) -> dict[str, Outputs]:
    by_model: dict[str, Outputs] = {}
    for target, part in predicted_values(findings).items():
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
