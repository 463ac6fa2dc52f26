"""``nirmill explore``"""

from pathlib import Path
from typing import Annotated

import typer

import nirmill
from nirmill.api.outcome import report_destination
from nirmill.cli.models.files import LabOption
from nirmill.cli.options import Data, Keywords, with_options
from nirmill.cli.output import print_table
from nirmill_agent.model.operations import EXPLORE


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
