"""Runs a product's models on the scans of one sample. No I/O."""

from collections.abc import Iterable, Sequence

import numpy as np

from nirmill_agent.model import Model, Prediction, Status
from nirmill_agent.model.harvest import When
from nirmill_agent.protocol.results import Findings
from nirmill_agent.results.findings import gather
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_LEAST_SPAN_AU = 1e-9


def predict(scans: Scans, models: Iterable[Model], when: When) -> list[tuple[Model, Prediction]]:
    return [(model, _prediction(model, scans, when)) for model in models]


def findings_of(scans: Scans, answers: Sequence[tuple[Model, Prediction]]) -> Findings:
    """Join the models' answers with what is known against the scans, whose reasons come first."""
    faults = scans.faults
    # A model says this of its own range. A scan that is only collected must be whole.
    if not (faults or answers or _LEAST_SPAN_AU < np.ptp(scans.mean) < np.inf):
        faults = [Problem("scan_not_whole", "the scan is flat or has gaps; scan again")]
    status: Status = "invalid" if faults else "outlier" if scans.doubts else "ok"
    return gather(answers, status, faults or scans.doubts)


def misfit(model: Model, scans: Scans) -> str | None:
    """Say why no scan of this instrument can pass with this model."""
    try:
        model.require_cover(scans.wavelengths_nm)
    except InputError as error:
        return error.problem
    return model.foreign_instrument(scans.serial)


def _prediction(model: Model, scans: Scans, when: When) -> Prediction:
    if scans.faults:
        return model.kind.invalid([])
    rows = scans.repeats if len(scans.repeats) == 1 else np.vstack([scans.mean, scans.repeats])
    whens, serials = [when] * len(rows), [scans.serial] * len(rows)
    try:
        prediction, *repeats = model.predict(rows, scans.wavelengths_nm, whens, serials)
    except InputError as error:
        return model.kind.invalid([error.problem])
    foreign = model.foreign_instrument(scans.serial)
    return prediction.doubted(*scans.doubts, foreign, _disagreement(prediction, repeats))


def _disagreement(mean: Prediction, repeats: list[Prediction]) -> str | None:
    if not repeats:
        return None
    if any(repeat.status == "invalid" for repeat in repeats):
        return Problem("repeat_unusable", "one of the repeats is unusable; scan again")
    for target, whole in mean.values.items():
        spread = np.ptp([repeat.values[target].value or 0.0 for repeat in repeats])
        if whole.low is not None and whole.high is not None and spread > whole.high - whole.low:
            return Problem(
                "repeats_differ_in_value",
                "the repeats differ in {target} by more than its interval; mix and scan again",
                target=target,
            )
    return None
