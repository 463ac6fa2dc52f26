"""``nirmill adjust``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.options import Data, Keywords, ModelFile, with_reading


@with_reading
@options.with_lab_options
def adjust(
    model_file: ModelFile,
    data: Data,
    output: options.Output,
    lab: options.LabOption = None,
    slope: Annotated[bool, typer.Option("--slope", help="Correct the slope too.")] = False,
    instrument: options.InstrumentOption = None,
    product: options.ProductOption = None,
    *,
    lab_options: Keywords,
    reading: Keywords,
) -> None:
    """Write a copy of a model with its bias corrected, if new lab values support that."""
    adjusting = partial(
        nirmill.adjust,
        model_file,
        data,
        lab=lab,
        slope=slope,
        instrument=instrument,
        product=product,
        **lab_options,
        **reading,
    )
    options.write_model(output, adjusting, model_file)
