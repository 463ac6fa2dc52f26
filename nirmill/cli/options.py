"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
