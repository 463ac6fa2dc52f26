"""Checks an identity model on new scans whose classes are known."""

from collections.abc import Sequence

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model
from nirmill_drivers.audience import note
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent
from nirmill_training.tasks.identity.classes import (
    UNKNOWN,
    class_numbers,
    labelled_scans,
)
from nirmill_training.tasks.identity.outcome import COLUMNS, Outcome
from nirmill_training.validation.intervals import LEVEL
from nirmill_training.wording import listing

_OUTPUTS = ("probabilities", "candidates", "flags")


def check(
    models: Sequence[Model], scans: Spectra, label: str | None
) -> tuple[list[str], list[list[Cell]], dict[str, str]]:
    """Return a table's header and rows, and the advice for the first model."""
    label = label or models[0].card["identity"]["label"]
    data = Dataset.build(labelled_scans(scans, label), models[0].wavelengths_nm, label=label)
    data = independent(data, *models)
    labels = cells(data.scans, label)
    rows: list[list[Cell]] = []
    advice = []
    for model in models:
        classes = class_numbers(labels, model.kind.classes)
        if new := [name for name, n in zip(labels, classes, strict=True) if n == UNKNOWN]:
            note(f"{model.name} does not know these, so they should be outliers: {listing(new)}")
        outputs = model.run(
            data.scans.absorbance(model.wavelengths_nm), _OUTPUTS, None, data.serials
        )
        outcome = Outcome(
            model.kind.classes, classes, data.repeats, dict(zip(_OUTPUTS, outputs, strict=True))
        )
        rows += [[model.name, *row] for row in outcome.rows()]
        advice.append(_advice(outcome, model))
        note(f"{model.name}: {': '.join(advice[-1])}.")
    return ["model", *COLUMNS], rows, {models[0].outputs[0]: advice[0][0]}


def _advice(outcome: Outcome, model: Model) -> tuple[str, ...]:
    rates, trained = outcome.rates(), model.card["identity"]["validation"]
    if "accuracy" in rates:
        if rates["accuracy"].high < trained["accuracy"]["low"]:
            return "recalibrate", "it names clearly fewer samples rightly than in training"
        if rates["coverage"].high < LEVEL:
            return "recalibrate", "too many samples are outliers, or not among their candidates"
    # Among many classes one will look bad by chance, unless both intervals are held against it.
    hits = outcome.hit_rates().items()
    if worse := [name for name, rate in hits if rate.high < trained["hit_rates"][name]["low"]]:
        return "recalibrate", f"it misses more samples than in training of: {listing(worse)}"
    if "unknown_caught" in rates and rates["unknown_caught"].high < 0.9:
        return "recalibrate", "it takes new classes for known ones; train again with them"
    return ("keep",)
