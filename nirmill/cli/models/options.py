"""Options that the workstation's commands share, and the writing of their models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from nirmill.api.lab import LabHints
from nirmill.api.models import Model, model_destination
from nirmill.cli.option_groups import option_group
from nirmill.cli.options import flags_of
from nirmill.cli.output import print_table
from nirmill_drivers.errors import InputError
from nirmill_training.data.lab.source import LabSource

Output = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL.onnx", help="The model file to write.")
]
LabOption = Annotated[
    Path | None, typer.Option("--lab", help="The lab's spreadsheet, joined to scans by sample id.")
]
ProductOption = Annotated[
    str | None, typer.Option("--product", help="Use only this product's scans from an export.")
]
InstrumentOption = Annotated[
    str | None, typer.Option("--instrument", help="Use only this instrument's scans.")
]
GenuineOption = Annotated[
    str | None,
    typer.Option("--genuine", metavar="COLUMN=VALUE", help="The genuine rows; others are fakes."),
]
SeedOption = Annotated[int, typer.Option("--seed", min=0, max=2**31, help="Seeds every shuffle.")]

#: Replaces a command's ``lab_options: Keywords`` parameter with the flags for the lab's values.
with_lab_options = option_group("lab_options", flags_of(LabSource, LabHints), dict)


def write_model(output: Path, make: Callable[[], Model], original: Path | None = None) -> None:
    """Check the destination before the long work, then save the model and print its figures."""
    if original is not None and output.resolve() == original.resolve():
        raise InputError(f"-o {output}: choose another name, so that the original model is kept")
    model_destination(output)
    model = make()
    model.save(output)
    print_table(model.header, model.rows)
