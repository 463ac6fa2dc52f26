"""``nirmill train-identity``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.models.search import FoldsOption, with_search
from nirmill.cli.options import Data, Keywords, with_reading
from nirmill_training.tasks.identity.methods import METHODS


@with_reading
@with_search
def train_identity(
    data: Data,
    output: options.Output,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="It names each scan's class.")],
    method: Annotated[str, typer.Option(metavar="|".join(METHODS), help="How to model.")] = "auto",
    name: Annotated[
        str | None, typer.Option(help="The answer's name in results [default: the file's].")
    ] = None,
    folds: FoldsOption = None,
    *,
    search: Keywords,
    reading: Keywords,
) -> None:
    """Learn to tell classes apart. Writes the model, and beside it a report."""
    training = partial(
        nirmill.train_identity,
        data,
        label=label,
        name=name or output.stem,
        method=method,
        folds=folds,
        **search,
        **reading,
    )
    options.write_model(output, training)
