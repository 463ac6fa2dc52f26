"""The ``--preprocess`` option. Its help needs the estimators, which only training should load."""

from typing import Annotated

import typer

from nirmill_training.estimators.recipes import STEPS_HELP

PreprocessOption = Annotated[
    list[str] | None,
    typer.Option(
        "--preprocess",
        metavar="RECIPE",
        help=f"Steps in order, such as snv,d2:15; repeat to try several. Steps: {STEPS_HELP}.",
    ),
]
