"""``nirmill train-authenticity``"""

from functools import partial
from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.models.search import with_search
from nirmill.cli.options import Data, Keywords, with_reading
from nirmill_training.tasks.authenticity.methods import TITLES


@with_reading
@with_search
def train_authenticity(
    data: Data,
    output: options.Output,
    genuine: options.GenuineOption = None,
    method: Annotated[str, typer.Option(metavar="|".join(TITLES), help="How to model.")] = "auto",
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
    *,
    search: Keywords,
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
        components=components,
        kennard_stone=kennard_stone,
        **search,
        **reading,
    )
    options.write_model(output, training)
