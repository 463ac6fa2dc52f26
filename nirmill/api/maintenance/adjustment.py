"""``nirmill.adjust``"""

from typing import Any

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet
from nirmill.api.lab import LabHints, lab_source
from nirmill.api.maintenance.scans import scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints
from nirmill_training.data.basis_check import require_same_basis
from nirmill_training.data.lab.source import LabSource, per_target
from nirmill_training.data.targets import labelled, targets_of
from nirmill_training.maintenance.adjustment.by_line import adjust_by_line
from nirmill_training.maintenance.adjustment.by_order import adjust_by_order
from nirmill_training.maintenance.adjustment.harvests import adjust_to_harvests
from nirmill_training.maintenance.correction import Correction
from nirmill_training.maintenance.evidence import independent, one_instrument
from nirmill_training.model_file.revision import StoredModel


@public(Hints, LabHints, LabSource)
def adjust(
    model: ModelSource,
    data: "Data | None" = None,
    *,
    lab: "Sheet | None" = None,
    slope: bool = False,
    bias: dict[str, float] | list[str] | str | None = None,
    why: str | None = None,
    instrument: str | None = None,
    product: str | None = None,
    **options: Any,
) -> Model:
    """Return a copy of a model that has learnt from new lab values, or has an ordered bias.

    Ten samples of a harvest correct its readings, narrow its intervals and teach the guards. The
    model keeps them, so more can follow later, with the same result as all at once.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    data, lab, **options
        New scans and their lab values, as for `train`.
    slope
        Correct the slope as freely as the bias. Otherwise that needs clear evidence.
    bias, why
        In place of ``data``: what to add to every reading, such as ``{"protein": 0.2}``, and the
        reason, for the model's record.
    instrument, product
        Use only the scans of this instrument, or product.

    Returns
    -------
    Model
        Its ``table`` has each target's correction, in the target's unit.

    Examples
    --------
    >>> nirmill.adjust("protein.onnx", "scans.csv", lab="lab.xlsx").save("protein-2027.onnx")
    >>> nirmill.adjust("protein.onnx", bias={"protein": 0.2}, why="ring test of March")
    """
    model = as_model(model)
    if not model.runtime.kind.uses_lab_values:
        raise InputError(
            f"{model.runtime.name}: an {model.card['kind']} model has no bias; "
            "transfer moves it to another instrument"
        )
    if (data is None) == (not bias) or (data is None and (lab is not None or slope)):
        raise InputError(
            f"give either scans with lab values, or {option('bias')} and {option('why')} alone"
        )
    stored = StoredModel(model.content, model.runtime)
    if data is None:
        content, corrections = adjust_by_order(stored, _biases(bias, model.targets), why or "")
        return Model(content, summary=(Correction._fields, corrections))
    if why is not None:
        raise InputError(f"{option('why')} gives the reason for {option('bias')}; leave it out")
    scans = one_instrument(model.runtime, scans_for(model, data, product, options), instrument)
    source = lab_source(lab, options, needs_all=False)
    dataset = labelled(scans, model.wavelengths_nm, targets_of(model.card), source)
    dataset = independent(dataset.with_lab_values(), model.runtime, replacing=True)
    require_same_basis(model.runtime, dataset, source)
    learn = adjust_to_harvests if "harvest_slots" in model.card else adjust_by_line
    content, corrections = learn(stored, dataset, slope)
    return Model(content, summary=(Correction._fields, corrections))


def _biases(given: Any, targets: list[str]) -> dict[str, float]:
    biases = {}
    for name, text in per_target("bias", given, targets).items():
        example = option("bias", [f"{name or targets[0]}=0.2"])
        if not name and len(targets) > 1:
            raise InputError(f"say which target the bias is for, as in {example}")
        try:
            biases[name or targets[0]] = float(text)
        except ValueError:
            raise InputError(f"'{text}' is not a number; write a bias as in {example}") from None
    return biases
