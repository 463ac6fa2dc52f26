"""``nirmill validate``"""

from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.api.maintenance.validation import report_destination
from nirmill.cli.models import options
from nirmill.cli.options import Data, Keywords, ModelFile, with_reading
from nirmill.cli.output import print_table


@with_reading
@options.with_lab_options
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
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The classes, for an identity model.")
    ] = None,
    product: options.ProductOption = None,
    *,
    lab_options: Keywords,
    reading: Keywords,
) -> None:
    """Check a model on new lab values, and advise: keep, adjust or recalibrate."""
    model = nirmill.load(model_file)
    has_chart = model.runtime.kind.uses_lab_values
    if has_chart:
        report = report_destination(report or model_file.with_suffix(".validation.html"))
    validation = nirmill.validate(
        model,
        data,
        lab=lab,
        against=against,
        genuine=genuine,
        label=label,
        product=product,
        **lab_options,
        **reading,
    )
    if has_chart and report:
        validation.save(report)
    print_table(validation.header, validation.rows)
