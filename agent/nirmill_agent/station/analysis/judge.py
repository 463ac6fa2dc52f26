"""Turns the scans of one sample into values, verdicts and limit outcomes. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from nirmill_agent.model import Authenticity, Model, Prediction, Status, Value, worst
from nirmill_agent.model.archive import outputs_of
from nirmill_agent.protocol.results import Measurement, Verdict
from nirmill_agent.results.limits import Limit
from nirmill_agent.station.analysis.catalog import bounds_of
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError


@dataclass(frozen=True, eq=False)
class Scans:
    """The repeats of one sample, and what is known against them.

    Attributes
    ----------
    repeats : (repeats, channels), absorbance
    faults : reasons that allow no value
    doubts : reasons that allow a value, but no pass
    """

    wavelengths_nm: Floats
    repeats: Floats
    serial: str | None = None
    simulated: bool = False
    faults: Sequence[str] = ()
    doubts: Sequence[str] = ()

    @property
    def mean(self) -> Floats:
        return np.asarray(self.repeats.mean(axis=0))


class Judgement(TypedDict):
    status: Status
    reasons: list[str]
    values: dict[str, Measurement]
    authenticity: dict[str, Verdict]


def judge(scans: Scans, models: Iterable[Model], limits: Mapping[str, Limit]) -> Judgement:
    status: Status = "invalid" if scans.faults else "outlier" if scans.doubts else "ok"
    reasons = list(scans.faults or scans.doubts)
    values: dict[str, Measurement] = {}
    authenticity: dict[str, Verdict] = {}
    for model in models:
        prediction = _predict(model, scans)
        status = worst((status, prediction.status))
        reasons += prediction.reasons
        for target, value in prediction.values.items():
            values[target] = _measurement(model, target, value, limits.get(target))
        if prediction.authenticity is not None:
            verdict, score = prediction.authenticity
            authenticity[outputs_of(model)[0]] = Verdict(
                verdict=verdict, score=score, model=model.id
            )
    return Judgement(
        status=status,
        reasons=list(dict.fromkeys(reasons)),
        values=values,
        authenticity=authenticity,
    )


def misfit(model: Model, scans: Scans) -> str | None:
    """Say why no scan of this instrument can pass with this model."""
    try:
        model.require_cover(scans.wavelengths_nm)
    except InputError as error:
        return str(error)
    return model.foreign_instrument(scans.serial)


def _predict(model: Model, scans: Scans) -> Prediction:
    if scans.faults:
        return _no_answer(model, [])
    rows = scans.repeats if len(scans.repeats) == 1 else np.vstack([scans.mean, scans.repeats])
    try:
        prediction, *repeats = model.predict(rows, scans.wavelengths_nm)
    except InputError as error:
        return _no_answer(model, [str(error)])
    foreign = model.foreign_instrument(scans.serial)
    return prediction.doubted(*scans.doubts, foreign, _disagreement(prediction, repeats))


def _disagreement(mean: Prediction, repeats: list[Prediction]) -> str | None:
    if not repeats:
        return None
    if any(repeat.status == "invalid" for repeat in repeats):
        return "one of the repeats is unusable; scan again"
    for target, whole in mean.values.items():
        spread = np.ptp([repeat.values[target].value or 0.0 for repeat in repeats])
        if whole.low is not None and whole.high is not None and spread > whole.high - whole.low:
            return f"the repeats differ in {target} by more than its interval; mix and scan again"
    return None


def _no_answer(model: Model, reasons: list[str]) -> Prediction:
    values = dict.fromkeys(model.targets, Value(None, None, None, "invalid"))
    return Prediction("invalid", reasons, values, None if values else Authenticity(None, None))


def _measurement(model: Model, target: str, value: Value, limit: Limit | None) -> Measurement:
    card = model.card["targets"][target]
    measurement = Measurement(
        value=value.value,
        low=value.low,
        high=value.high,
        unit=card["unit"],
        status=value.status,
        model=model.id,
    )
    if card["moisture_basis"] is not None:
        measurement["moisture_basis"] = card["moisture_basis"]
    if limit is not None:
        measurement["limit"] = {**bounds_of(limit), "outcome": limit.outcome(value)}
    return measurement
