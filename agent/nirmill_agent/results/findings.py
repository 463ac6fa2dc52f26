"""Gathers what several models say of one scan, in the shape that messages have."""

from collections.abc import Iterable, Sequence

from nirmill_agent.model import Model, Prediction, Value, worst
from nirmill_agent.model.card import is_share
from nirmill_agent.protocol.results import (
    Findings,
    Identification,
    Measurement,
    ScanStatus,
    Verdict,
)
from nirmill_drivers.errors import InputError


def gather(
    answers: Iterable[tuple[Model, Prediction]],
    status: ScanStatus = "ok",
    reasons: Sequence[str] = (),
) -> Findings:
    """Join the answers. ``status`` and ``reasons`` are what was known before any model ran."""
    findings = Findings(status=status, reasons=list(reasons), values={}, authenticity={})
    for model, prediction in answers:
        findings["status"] = worst((findings["status"], prediction.status))
        findings["reasons"] += prediction.reasons
        for target, value in prediction.values.items():
            findings["values"][target] = _measurement(model, target, value)
        if prediction.authenticity is not None:
            verdict, score = prediction.authenticity
            findings["authenticity"][model.outputs[0]] = Verdict(
                verdict=verdict, score=score, model=model.id
            )
        if prediction.identity is not None:
            name, probability, candidates = prediction.identity
            findings.setdefault("identity", {})[model.outputs[0]] = Identification(
                identity=name, probability=probability, candidates=candidates, model=model.id
            )
    findings["reasons"] = list(dict.fromkeys(findings["reasons"]))
    return findings


def answers_of(models: Sequence[Model]) -> tuple[Findings, dict[str, list[str]]]:
    """Return what models give for an invalid scan, and the classes that each can answer."""
    owners: dict[tuple[str, bool], Model] = {}
    for model in models:
        for name in model.outputs:
            owner = owners.setdefault((name, bool(model.kind.classes)), model)
            if owner is not model or models.count(model) > 1:
                raise InputError(
                    "value_given_twice",
                    "models: {owner} and {model} both give {name}; keep one of them",
                    owner=owner.name,
                    model=model.name,
                    name=name,
                )
    classes = {name: model.kind.classes for (name, is_class), model in owners.items() if is_class}
    return gather((model, model.kind.invalid([])) for model in models), classes


def _measurement(model: Model, target: str, value: Value) -> Measurement:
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
    if "repeatability" in card:
        measurement["repeatability"] = card["repeatability"]
    if value.new_harvest:
        measurement["new_harvest"] = True
    return as_share(measurement) if is_share(card) else measurement


def as_share(part: Measurement) -> Measurement:
    """Bring a value within 0 to 100%. Its interval moves with it, and is only then cut off."""
    value, low, high = part["value"], part["low"], part["high"]
    if value is None or low is None or high is None:
        return part
    within = min(max(value, 0.0), 100.0)
    low, high = max(low + (within - value), 0.0), min(high + (within - value), 100.0)
    return part | {"value": within, "low": low, "high": high, "share": True}
