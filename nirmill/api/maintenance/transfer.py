"""``nirmill.transfer``"""

from typing import Any

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet, read_parts
from nirmill.api.lab import with_lab
from nirmill.api.maintenance.scans import scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_agent.model.operations import TRANSFER
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.targets import labelled, targets_of
from nirmill_training.maintenance.evidence import one_instrument
from nirmill_training.maintenance.transfer import Transfer, pair_up, sound_scans, transfer_axis
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.wording import listing


@public(*TRANSFER)
def transfer(
    model: ModelSource,
    to: Data,
    *,
    from_: "Data | None" = None,
    lab: "Sheet | None" = None,
    **options: Any,
) -> Model:
    """Return a copy of a model for a new instrument.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    to
        Scans of 20 to 30 varied samples on the new instrument, as for `read`.
    from_
        The same samples on the old instrument, under the same ids. If its files need options,
        `read` them first.
    lab
        Their lab values, as for `train`, where the old instrument is gone.

    Returns
    -------
    Model
        Its ``table`` has each method's cross-validated error, in the targets' units.

    Examples
    --------
    >>> moved = nirmill.transfer("protein.onnx", to="new-unit.csv", from_="old-unit.csv")
    >>> moved.save("protein-new.onnx")
    """
    model = as_model(model)
    if from_ is not None and lab is not None:
        raise InputError(
            "from_or_lab",
            "give either {from_option} or {lab_option}: lab values stand in for the old instrument",
            from_option=option("from_"),
            lab_option=option("lab"),
        )
    if from_ is None and not model.runtime.kind.uses_lab_values:
        raise InputError(
            "transfer_needs_from",
            "an {kind} model needs {from_option}: the same samples on the old instrument",
            kind=model.card["kind"],
            from_option=option("from_"),
        )
    stored, kind = StoredModel(model.content, model.runtime), model.runtime.kind
    scans = product_scans(
        join(read_parts(to, options)), options.get("product"), kind.spans_products
    )
    scans, source = with_lab(scans, lab, options)
    scans = one_instrument(model.runtime, scans, options.get("instrument"))
    axis = transfer_axis(stored, scans)
    if from_ is None:
        dataset = labelled(scans, axis, targets_of(model.card), source)
        moved = Transfer(stored, sound_scans(dataset.with_lab_values()), None)
    else:
        old = scans_for(
            model, from_, {name: options.get(name) for name in ("id_column", "product")}
        )
        moved = Transfer(stored, *_pairs(model, scans, axis, old))
    header = ["method", "chosen", *(f"{name}_error" for name in kind.stage_columns)]
    rows = [
        [each.kind.name, "yes" if each is moved.chosen else "no", *each.rmse.tolist()]
        for each in moved.tried
    ]
    return Model(moved.model_file(), summary=(header, rows))


def _pairs(model: Model, new: Spectra, new_axis: Floats, old: Spectra) -> tuple[Dataset, Floats]:
    sound = sound_scans(Dataset.build(old, model.wavelengths_nm))
    if foreign := list(filter(model.runtime.foreign_instrument, sound.instruments)):
        raise InputError(
            "from_other_instrument",
            "{from_option} must be scans from the model's own instrument, {instrument}, not from "
            "{foreign}",
            from_option=option("from_"),
            instrument=listing(model.card["instrument"]),
            foreign=listing(foreign),
        )
    return pair_up(sound_scans(Dataset.build(new, new_axis, group="sample")), sound)
