"""``nirmill transfer``"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.options import Keywords, ModelFile, with_reading


@with_reading
@options.with_lab_options
def transfer(
    model_file: ModelFile,
    to: Annotated[list[Path], typer.Option(metavar="DATA", help="Scans on the new instrument.")],
    output: options.Output,
    from_data: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="DATA", help="The same samples on the old one; else lab values serve."
        ),
    ] = None,
    lab: options.LabOption = None,
    instrument: options.InstrumentOption = None,
    product: options.ProductOption = None,
    *,
    lab_options: Keywords,
    reading: Keywords,
) -> None:
    """Write a copy of a model for a new instrument; --quantity and --axis describe that one."""
    moving = partial(
        nirmill.transfer,
        model_file,
        to,
        from_=from_data,
        lab=lab,
        instrument=instrument,
        product=product,
        **lab_options,
        **reading,
    )
    options.write_model(output, moving, model_file)
