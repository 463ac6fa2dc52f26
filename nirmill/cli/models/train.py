"""``nirmill train``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, LimitOption, QuantityOption
from nirmill.cli.output import print_table
from nirmill_agent.results.limits import parse_limits
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_training.data.dataset import product_scans, training_axis
from nirmill_training.data.lab_values import LabSource
from nirmill_training.data.targets import labelled, make_targets
from nirmill_training.estimators.recipes import parse_range
from nirmill_training.report.regression import regression_report
from nirmill_training.tasks.regression.assessment import Assessment
from nirmill_training.tasks.regression.calibration import calibrate
from nirmill_training.tasks.regression.methods import METHODS

_NAMES = "|".join(METHODS)


def train(
    data: Data,
    output: options.Output,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A lab value to predict; repeatable.")
    ] = None,
    pasting: Annotated[
        bool, typer.Option("--pasting", help="Predict peak, trough, final and their differences.")
    ] = False,
    method: Annotated[str, typer.Option(metavar=_NAMES, help="How to model.")] = "auto",
    compare: options.CompareOption = None,
    preprocess: options.PreprocessOption = None,
    wavelengths: options.RangeOption = None,
    group: options.GroupOption = None,
    test: options.TestOption = None,
    lab: options.LabOption = None,
    product: options.ProductOption = None,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="[TARGET=]UNIT", help="Such as protein=%.")
    ] = None,
    rvu: options.RvuOption = False,
    moisture_basis: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="The moisture basis to report on.")
    ] = None,
    lab_moisture: options.LabMoistureOption = None,
    limit: LimitOption = None,
    focus: Annotated[
        str | None,
        typer.Option(metavar="LOW-HIGH", help="Also report the errors for these lab values."),
    ] = None,
    folds: Annotated[int | None, typer.Option(min=3, help="Outer validation folds.")] = None,
    intervals: Annotated[int, typer.Option(min=1, help="Intervals for ipls and sipls.")] = 20,
    combine: Annotated[int, typer.Option(min=1, help="Intervals in each sipls model.")] = 3,
    seed: options.SeedOption = 0,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Calibrate against lab values. Writes the model, and beside it a report to read first."""
    options.require_model_path(output)
    kinds = [METHODS[name] for name in options.method_names(method, compare, METHODS)]
    targets = make_targets(target or [], pasting, unit or [], moisture_basis, lab_moisture)
    limits = parse_limits(limit or [], [each.name for each in targets])
    focus_range = parse_range(focus) if focus else None
    source = LabSource(lab, rvu, lab_moisture)

    scans = product_scans(read_spectra(data, Hints(quantity, axis)), product)
    dataset = labelled(scans, training_axis(scans, wavelengths), targets, source, group)
    test_set = None
    if test:
        test_scans = read_spectra(test, Hints(quantity, axis, scans.quantity, scans.unit))
        test_set = labelled(
            product_scans(test_scans, product), dataset.wavelengths_nm, targets, source
        )
    chosen, *others = (
        kind(dataset.wavelengths_nm, tuple(preprocess or ()), seed, intervals, combine)
        for kind in kinds
    )
    chosen.check()

    note(f"Training on {len(dataset)} scans of {dataset.n_samples} samples.")
    with options.all_cores():
        calibration = calibrate(dataset, targets, chosen, others, folds)
        assessment = Assessment(calibration, test_set, limits, focus_range)
        model = assessment.export()
        report = regression_report(assessment, output.name, model)
    options.note_suspects(calibration.suspects)
    options.write_with_report(output, model, report, dataset.simulated)
    _print_summary(assessment)


def _print_summary(assessment: Assessment) -> None:
    for line in assessment.notes:
        note(line)
    print_table(
        ["target", "method", "samples", "rmsecv", "r2", "rpd", "rmsep", "fit_for"],
        [
            [
                each.target.name,
                assessment.calibration.trials[0].method.name,
                each.n_samples,
                each.held_out.rmse,
                each.held_out.r2,
                each.held_out.rpd,
                each.test.rmse if each.test else None,
                each.fit_for,
            ]
            for each in assessment.targets
        ],
    )
