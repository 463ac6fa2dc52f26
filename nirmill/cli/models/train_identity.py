"""``nirmill train-identity``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.models.recipes import PreprocessOption
from nirmill.cli.options import Data, Keywords, with_reading
from nirmill_training.tasks.identity.methods import METHODS


@with_reading
def train_identity(
    data: Data,
    output: options.Output,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="It names each scan's class.")],
    method: Annotated[str, typer.Option(metavar="|".join(METHODS), help="How to model.")] = "auto",
    compare: options.CompareOption = None,
    name: Annotated[
        str | None, typer.Option(help="The answer's name in results [default: the file's].")
    ] = None,
    preprocess: PreprocessOption = None,
    used_range: options.RangeOption = None,
    group: options.GroupOption = None,
    test: options.TestOption = None,
    product: options.ProductOption = None,
    folds: Annotated[int | None, typer.Option(min=3, help="Outer validation folds.")] = None,
    seed: options.SeedOption = 0,
    *,
    reading: Keywords,
) -> None:
    """Learn to tell classes apart. Writes the model, and beside it a report."""
    training = partial(
        nirmill.train_identity,
        data,
        label=label,
        name=name or output.stem,
        method=method,
        compare=compare,
        preprocess=preprocess,
        range=used_range,
        group=group,
        test=test,
        product=product,
        folds=folds,
        seed=seed,
        **reading,
    )
    options.write_model(output, training)
