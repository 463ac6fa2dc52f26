"""``nirmill train-authenticity``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.models.recipes import PreprocessOption
from nirmill.cli.options import Data, Keywords, with_reading
from nirmill_training.tasks.authenticity.methods import TITLES


@with_reading
def train_authenticity(
    data: Data,
    output: options.Output,
    genuine: options.GenuineOption = None,
    method: Annotated[str, typer.Option(metavar="|".join(TITLES), help="How to model.")] = "auto",
    compare: options.CompareOption = None,
    name: Annotated[
        str | None, typer.Option(help="The verdict's name in results [default: the file's].")
    ] = None,
    false_reject: Annotated[
        float, typer.Option(min=0.001, max=0.5, help="The share of genuine samples to reject.")
    ] = 0.05,
    components: Annotated[
        str | None,
        typer.Option(metavar="N|all", help="Principal components, or all channels. Not for auto."),
    ] = None,
    kennard_stone: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Train on N genuine samples; test on all the rest."),
    ] = None,
    preprocess: PreprocessOption = None,
    used_range: options.RangeOption = None,
    group: options.GroupOption = None,
    test: options.TestOption = None,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
    *,
    reading: Keywords,
) -> None:
    """Learn what a genuine product looks like. Writes the model, and beside it a report."""
    training = partial(
        nirmill.train_authenticity,
        data,
        genuine=genuine,
        name=name or output.stem,
        false_reject=false_reject,
        method=method,
        compare=compare,
        components=components,
        kennard_stone=kennard_stone,
        preprocess=preprocess,
        range=used_range,
        group=group,
        test=test,
        product=product,
        seed=seed,
        **reading,
    )
    options.write_model(output, training)
