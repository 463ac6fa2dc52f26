"""``nirmill select``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, ModelFile, QuantityOption
from nirmill.cli.output import print_table
from nirmill_agent.model import Model
from nirmill_drivers.audience import note
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import independent, read_scans
from nirmill_training.maintenance.selection import Pick, pick_samples


def select(
    model_file: ModelFile,
    data: Data,
    count: Annotated[
        int, typer.Option("--count", "-n", min=0, help="Novel samples, to extend the calibration.")
    ] = 20,
    random: Annotated[int, typer.Option(min=0, help="Random samples, to monitor it.")] = 10,
    product: options.ProductOption = None,
    seed: options.SeedOption = 0,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """List the samples most worth sending to the lab, the most valuable first."""
    model = Model.load(model_file)
    scans = read_scans(model.card, data, quantity, axis, product)
    candidates = independent(Dataset.build(scans, model.wavelengths_nm, group="sample"), model)
    if count + random > candidates.n_samples:
        random = candidates.n_samples * random // (count + random)
        note(f"There are only {candidates.n_samples} samples to choose from.")
    print_table(Pick._fields, pick_samples(model, candidates, count, random, seed))
