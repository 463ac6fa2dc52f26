"""The commands that explore scans, and that train, apply and keep up models."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.api.calls import report_destination
from nirmill.api.models import Model, model_destination
from nirmill.cli.options import Data, Keywords, ModelFile, with_options
from nirmill.cli.output import print_table
from nirmill_agent.model.operations import (
    ADJUST,
    EXPLORE,
    PREDICT,
    RING_TEST,
    SELECT,
    TRAIN,
    TRAIN_AUTHENTICITY,
    TRAIN_IDENTITY,
    TRANSFER,
    VALIDATE,
)
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError

Test = Annotated[
    list[Path] | None,
    typer.Option(metavar="DATA", help="Independent samples to report the error on."),
]
Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The model file to write.")
]
LabOption = Annotated[
    Path | None, typer.Option("--lab", help="The lab's spreadsheet, joined to scans by sample id.")
]


@with_options(*EXPLORE)
def explore(
    data: Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="The page to write.")
    ],
    model: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="Draw the scans over its calibration.")
    ] = None,
    lab: LabOption = None,
    *,
    options: Keywords,
) -> None:
    """Write a page of spectra, principal components, lab values and repeats."""
    report_destination(output)
    seen = nirmill.explore(data, model=model, lab=lab, **options)
    seen.save(output)
    print_table(seen.header, seen.rows)


@with_options(*TRAIN)
def train(
    data: Data, output: Output, lab: LabOption = None, test: Test = None, *, options: Keywords
) -> None:
    """Calibrate against lab values. Writes the model, and beside it a report to read first."""
    _write_model(output, lambda: nirmill.train(data, lab=lab, test=test, **options))


@with_options(*TRAIN_AUTHENTICITY)
def train_authenticity(data: Data, output: Output, test: Test = None, *, options: Keywords) -> None:
    """Learn what a genuine product looks like. Writes the model, and beside it a report."""
    options["name"] = options["name"] or output.stem
    _write_model(output, lambda: nirmill.train_authenticity(data, test=test, **options))


@with_options(*TRAIN_IDENTITY)
def train_identity(data: Data, output: Output, test: Test = None, *, options: Keywords) -> None:
    """Learn to tell classes apart. Writes the model, and beside it a report."""
    options["name"] = options["name"] or output.stem
    _write_model(output, lambda: nirmill.train_identity(data, test=test, **options))


@with_options(*PREDICT)
def predict(model_file: ModelFile, data: Data, *, options: Keywords) -> None:
    """Print one row per scan: each value with its 95% interval, or a verdict; and the decision."""
    results = nirmill.load(model_file).predictions(data, **options)
    print_table(results.header, results.rows)


@with_options(*SELECT)
def select(model_file: ModelFile, data: Data, *, options: Keywords) -> None:
    """List the samples most worth sending to the lab, the most valuable first."""
    selection = nirmill.select(model_file, data, **options)
    print_table(selection.header, selection.rows)


@with_options(*VALIDATE)
def validate(
    model_file: ModelFile,
    data: Data,
    lab: LabOption = None,
    against: Annotated[
        Path | None, typer.Option(metavar="MODEL.onnx", help="Compare on the same samples.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html", help="The control chart [default: MODEL.validation.html]."
        ),
    ] = None,
    *,
    options: Keywords,
) -> None:
    """Check a model on new lab values, and advise: keep, adjust or recalibrate."""
    model = nirmill.load(model_file)
    has_chart = model.runtime.kind.uses_lab_values
    if has_chart:
        report = report_destination(report or model_file.with_suffix(".validation.html"))
    validation = nirmill.validate(model, data, lab=lab, against=against, **options)
    if has_chart and report:
        validation.save(report)
    print_table(validation.header, validation.rows)


@with_options(*ADJUST)
def adjust(
    model_file: ModelFile,
    output: Output,
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA...]", help="Scans of the samples that the lab analysed."),
    ] = None,
    lab: LabOption = None,
    *,
    options: Keywords,
) -> None:
    """Write a copy of a model that has learnt from new lab values, or has an ordered bias."""
    adjusting = partial(nirmill.adjust, model_file, data or None, lab=lab, **options)
    _write_model(output, adjusting, model_file)


@with_options(*TRANSFER)
def transfer(
    model_file: ModelFile,
    to: Annotated[list[Path], typer.Option(metavar="DATA", help="Scans on the new instrument.")],
    output: Output,
    from_data: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="DATA", help="The same samples on a known one; else lab values serve."
        ),
    ] = None,
    lab: LabOption = None,
    *,
    options: Keywords,
) -> None:
    """Write a copy that also serves a new instrument, which --quantity and --axis describe."""
    moving = partial(nirmill.transfer, model_file, to, from_=from_data, lab=lab, **options)
    _write_model(output, moving, model_file)


@with_options(*RING_TEST)
def ring_test(
    model_file: ModelFile,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="MODEL.onnx", help="Write a copy with the corrections."
        ),
    ] = None,
    *,
    options: Keywords,
) -> None:
    """Compare instruments on the same samples, without lab values, and offer their corrections."""
    if output:
        _check_output(output, model_file)
    test = nirmill.ring_test(model_file, data, **options)
    print_table(test.header, test.rows)
    if output and test.to_correct:
        test.corrected().save(output)
    elif test.to_correct:
        note("To write a model with the corrections, give -o NEW.onnx.")
    elif output:
        note(f"There is nothing to correct, so {output} was not written.")


def _write_model(output: Path, make: Callable[[], Model], original: Path | None = None) -> None:
    """Check the destination before the long work, then save the model and print its figures."""
    _check_output(output, original)
    model = make()
    model.save(output)
    print_table(model.header, model.rows)


def _check_output(output: Path, original: Path | None) -> None:
    if original is not None and output.resolve() == original.resolve():
        raise InputError(
            "output_is_original",
            "-o {output}: choose another name, so that the original model is kept",
            output=output,
        )
    model_destination(output)
