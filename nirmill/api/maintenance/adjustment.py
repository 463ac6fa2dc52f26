"""``nirmill.adjust``"""

from dataclasses import replace
from typing import Any

from nirmill.api.calls import public
from nirmill.api.inputs import Data, Sheet
from nirmill.api.lab import with_lab
from nirmill.api.maintenance.scans import require_named, scans_for
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_agent.model.operations import ADJUST, Adjustment
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.keywords import given_for
from nirmill_training.data.basis_check import unsettled_biases
from nirmill_training.data.lab.source import LabSource, numbers_per_target
from nirmill_training.maintenance.adjustment.by_order import adjust_by_order
from nirmill_training.maintenance.adjustment.update import update
from nirmill_training.maintenance.correction import Correction
from nirmill_training.maintenance.evidence import Evidence, new_samples, predate_corrections
from nirmill_training.model_file.revision import StoredModel


@public(*ADJUST)
def adjust(
    model: ModelSource,
    data: "Data | None" = None,
    *,
    lab: "Sheet | LabSource | None" = None,
    **options: Any,
) -> Model:
    """Return a copy of a model that has learnt from new lab values, or has an ordered bias.

    Ten samples of a harvest correct its readings, narrow its intervals and teach the guards. The
    model keeps them, so more can follow later, with the same result as all at once.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    data, lab
        New scans and their lab values, as for `train`.

    Returns
    -------
    Model
        Its ``table`` has each target's correction, in the target's unit.

    Examples
    --------
    >>> nirmill.adjust("protein.onnx", "scans.csv", lab="lab.xlsx").save("protein-2027.onnx")
    >>> nirmill.adjust("protein.onnx", bias={"protein": 0.2}, why="ring test of March")
    """
    model, asked = as_model(model), Adjustment(**given_for(Adjustment, options))
    if not model.runtime.kind.uses_lab_values:
        raise InputError(
            "kind_has_no_bias",
            "{name}: an {kind} model has no bias; transfer moves it to another instrument",
            name=model.runtime.name,
            kind=model.card["kind"],
        )
    needs_scans = lab is not None or asked.slope or "instrument" in options
    if (data is None) == (not asked.bias) or (data is None and needs_scans):
        raise InputError(
            "scans_or_bias",
            "give either scans with lab values, or {bias_option} and {why_option} alone",
            bias_option=option("bias"),
            why_option=option("why"),
        )
    stored = StoredModel(model.content, model.runtime)
    if data is None:
        biases = numbers_per_target("bias", asked.bias, model.targets)
        content, corrections = adjust_by_order(stored, biases, asked.why or "")
        return Model(content, summary=(Correction._fields, corrections))
    if asked.why is not None:
        raise InputError(
            "why_without_bias",
            "{why_option} gives the reason for {bias_option}; leave it out",
            why_option=option("why"),
            bias_option=option("bias"),
        )
    if "harvest_slots" not in model.card:
        raise InputError(
            "model_cannot_learn",
            "{name} is from release 0.1.0, and cannot learn lab values; train it again with "
            "them. Until then it takes {bias_option}, which validate can tell you",
            name=model.runtime.name,
            bias_option=option("bias"),
        )
    scans, source = with_lab(scans_for(model, data, options), lab, options)
    require_named(model, scans)
    source = replace(source, needs_all=False)
    dataset = new_samples(scans, source, model.runtime, replacing=True)
    if len(current := dataset.take(~predate_corrections(model.card, dataset))):
        evidence, *_ = Evidence.gather(model.runtime, current)
        evidence.require_sense(unsettled_biases(model.runtime, current, source))
    content, corrections = update(stored, dataset, asked.slope)
    return Model(content, summary=(Correction._fields, corrections))
