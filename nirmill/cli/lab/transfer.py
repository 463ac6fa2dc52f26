"""``nirmill transfer``"""

from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.models import options
from nirmill.cli.options import AxisOption, ModelFile, QuantityOption
from nirmill.cli.output import print_table
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.lab_values import LabSource
from nirmill_training.data.targets import labelled
from nirmill_training.maintenance.evidence import one_instrument, read_scans, targets_of
from nirmill_training.maintenance.transfer import Transfer, pair_up, sound_scans, transfer_axis
from nirmill_training.model_file.revision import StoredModel


def transfer(
    model_file: ModelFile,
    to: Annotated[list[Path], typer.Option(metavar="DATA", help="Scans on the new instrument.")],
    output: options.Output,
    from_data: Annotated[
        list[Path] | None,
        typer.Option(
            "--from", metavar="DATA", help="The same samples on the old one; else lab values serve."
        ),
    ] = None,
    lab: options.LabOption = None,
    instrument: options.InstrumentOption = None,
    product: options.ProductOption = None,
    rvu: options.RvuOption = False,
    lab_moisture: options.LabMoistureOption = None,
    quantity: QuantityOption = None,
    axis: AxisOption = None,
) -> None:
    """Write a copy of a model for a new instrument; --quantity and --axis describe that one."""
    options.require_model_path(output, model_file)
    stored = StoredModel(model_file)
    model = stored.model
    if from_data and lab:
        raise InputError("give either --from or --lab: lab values stand in for the old instrument")
    scans = product_scans(read_spectra(to, Hints(quantity, axis)), product)
    scans = one_instrument(model, scans, instrument)
    new_axis = transfer_axis(stored, scans)
    if from_data:
        old_scans = read_scans(model.card, from_data, None, None, product)
        old = sound_scans(Dataset.build(old_scans, model.wavelengths_nm))
        if foreign := next(filter(None, map(model.foreign_instrument, old.instruments)), None):
            raise InputError(
                f"--from must be the model's own instrument, but {foreign.split(';')[0]}"
            )
        moved = Transfer(
            stored, *pair_up(sound_scans(Dataset.build(scans, new_axis, group="sample")), old)
        )
    elif model.targets:
        source = LabSource(lab, rvu, lab_moisture)
        dataset = labelled(scans, new_axis, targets_of(model.card), source)
        moved = Transfer(stored, sound_scans(dataset.with_lab_values()), None)
    else:
        raise InputError(
            "an authenticity model needs --from: the same samples on the old instrument"
        )
    options.write_model(output, moved.model_file())
    print_table(
        ["method", "chosen", *(f"{name}_error" for name in model.targets or ["score"])],
        [
            [each.kind.name, "yes" if each is moved.chosen else "no", *each.rmse.tolist()]
            for each in moved.tried
        ],
    )
