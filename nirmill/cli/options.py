"""Arguments and options that several commands share."""

from dataclasses import Field, fields
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from nirmill.cli.option_groups import option_group
from nirmill_drivers.formats import Hints
from nirmill_drivers.spectra import AxisUnit, Quantity

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A nirmill model file.")]
Data = Annotated[list[Path], typer.Argument(metavar="DATA...", help="Files or folders of spectra.")]
QuantityOption = Annotated[
    Quantity | None, typer.Option("--quantity", help="What the values are, if the file is silent.")
]
AxisOption = Annotated[
    AxisUnit | None, typer.Option("--axis", help="The axis unit, if the file is silent.")
]
LimitOption = Annotated[
    list[str] | None,
    typer.Option(
        "--limit", metavar="TARGET:min=N", help="A limit, such as durum:min=97 or moisture:max=14."
    ),
]


def _flag_of(hint: Field[Any]) -> Parameter:
    flag = typer.Option(
        f"--{hint.name.replace('_', '-')}",
        help=hint.metadata["help"],
        metavar=hint.metadata.get("metavar"),
    )
    return Parameter(
        hint.name,
        Parameter.KEYWORD_ONLY,
        default=hint.default,
        annotation=Annotated[hint.type, flag],
    )


_HINT_FLAGS = {hint.name: _flag_of(hint) for hint in fields(Hints) if "help" in hint.metadata}

#: Replaces a command's ``hints: Hints`` parameter with a flag for each hint that has a help text.
with_hints = option_group("hints", _HINT_FLAGS, Hints)
