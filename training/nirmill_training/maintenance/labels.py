"""Checks an authenticity or identity model on new scans whose labels are known."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model
from nirmill_drivers.audience import note, option
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells, find_column
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent
from nirmill_training.tasks.authenticity.outcome import GenuineRule
from nirmill_training.tasks.authenticity.outcome import Outcome as AuthenticityOutcome
from nirmill_training.tasks.identity.classes import UNKNOWN, class_numbers, labelled_scans
from nirmill_training.tasks.identity.outcome import COLUMNS
from nirmill_training.tasks.identity.outcome import Outcome as IdentityOutcome
from nirmill_training.validation.intervals import LEVEL
from nirmill_training.validation.metrics import RATE_COLUMNS
from nirmill_training.wording import listing

# The least shares to catch: of the fakes, and of the samples of classes that a model does not know.
_FAKES_TO_CATCH, _UNKNOWN_TO_CATCH = 0.8, 0.9

#: One model's rows of figures, and its advice followed by any reason.
_Checked: TypeAlias = tuple[Iterable[Sequence[Cell]], tuple[str, ...]]


def check_labels(
    models: Sequence[Model], scans: Spectra, column: str | None
) -> tuple[list[str], list[list[Cell]], dict[str, str]]:
    """Return a table's header and rows, and the advice for the first model.

    ``column`` is the option ``genuine`` or ``label``; by default, that of the training.
    """
    header, check = {
        "authenticity": (("figure", *RATE_COLUMNS), _check_authenticity),
        "identity": (COLUMNS, _check_identity),
    }[models[0].kind.name]
    rows, advice = list[list[Cell]](), []
    for model, (figures, words) in zip(models, check(models, scans, column), strict=True):
        rows += [[model.name, *row] for row in figures]
        advice.append(words[0])
        note(f"{model.name}: {': '.join(words)}.")
    return ["model", *header], rows, {models[0].outputs[0]: advice[0]}


def _check_authenticity(
    models: Sequence[Model], scans: Spectra, genuine: str | None
) -> Iterator[_Checked]:
    trained_on = models[0].card["authenticity"]["genuine"]
    if genuine is None and trained_on and find_column(scans, trained_on.partition("=")[0].strip()):
        genuine = trained_on
    if genuine is None:
        note(f"Every scan is taken to be genuine; if not, say which are with {option('genuine')}.")
    rule = GenuineRule(genuine)
    data = independent(Dataset.build(rule.labelled(scans), models[0].wavelengths_nm), *models)
    for model in models:
        outputs = _outputs(model, data, "score", "flags")
        outcome = AuthenticityOutcome.of(outputs, rule.is_genuine(data.scans), data.repeats)
        yield outcome.rows(), _authenticity_advice(outcome, model)


def _authenticity_advice(outcome: AuthenticityOutcome, model: Model) -> tuple[str, ...]:
    promised = 1 - model.card["authenticity"]["false_reject_rate"]
    if outcome.sensitivity and outcome.sensitivity.high < promised:
        return "recalibrate", "it rejects too many genuine samples"
    if outcome.specificity and outcome.specificity.high < _FAKES_TO_CATCH:
        return "recalibrate", "it misses many of these fakes; train again with them"
    return ("keep",)


def _check_identity(
    models: Sequence[Model], scans: Spectra, label: str | None
) -> Iterator[_Checked]:
    label = label or models[0].card["identity"]["label"]
    data = Dataset.build(labelled_scans(scans, label), models[0].wavelengths_nm, label=label)
    data = independent(data, *models)
    labels = cells(data.scans, label)
    for model in models:
        classes = class_numbers(labels, model.kind.classes)
        if new := [name for name, n in zip(labels, classes, strict=True) if n == UNKNOWN]:
            note(f"{model.name} does not know these, so they should be outliers: {listing(new)}")
        outputs = _outputs(model, data, "probabilities", "candidates", "flags")
        outcome = IdentityOutcome(model.kind.classes, classes, data.repeats, outputs)
        yield outcome.rows(), _identity_advice(outcome, model)


def _identity_advice(outcome: IdentityOutcome, model: Model) -> tuple[str, ...]:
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
    if "unknown_caught" in rates and rates["unknown_caught"].high < _UNKNOWN_TO_CATCH:
        return "recalibrate", "it takes new classes for known ones; train again with them"
    return ("keep",)


def _outputs(model: Model, data: Dataset, *names: str) -> dict[str, NDArray[Any]]:
    return dict(zip(names, data.run(model, *names), strict=True))
