"""``nirmill select``"""

from typing import Annotated

import typer

import nirmill
from nirmill.cli.models import options
from nirmill.cli.options import Data, Keywords, ModelFile, with_reading
from nirmill.cli.output import print_table


@with_reading
def select(
    model_file: ModelFile,
    data: Data,
    count: Annotated[
        int, typer.Option("--count", "-n", min=0, help="Novel samples, to extend the calibration.")
    ] = 20,
    random: Annotated[int, typer.Option(min=0, help="Random samples, to monitor it.")] = 10,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
    *,
    reading: Keywords,
) -> None:
    """List the samples most worth sending to the lab, the most valuable first."""
    selection = nirmill.select(
        model_file, data, count=count, random=random, product=product, seed=seed, **reading
    )
    print_table(selection.header, selection.rows)
