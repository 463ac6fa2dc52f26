"""``nirmill adjust``"""

from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, Data, ModelFile, QuantityOption
from nirmill.cli.output import print_table
from nirmill_drivers.errors import InputError
from nirmill_training.data.lab_values import LabSource
from nirmill_training.data.targets import labelled
from nirmill_training.maintenance.adjustment import Correction, adjust_model
from nirmill_training.maintenance.evidence import (
    independent,
    one_instrument,
    read_scans,
    targets_of,
)
from nirmill_training.model_file.revision import StoredModel


def adjust(
    model_file: ModelFile,
    data: Data,
    output: options.Output,
    lab: options.LabOption = None,
    slope: Annotated[bool, typer.Option("--slope", help="Correct the slope too.")] = False,
    instrument: options.InstrumentOption = None,
    product: options.ProductOption = None,
    rvu: options.RvuOption = False,
    lab_moisture: options.LabMoistureOption = None,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Write a copy of a model with its bias corrected, if new lab values support that."""
    options.require_model_path(output, model_file)
    stored = StoredModel(model_file)
    model = stored.model
    if not model.targets:
        raise InputError(f"{model_file}: an authenticity model has no bias; see nirmill transfer")
    scans = one_instrument(model, read_scans(model.card, data, quantity, axis, product), instrument)
    source = LabSource(lab, rvu, lab_moisture, needs_all=False)
    dataset = labelled(scans, model.wavelengths_nm, targets_of(model.card), source)
    dataset = independent(dataset.with_lab_values(), model)
    content, corrections = adjust_model(stored, dataset, slope)
    options.write_model(output, content)
    print_table(Correction._fields, corrections)
