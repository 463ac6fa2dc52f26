"""Arguments and options that several commands share."""

from dataclasses import Field
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from nirmill.api.calls import option_fields
from nirmill.cli.option_groups import option_group
from nirmill_drivers.formats import Hints

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A nirmill model file.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Files or folders of spectra.")]
LimitOption = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="TARGET:min=N", help="A limit, such as durum:min=97 or moisture:max=14."
    ),
]
#: Keywords for a function of the Python interface.
Keywords = dict[str, Any]


def flags_of(*groups: type) -> dict[str, Parameter]:
    """Make a flag of each field that users may set in these dataclasses."""
    return {name: _flag(it) for group in groups for name, it in option_fields(group).items()}


def _flag(field: Field[Any]) -> Parameter:
    flag = typer.Option(
        f"--{field.name.replace('_', '-')}",
        help=field.metadata["help"],
        metavar=field.metadata.get("metavar"),
    )
    kind = list[str] | None if field.metadata.get("repeatable") else field.type
    return Parameter(
        field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[kind, flag]
    )


#: Replaces a command's ``reading: Keywords`` parameter with a flag for each reading hint.
with_reading = option_group("reading", flags_of(Hints), dict)
