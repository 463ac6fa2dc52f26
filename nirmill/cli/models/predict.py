"""``nirmill predict``"""

import nirmill
from nirmill.cli.options import Data, Keywords, ModelFile, with_options
from nirmill.cli.output import print_table
from nirmill_agent.model.operations import PREDICT


@with_options(*PREDICT)
def predict(model_file: ModelFile, data: Data, *, options: Keywords) -> None:
    """Print one row per scan: each value with its 95% interval, or a verdict; and the decision."""
    results = nirmill.load(model_file).predictions(data, **options)
    print_table(results.header, results.rows)
