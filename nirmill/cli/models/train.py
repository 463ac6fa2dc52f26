"""``nirmill train``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.models.search import FoldsOption, with_search
from nirmill.cli.options import Data, Keywords, LimitOption, with_reading
from nirmill_training.tasks.regression.methods import METHODS

_NAMES = "|".join(METHODS)


@with_reading
@with_search
@options.with_lab_options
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
    lab: options.LabOption = None,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="[TARGET=]UNIT", help="Such as protein=%.")
    ] = None,
    moisture_basis: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[TARGET=]PERCENT",
            help="The moisture basis to report on: of every mass fraction, or of one target.",
        ),
    ] = None,
    limit: LimitOption = None,
    focus: Annotated[
        str | None,
        typer.Option(metavar="LOW-HIGH", help="Also report the errors for these lab values."),
    ] = None,
    folds: FoldsOption = None,
    intervals: Annotated[int, typer.Option(min=1, help="Intervals for ipls and sipls.")] = 20,
    combine: Annotated[int, typer.Option(min=1, help="Intervals in each sipls model.")] = 3,
    *,
    search: Keywords,
    lab_options: Keywords,
    reading: Keywords,
) -> None:
    """Calibrate against lab values. Writes the model, and beside it a report to read first."""
    training = partial(
        nirmill.train,
        data,
        targets=target,
        pasting=pasting,
        lab=lab,
        unit=unit,
        moisture_basis=moisture_basis,
        method=method,
        limits=limit,
        focus=focus,
        folds=folds,
        intervals=intervals,
        combine=combine,
        **lab_options,
        **search,
        **reading,
    )
    options.write_model(output, training)
