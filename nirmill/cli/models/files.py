"""The files that the workstation's commands share, and the writing of their models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from nirmill.api.models import Model, model_destination
from nirmill.cli.output import print_table
from nirmill_drivers.errors import InputError

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The model file to write.")
]
LabOption = Annotated[
    Path | None, typer.Option("--lab", help="The lab's spreadsheet, joined to scans by sample id.")
]


def write_model(output: Path, make: Callable[[], Model], original: Path | None = None) -> None:
    """Check the destination before the long work, then save the model and print its figures."""
    check_output(output, original)
    model = make()
    model.save(output)
    print_table(model.header, model.rows)


def check_output(output: Path, original: Path | None) -> None:
    if original is not None and output.resolve() == original.resolve():
        raise InputError(
            "output_is_original",
            "-o {output}: choose another name, so that the original model is kept",
            output=output,
        )
    model_destination(output)
