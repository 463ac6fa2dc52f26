"""Checks an authenticity model on new scans of genuine samples, and perhaps of fakes."""

from collections.abc import Sequence

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model
from nirmill_drivers.audience import note, option
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import find_column
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent
from nirmill_training.tasks.authenticity.outcome import GenuineRule, Outcome
from nirmill_training.validation.metrics import RATE_COLUMNS

_FAKES_TO_CATCH = 0.8


def check(
    models: Sequence[Model], scans: Spectra, genuine: str | None
) -> tuple[list[str], list[list[Cell]], dict[str, str]]:
    """Return a table's header and rows, and the advice for the first model."""
    trained_on = models[0].card["authenticity"]["genuine"]
    if genuine is None and trained_on and find_column(scans, trained_on.partition("=")[0].strip()):
        genuine = trained_on
    if genuine is None:
        note(f"Every scan is taken to be genuine; if not, say which are with {option('genuine')}.")
    rule = GenuineRule(genuine)
    dataset = independent(Dataset.build(rule.labelled(scans), models[0].wavelengths_nm), *models)
    rows: list[list[Cell]] = []
    advice = []
    for model in models:
        names = ("score", "flags")
        absorbance = dataset.scans.absorbance(model.wavelengths_nm)
        outputs = model.run(absorbance, names, serials=dataset.serials)
        outcome = Outcome.of(
            dict(zip(names, outputs, strict=True)), rule.is_genuine(dataset.scans), dataset.repeats
        )
        rows += [[model.name, *row] for row in outcome.rows()]
        advice.append(_advice(outcome, 1 - model.card["authenticity"]["false_reject_rate"]))
        note(f"{model.name}: {': '.join(advice[-1])}.")
    return ["model", "figure", *RATE_COLUMNS], rows, {models[0].outputs[0]: advice[0][0]}


def _advice(outcome: Outcome, promised_sensitivity: float) -> tuple[str, ...]:
    if outcome.sensitivity and outcome.sensitivity.high < promised_sensitivity:
        return "recalibrate", "it rejects too many genuine samples"
    if outcome.specificity and outcome.specificity.high < _FAKES_TO_CATCH:
        return "recalibrate", "it misses many of these fakes; train again with them"
    return ("keep",)
