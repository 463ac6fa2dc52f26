"""``nirmill validate``"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, ModelFile, QuantityOption
from nirmill.cli.output import print_table
from nirmill_agent.files import replacing, require_writable
from nirmill_agent.model import Model
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_values import LabSource, find_column
from nirmill_training.data.targets import labelled
from nirmill_training.maintenance.evidence import independent, read_scans, targets_of
from nirmill_training.maintenance.review import FIGURES, comparisons, review
from nirmill_training.report.validation import validation_report
from nirmill_training.tasks.authenticity.outcome import GenuineRule, Outcome
from nirmill_training.validation.metrics import RATE_COLUMNS
from nirmill_training.wording import listing

_FAKES_TO_CATCH = 0.8


def validate(
    model_file: ModelFile,
    data: Data,
    lab: options.LabOption = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="Compare on the same samples.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html", help="The control chart [default: MODEL.validation.html]."
        ),
    ] = None,
    genuine: options.GenuineOption = None,
    product: options.ProductOption = None,
    rvu: options.RvuOption = False,
    lab_moisture: options.LabMoistureOption = None,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Check a model on new lab values, and advise: keep, adjust or recalibrate."""
    models = [Model.load(path) for path in (model_file, against) if path]
    model = models[0]
    if any(targets_of(other.card) != targets_of(model.card) for other in models):
        raise InputError(
            f"{against}: its targets, units or moisture bases differ from {model_file}'s"
        )
    scans = read_scans(model.card, data, quantity, axis, product)
    if not model.targets:
        _validate_authenticity(models, scans, genuine)
        return
    report = report or model_file.with_suffix(".validation.html")
    if report.suffix.lower() != ".html":
        raise InputError(f"--report {report}: the name must end in .html")
    require_writable(report)
    source = LabSource(lab, rvu, lab_moisture, needs_all=False)
    dataset = labelled(scans, model.wavelengths_nm, targets_of(model.card), source)
    dataset = independent(dataset.with_lab_values(), *models)
    findings = [finding for each in models for finding in review(each, dataset)]
    verdicts = comparisons(findings)
    with replacing(report) as file:
        file.write_text(validation_report(model, dataset, findings, verdicts), encoding="utf-8")

    note("Errors are NIR minus lab: a positive bias means that NIR reads high.")
    for finding in findings:
        note(f"{finding.title}: {': '.join(finding.advice)}.")
        for rule, samples in finding.alarms_by_rule.items():
            note(f"  Control chart alarm, {rule}: {listing(samples)}")
    for line in (*verdicts, f"The control chart is in {report}."):
        note(line)
    print_table(
        ["target", "model", "instrument", *FIGURES, "alarms", "advice"],
        [finding.row() for finding in findings],
    )


def _validate_authenticity(models: Sequence[Model], scans: Spectra, genuine: str | None) -> None:
    trained_on = models[0].card["authenticity"]["genuine"]
    if genuine is None and trained_on and find_column(scans, trained_on.partition("=")[0].strip()):
        genuine = trained_on
    if genuine is None:
        note("Every scan is taken to be genuine; if not, say which are with --genuine.")
    rule = GenuineRule(genuine)
    scans = rule.labelled(scans)
    dataset = independent(Dataset.build(scans, models[0].wavelengths_nm), *models)
    rows = []
    for model in models:
        names = ("score", "flags")
        outputs = model.run(dataset.scans.absorbance(model.wavelengths_nm), names)
        outcome = Outcome.of(
            dict(zip(names, outputs, strict=True)), rule.is_genuine(dataset.scans), dataset.repeats
        )
        rows += [[model.name, *row] for row in outcome.rows()]
        promised = 1 - model.card["authenticity"]["false_reject_rate"]
        advice = "keep"
        if outcome.sensitivity and outcome.sensitivity.high < promised:
            advice = "recalibrate: it rejects too many genuine samples"
        elif outcome.specificity and outcome.specificity.high < _FAKES_TO_CATCH:
            advice = "recalibrate: it misses many of these fakes; train again with them"
        note(f"{model.name}: {advice}.")
    print_table(["model", "figure", *RATE_COLUMNS], rows)
