"""``nirmill train-authenticity``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, QuantityOption
from nirmill_drivers.formats import Hints
from nirmill_training.tasks.authenticity.methods import TITLES
from nirmill_training.tasks.authenticity.task import AuthenticityTask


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
    preprocess: options.PreprocessOption = None,
    wavelengths: options.RangeOption = None,
    group: options.GroupOption = None,
    test: options.TestOption = None,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Learn what a genuine product looks like. Writes the model, and beside it a report."""
    options.require_model_path(output)
    task = AuthenticityTask(
        name=name or output.stem,
        genuine=genuine,
        false_reject=false_reject,
        components=components,
        kennard_stone=kennard_stone,
        method=method,
        compare=compare or (),
        preprocess=preprocess or (),
        range=wavelengths,
        group=group,
        product=product,
        seed=seed,
    )
    options.run_task(task, data, test, Hints(quantity, axis), output)
