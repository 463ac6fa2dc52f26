"""``nirmill predict``"""

from typing import Annotated

import typer

import nirmill
from nirmill.cli.options import Data, Keywords, LimitOption, ModelFile, with_reading
from nirmill.cli.output import print_table


@with_reading
def predict(
    model_file: ModelFile,
    data: Data,
    limit: LimitOption = None,
    by_sample: Annotated[
        bool, typer.Option("--by-sample", help="Print one row per sample id: the lot of its scans.")
    ] = False,
    *,
    reading: Keywords,
) -> None:
    """Print one row per scan: each value with its 95% interval, or a verdict; and the decision."""
    results = nirmill.load(model_file).predictions(
        data, limits=limit, by_sample=by_sample, **reading
    )
    print_table(results.header, results.rows)
