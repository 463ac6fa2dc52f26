"""``nirmill adjust``"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.options import Keywords, ModelFile, with_reading


@with_reading
@options.with_lab_options
def adjust(
    model_file: ModelFile,
    output: options.Output,
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA...]", help="Scans of the samples that the lab analysed."),
    ] = None,
    lab: options.LabOption = None,
    slope: Annotated[
        bool, typer.Option("--slope", help="Correct the slope as freely as the bias.")
    ] = False,
    bias: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET=N", help="Without lab values: add N to every reading."),
    ] = None,
    why: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The reason for --bias, for the record.")
    ] = None,
    instrument: options.InstrumentOption = None,
    product: options.ProductOption = None,
    *,
    lab_options: Keywords,
    reading: Keywords,
) -> None:
    """Write a copy of a model that has learnt from new lab values, or has an ordered bias."""
    adjusting = partial(
        nirmill.adjust,
        model_file,
        data or None,
        lab=lab,
        slope=slope,
        bias=bias,
        why=why,
        instrument=instrument,
        product=product,
        **lab_options,
        **reading,
    )
    options.write_model(output, adjusting, model_file)
