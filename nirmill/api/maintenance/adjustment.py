"""``nirmill.adjust``"""

from typing import Any

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet
from nirmill.api.lab import LabHints, lab_source
from nirmill.api.maintenance.scans import scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints
from nirmill_training.data.basis_check import require_same_basis
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import labelled
from nirmill_training.maintenance.adjustment import Correction, adjust_model
from nirmill_training.maintenance.evidence import independent, one_instrument, targets_of
from nirmill_training.model_file.revision import StoredModel


@public(Hints, LabHints, LabSource)
def adjust(
    model: ModelSource,
    data: Data,
    *,
    lab: "Sheet | None" = None,
    slope: bool = False,
    instrument: str | None = None,
    product: str | None = None,
    **options: Any,
) -> Model:
    """Return a copy of a model with its bias corrected, if new lab values support that.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    data, lab, **options
        New scans and their lab values, as for `train`.
    slope
        Correct the slope too.
    instrument, product
        Use only the scans of this instrument, or product.

    Returns
    -------
    Model
        Its ``table`` has each target's correction, in the target's unit.

    Examples
    --------
    >>> nirmill.adjust("protein.onnx", "scans.csv", lab="lab.xlsx").save("protein-2027.onnx")
    """
    model = as_model(model)
    if not model.targets:
        raise InputError(
            f"{model.runtime.name}: an {model.card['kind']} model has no bias; see nirmill transfer"
        )
    scans = one_instrument(model.runtime, scans_for(model, data, product, options), instrument)
    source = lab_source(lab, options, needs_all=False)
    dataset = labelled(scans, model.wavelengths_nm, targets_of(model.card), source)
    dataset = independent(dataset.with_lab_values(), model.runtime)
    require_same_basis(model.runtime, dataset, source)
    content, corrections = adjust_model(StoredModel(model.content, model.runtime), dataset, slope)
    return Model(content, summary=(Correction._fields, corrections))
