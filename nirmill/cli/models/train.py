"""``nirmill train``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, LimitOption, QuantityOption
from nirmill_agent.results.limits import parse_limits
from nirmill_drivers.formats import Hints
from nirmill_training.data.lab_values import LabSource
from nirmill_training.data.targets import make_targets
from nirmill_training.estimators.recipes import parse_range
from nirmill_training.tasks.regression.methods import METHODS
from nirmill_training.tasks.regression.task import RegressionTask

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
    targets = make_targets(target or [], pasting, unit or [], moisture_basis, lab_moisture)
    limits = parse_limits(limit or [], [each.name for each in targets])
    task = RegressionTask(
        targets=targets,
        lab=LabSource(lab, rvu, lab_moisture),
        limits=limits,
        focus=parse_range(focus) if focus else None,
        intervals=intervals,
        combine=combine,
        method=method,
        compare=compare or (),
        preprocess=preprocess or (),
        range=wavelengths,
        group=group,
        product=product,
        folds=folds,
        seed=seed,
    )
    options.run_task(task, data, test, Hints(quantity, axis), output)
