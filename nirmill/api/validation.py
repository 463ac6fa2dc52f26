"""``nirmill.validate``"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nirmill.api.calls import Reported, public
from nirmill.api.inputs import Data, Sheet
from nirmill.api.lab import scans_for, with_lab
from nirmill.api.models import ModelSource, as_model
from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model
from nirmill_agent.model.operations import VALIDATE
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.plugins import load
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.basis_check import unsettled_biases
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import targets_of
from nirmill_training.maintenance.evidence import new_samples, predate_corrections
from nirmill_training.maintenance.review import FIGURES, Finding, comparison, contests, review
from nirmill_training.wording import listing


class Validation(Reported):
    """How a model fares on new samples.

    Attributes
    ----------
    report : the control charts, for a model that predicts lab values
    advice : for each of the model's results, such as ``{"protein": "keep"}``; the notes say why
    findings : the samples and figures behind each row, for a model that predicts lab values
    """

    def __init__(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[Cell]],
        advice: Mapping[str, str],
        make_report: Callable[[], str] | None = None,
        findings: Sequence[Finding] = (),
    ) -> None:
        super().__init__(header, rows, make_report)
        self.advice, self.findings = dict(advice), list(findings)


@public(*VALIDATE)
def validate(
    model: ModelSource,
    data: Data,
    *,
    lab: "Sheet | LabSource | None" = None,
    against: "ModelSource | None" = None,
    **options: Any,
) -> Validation:
    """Check a model on new samples, and advise: keep, adjust or recalibrate.

    Parameters
    ----------
    model
        A `Model` or its file.
    data, lab
        New scans and their lab values, as for `train`.
    against
        Another model, to compare on the samples that neither has seen.

    Returns
    -------
    Validation
        ``advice``, and a ``table`` of RMSEP, bias (NIR minus lab) and SEP in the targets' units.

    Examples
    --------
    >>> nirmill.validate("protein.onnx", "scans.csv", lab="lab.xlsx").advice
    {'protein': 'keep'}
    """
    model = as_model(model)
    models = [model.runtime, *([] if against is None else [as_model(against).runtime])]
    other = models[-1]
    if (other.kind.name, targets_of(other.card)) != (model.card["kind"], targets_of(model.card)):
        raise InputError(
            "models_not_comparable",
            "{name}: its targets, units or moisture bases differ from {first}'s",
            name=other.name,
            first=models[0].name,
        )
    scans = scans_for(model, data, options)
    if model.runtime.kind.uses_lab_values:
        scans, source = with_lab(scans, lab, options)
        return _against_lab(models, scans, replace(source, needs_all=False))
    check = load("nirmill_training.maintenance.labels:check_labels", "training")
    return Validation(*check(models, scans, options.get("genuine") or options.get("label")))


def _against_lab(models: Sequence[Model], scans: Spectra, source: LabSource) -> Validation:
    model = models[0]
    dataset = new_samples(scans, source, *models)
    if (is_former := predate_corrections(model.card, dataset)).all():
        raise InputError(
            "all_before_correction",
            "{origin}: each scan is from before its instrument was last corrected; give newer ones",
            origin=scans.origin,
        )
    if is_former.any():
        how_many = counted(is_former.sum(), "scan from before its", "scans from before their")
        note(f"Left out {how_many} instrument was last corrected.")
        dataset = dataset.take(~is_former)
    findings = [
        finding
        for each in models
        for finding in review(each, dataset, unsettled_biases(each, dataset, source))
    ]
    verdicts = [comparison(it, *models) for it in contests(findings)]

    note("Errors are NIR minus lab: a positive bias means that NIR reads high.")
    for finding in findings:
        note(f"{finding.title}: {': '.join(finding.advice)}.")
        for rule, samples in finding.alarms_by_rule.items():
            note(f"  Control chart alarm, {rule}: {listing(samples)}")
    for line in verdicts:
        note(line)

    def make_report() -> str:
        # Loaded here, so that a caller who never looks does not wait for the plots.
        render = load("nirmill_training.report.validation:validation_report", "training")
        return str(render(model, dataset, findings, verdicts))

    return Validation(
        ["target", "model", "instrument", *FIGURES, "alarms", "advice"],
        [finding.row() for finding in findings],
        {it.target: it.advice[0] for it in findings if it.model is model and not it.instrument},
        make_report,
        findings,
    )
