"""Turns the scans of one sample into values, verdicts and limit outcomes. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from nirmill_agent.limits import Limit
from nirmill_agent.messages import Measurement, Verdict
from nirmill_agent.model import Authenticity, Model, Prediction, Status, Value, worst
from nirmill_agent.model_files import outputs_of
from nirmill_agent.station.catalog import bounds_of, require_honest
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


def foreign_instrument(model: Model, serial: str | None) -> str | None:
    """Say why a model that records its instruments gives no pass on this one."""
    own = model.card["instrument"]
    if not own or serial is None or serial in own:
        return None
    return (
        f"model {model.id} is for instrument {', '.join(own)}, not {serial}; "
        "run nirmill adjust or nirmill transfer for this one"
    )


def _predict(model: Model, scans: Scans) -> Prediction:
    if scans.faults:
        return _no_answer(model, [])
    rows = scans.repeats if len(scans.repeats) == 1 else np.vstack([scans.mean, scans.repeats])
    try:
        require_honest(model, scans.simulated)
        prediction, *repeats = model.predict(rows, scans.wavelengths_nm)
    except InputError as error:
        return _no_answer(model, [str(error)])
    objections = (foreign_instrument(model, scans.serial), _disagreement(prediction, repeats))
    doubts = [*scans.doubts, *filter(None, objections)]
    if prediction.status == "invalid" or not doubts:
        return prediction
    values = {name: value._replace(status="outlier") for name, value in prediction.values.items()}
    verdict = prediction.authenticity and prediction.authenticity._replace(verdict="suspect")
    return Prediction("outlier", prediction.reasons + doubts, values, verdict)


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
