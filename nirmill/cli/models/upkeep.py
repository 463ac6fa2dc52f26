"""``nirmill select``, ``validate``, ``adjust``, ``transfer`` and ``ring-test``"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.api.outcome import report_destination
from nirmill.cli.models.files import LabOption, Output, check_output, write_model
from nirmill.cli.options import Data, Keywords, ModelFile, with_options
from nirmill.cli.output import print_table
from nirmill_agent.model.operations import ADJUST, RING_TEST, SELECT, TRANSFER, VALIDATE
from nirmill_drivers.audience import note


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
    write_model(output, adjusting, model_file)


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
    write_model(output, moving, model_file)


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
        check_output(output, model_file)
    test = nirmill.ring_test(model_file, data, **options)
    print_table(test.header, test.rows)
    if output and test.to_correct:
        test.corrected().save(output)
    elif test.to_correct:
        note("To write a model with the corrections, give -o NEW.onnx.")
    elif output:
        note(f"There is nothing to correct, so {output} was not written.")
