"""Everything recorded about a sample, with its values recomputed from the stored scans."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import msgspec
import numpy as np

from nirmill_agent.model import Model, ModelError, Prediction
from nirmill_agent.model.archive import ModelFiles
from nirmill_agent.protocol.events import Event
from nirmill_agent.protocol.results import Result, Spectrum
from nirmill_agent.records.tables import AT_KEY, key_of, load_spectrum
from nirmill_agent.results.describe import aligned, measurement_text
from nirmill_drivers.errors import InputError

# Allows for another processor's rounding.
_TOLERANCE = 1e-6


class Recomputed(TypedDict):
    """One model's answer now, by output name: value, low and high, or the score."""

    model: str
    method: str | None
    provenance: list[dict[str, Any]]
    outcome: Literal["agrees", "differs", "not recomputed"]
    detail: str
    outputs: dict[str, list[float | None]]


class Trace(TypedDict):
    """The result as first recorded, and ``sample``, its id now."""

    sample: str | None
    result: Result
    corrections: list[Event]
    reference: Event | None
    spectrum: Spectrum | None
    recomputed: list[Recomputed]


class Tracer:
    """``models`` add to those that a station keeps in ``folder``; a hub keeps none."""

    def __init__(self, database: sqlite3.Connection, folder: Path, models: Sequence[Model]) -> None:
        self._database = database
        self._files = ModelFiles(folder)
        self._models = {model.id: model for model in models}

    def trace(self, sample: str) -> list[Trace]:
        """Return the results that have this id, or had it before a correction."""
        corrections = self._events("kind = 'correction'")
        query = "SELECT id, sample, message FROM results WHERE"
        rows = set(self._database.execute(f"{query} sample = ?", (sample,)))
        for event in corrections:
            if sample in (event["correction"]["old_sample"], event["correction"]["sample"]):
                rows.update(self._database.execute(f"{query} {AT_KEY}", _corrected_key(event)))
        return [
            self._trace_of(current, msgspec.json.decode(message), corrections)
            for _, current, message in sorted(rows)
        ]

    def _trace_of(self, sample: str | None, result: Result, corrections: list[Event]) -> Trace:
        key = key_of(result, result)
        spectrum = load_spectrum(self._database, key)
        references = self._events(
            "kind = 'reference' AND json_extract(message, '$.data.reference') = ?",
            result["reference"],
        )
        recorded = _recorded_outputs(result)
        return Trace(
            sample=sample,
            result=result,
            corrections=[event for event in corrections if _corrected_key(event) == key],
            reference=next(iter(references), None),
            spectrum=spectrum,
            recomputed=[self._recompute(name, recorded[name], spectrum) for name in recorded],
        )

    def _events(self, condition: str, *parameters: object) -> list[Event]:
        query = f"SELECT message FROM events WHERE {condition} ORDER BY number"
        return [msgspec.json.decode(row[0]) for row in self._database.execute(query, parameters)]

    def _recompute(
        self, name: str, recorded: dict[str, list[float | None]], spectrum: Spectrum | None
    ) -> Recomputed:
        answer = Recomputed(
            model=name, method=None, provenance=[], outcome="not recomputed", detail="", outputs={}
        )
        try:
            model = self._models[name] = self._models.get(name) or self._files.load(name)
        except ModelError:
            return {**answer, "detail": "its file is not in this folder; give it with --model"}
        answer |= {"method": model.card["method"], "provenance": model.card["provenance"]}
        if all(numbers[0] is None for numbers in recorded.values()):
            return {**answer, "detail": "the scan gave no value"}
        if spectrum is None or not spectrum["wavelengths_nm"]:
            return {**answer, "detail": "the scan is not stored here"}
        scan = np.array([spectrum["absorbance"]], dtype=np.float64)
        try:
            [prediction] = model.predict(scan, np.array(spectrum["wavelengths_nm"]))
        except InputError as error:
            return {**answer, "outcome": "differs", "detail": str(error)}
        outputs = _outputs(prediction, next(iter(recorded)))
        agrees = outputs.keys() == recorded.keys() and all(
            all(map(_close, outputs[output], recorded[output])) for output in outputs
        )
        detail = ", ".join(f"{output} {_number(numbers[0])}" for output, numbers in outputs.items())
        outcome: Literal["agrees", "differs"] = "agrees" if agrees else "differs"
        return {**answer, "outcome": outcome, "detail": detail, "outputs": outputs}


def trace_lines(trace: Trace) -> Iterator[str]:
    return aligned(_facts(trace))


def _facts(trace: Trace) -> Iterator[tuple[str, str]]:
    result, spectrum, reference = trace["result"], trace["spectrum"], trace["reference"]
    yield "sample", f"{trace['sample']}{' (SIMULATED)' if result['simulated'] else ''}"
    yield "result", "{site}/{station}, journal {journal}, seq {seq}".format_map(result)
    yield "time", result["time"] + ("" if result["clock_synced"] else " (clock not synchronised)")
    for event in trace["corrections"]:
        yield "corrected", f"{event['time']}: {event['message']}"
    yield "product", result["product"] or "none"
    yield "instrument", f"{result['instrument']['driver']} {result['instrument']['serial'] or ''}"
    taken = f", {reference['time']}: {reference['message']}" if reference else ""
    yield "reference", f"{result['reference'] or 'none from the station'}{taken}"
    if spectrum and (axis := spectrum["wavelengths_nm"]):
        count = len(spectrum.get("repeats", [])) or 1
        yield "scans", f"{count}, of {len(axis)} points from {axis[0]:.6g} to {axis[-1]:.6g} nm"
    yield "status", "; ".join([result["status"], *result["reasons"]])
    for target, part in result["values"].items():
        yield target, f"{measurement_text(part)}; model {part['model']}"
    for name, check in result["authenticity"].items():
        score = _number(check["score"])
        yield name, f"{check['verdict'] or 'no verdict'}, score {score}; model {check['model']}"
    for again in trace["recomputed"]:
        made = [again["method"], *(step.get("kind") for step in again["provenance"])]
        how = f" ({', '.join(map(str, made))})" if again["method"] else ""
        yield "recomputed", f"model {again['model']}{how}: {again['outcome']}; {again['detail']}"


def _corrected_key(event: Event) -> tuple[str, str, str, int, str]:
    return key_of(event, event["correction"])


def _recorded_outputs(result: Result) -> dict[str, dict[str, list[float | None]]]:
    by_model: dict[str, dict[str, list[float | None]]] = {}
    for target, part in result["values"].items():
        by_model.setdefault(part["model"], {})[target] = [part["value"], part["low"], part["high"]]
    for name, check in result["authenticity"].items():
        by_model[check["model"]] = {name: [check["score"]]}
    return by_model


def _outputs(prediction: Prediction, name: str) -> dict[str, list[float | None]]:
    if prediction.authenticity is not None:
        return {name: [prediction.authenticity.score]}
    return {target: list(value[:3]) for target, value in prediction.values.items()}


def _close(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return math.isclose(one, other, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _number(number: float | None) -> str:
    return "none" if number is None else f"{number:.5g}"
