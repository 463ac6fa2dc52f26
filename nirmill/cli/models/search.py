"""The options that all training commands share. Only training should load their help text."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.option_groups import option_group
from nirmill.cli.options import Keywords
from nirmill_training.estimators.recipes import STEPS_HELP

FoldsOption = Annotated[int | None, typer.Option(min=3, help="Outer validation folds.")]


def _search(
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="METHOD|all", help="Also validate this, for the report."),
    ] = None,
    preprocess: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RECIPE",
            help=f"Steps in order, such as snv,d2:15; repeat to try several. Steps: {STEPS_HELP}.",
        ),
    ] = None,
    range: Annotated[
        str | None, typer.Option(metavar="LOW-HIGH", help="Use only these nm (or cm-1).")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Hold out whole groups, not only whole samples."),
    ] = None,
    test: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Independent samples to report the error on."),
    ] = None,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
) -> Keywords:
    return locals()


#: Replaces a command's ``search: Keywords`` parameter with these flags.
with_search = option_group("search", inspect.signature(_search).parameters, _search)
