"""``adjust``, ``transfer`` and ``ring_test``, which give a corrected copy of a model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nirmill.api.calls import Outcome, public
from nirmill.api.inputs import Data, Sheet, read_parts
from nirmill.api.lab import require_named, scans_for, with_lab
from nirmill.api.models import Model, ModelSource, as_model
from nirmill_agent.model.operations import ADJUST, RING_TEST, TRANSFER, Adjustment
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.formats import join
from nirmill_drivers.keywords import given_for
from nirmill_drivers.spectra import Spectra, require_cover
from nirmill_training.data.basis_check import unsettled_biases
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.lab.source import LabSource, numbers_per_target
from nirmill_training.data.targets import labelled, targets_of
from nirmill_training.maintenance.adjustment.instrument_fit import Transferred
from nirmill_training.maintenance.adjustment.provenance import Correction
from nirmill_training.maintenance.adjustment.transfer import (
    by_lab_values,
    by_pairs,
    by_shared_scans,
    transferred_file,
)
from nirmill_training.maintenance.adjustment.update import (
    adjust_by_lab_values,
    adjust_by_order,
)
from nirmill_training.maintenance.evidence import Evidence, new_samples, predate_corrections
from nirmill_training.maintenance.ring_test import Ring, Standing, run_tests, with_trends
from nirmill_training.maintenance.shared_scans import sound_scans
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.wording import listing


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
    if data is None:
        biases = numbers_per_target("bias", asked.bias, model.targets)
        content, corrections = adjust_by_order(_stored(model), biases, asked.why or "")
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
    content, corrections = adjust_by_lab_values(_stored(model), dataset, asked.slope)
    return Model(content, summary=(Correction._fields, corrections))


@public(*TRANSFER)
def transfer(
    model: ModelSource,
    to: Data,
    *,
    from_: "Data | None" = None,
    lab: "Sheet | None" = None,
    **options: Any,
) -> Model:
    """Return a copy of a model that serves a new or repaired instrument too.

    The readings of its other instruments stay as they are.

    Parameters
    ----------
    model
        A `Model` or its file. It stays as it is.
    to
        Scans of five varied samples or more on the new instrument, as for `read`.
    from_
        The same samples on an instrument that the model knows, under the same ids. If its files
        need options, `read` them first.
    lab
        The lab values of ten samples or more, as for `train`, in place of ``from_``.

    Returns
    -------
    Model
        Its ``table`` has the instrument's bias, and its error from now on, in the targets' units.

    Examples
    --------
    >>> both = nirmill.transfer("protein.onnx", to="new-unit.csv", from_="old-unit.csv")
    >>> both.save("protein-2.onnx")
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
    axis, parts = model.wavelengths_nm, read_parts(to, options)
    _require_range(max(parts, key=len), axis)
    scans = product_scans(
        join(parts, axis), options.get("product"), model.runtime.kind.spans_products
    )
    scans, source = with_lab(scans, lab, options)
    fleet = Fleet(_stored(model))
    if from_ is None:
        data = labelled(scans, axis, targets_of(model.card), source)
        new = _newcomers(model, data, ()).with_lab_values()
        fleet.adopt(fleet.names or [""])
        rows = list(by_lab_values(fleet, new))
        # Only noted, since an uncorrected instrument may read wrong by such a factor itself.
        for doubt in unsettled_biases(model.runtime, new, source).values():
            note(f"Check before you use this model: {doubt}.")
    else:
        old = scans_for(model, from_, {it: options.get(it) for it in ("id_column", "product")})
        require_named(model, old)
        known = _known(model, Dataset.build(old, axis, group="sample"))
        new = _newcomers(model, Dataset.build(scans, axis, group="sample"), known.serials)
        fleet.adopt(fleet.names or dict.fromkeys(known.serials))
        new = sound_scans(fleet, new)
        rows = list(by_pairs(fleet, new, sound_scans(fleet, known)))
    if "" in new.serials:
        note(
            "The new instrument has no name, so the model takes every scan without one for its. "
            f"To serve several, name it with {option('instrument')}."
        )
    return Model(transferred_file(fleet, new, "transfer"), summary=(Transferred._fields, rows))


def _require_range(scans: Spectra, need: Floats) -> None:
    try:
        require_cover(have := scans.wavelengths_nm, need)
    except RangeError:
        low, high = np.ceil(max(have[0], need[0])), np.floor(min(have[-1], need[-1]))
        remedy = (
            option("range", f"{low:.0f}-{high:.0f}") if low < high else "a range that both share"
        )
        raise RangeError(
            "new_range_too_narrow",
            "{origin}: the new instrument covers {have_from_nm:.6g}-{have_to_nm:.6g} nm, and the "
            "model needs {need_from_nm:.6g}-{need_to_nm:.6g} nm; "
            "retrain with {remedy}, then transfer",
            origin=scans.origin,
            have_from_nm=have[0],
            have_to_nm=have[-1],
            need_from_nm=need[0],
            need_to_nm=need[-1],
            remedy=remedy,
        ) from None


def _known(model: Model, old: Dataset) -> Dataset:
    """Keep the scans of the instruments that the model knows."""
    is_known = np.array([not model.runtime.foreign_instrument(it) for it in old.serials])
    if not is_known.any():
        raise InputError(
            "from_other_instrument",
            "{from_option} must be scans from the model's own instrument, {instrument}, not from "
            "{foreign}",
            from_option=option("from_"),
            instrument=listing(model.card["instrument"]),
            foreign=listing(old.serials),
        )
    return old.take(is_known)


def _newcomers(model: Model, new: Dataset, references: Sequence[str]) -> Dataset:
    """Keep the scans of unknown instruments. If there are none, the known ones were repaired."""
    is_other = ~np.isin(new.serials, [*model.card["instrument"], *references])
    return new.take(is_other) if is_other.any() else new


class RingTest(Outcome):
    """How instruments agree.

    Attributes
    ----------
    advice : ``keep``, ``correct`` or ``add``, for each instrument of the latest test
    to_correct : those to correct or add, if any known instrument can serve as their reference
    mixed_up : the ids that it left out, each with the instruments on which it did not fit
    """

    def __init__(self, stored: StoredModel, rings: Sequence[Ring]) -> None:
        super().__init__(Standing._fields, with_trends(rings))
        ring = rings[-1]
        self._stored, self._data = stored, ring.data
        self.advice, self.mixed_up = ring.advice, ring.mixed_up
        self.to_correct = [
            it for it in self.advice if ring.references and it not in ring.references
        ]

    @public()
    def corrected(self) -> Model:
        """Return a copy of the model on which those instruments read as the others do.

        Examples
        --------
        >>> nirmill.ring_test("protein.onnx", "ring.csv").corrected().save("protein-2.onnx")
        """
        if not self.to_correct:
            raise InputError("ring_agrees", "the ring test found nothing to correct")
        data, fleet = self._data, Fleet(self._stored)
        fleet.adopt(fleet.names or self.advice)
        is_corrected = np.isin(data.serials, self.to_correct)
        rows = list(by_shared_scans(fleet, data, ~is_corrected))
        content = transferred_file(fleet, data.take(is_corrected), "ring test")
        return Model(content, summary=(Transferred._fields, rows))


@public(*RING_TEST)
def ring_test(model: ModelSource, data: Data, **options: Any) -> RingTest:
    """Compare instruments on the same few samples, without lab values.

    Parameters
    ----------
    model
        A `Model` or its file.
    data
        Five samples or more on each instrument, under the same ids, as for `read`. Earlier tests
        may be among them, with their dates or a column ``test``.

    Returns
    -------
    RingTest
        ``advice``, and a ``table`` of each instrument's bias against the rest.

    Examples
    --------
    >>> nirmill.ring_test("protein.onnx", "ring.csv").advice
    {'B1': 'keep', 'B2': 'keep', 'B3': 'correct'}
    """
    model = as_model(model)
    scans, suspects = scans_for(model, data, options), options.get("correct", ())
    if "" in scans.columns.get("instrument", [""]):
        raise InputError(
            "ring_needs_names",
            "{origin}: every scan must name its instrument; add a column 'instrument'",
            origin=scans.origin,
        )
    if absent := [it for it in suspects if it not in scans.columns["instrument"]]:
        raise InputError(
            "suspect_absent",
            "{option}: no scan is from that instrument",
            option=option("correct", absent[:1]),
        )
    stored, dataset = _stored(model), Dataset.build(scans, model.wavelengths_nm, group="sample")
    rings = run_tests(Fleet(stored), dataset, suspects)
    found = RingTest(stored, rings)
    _explain(found, rings[-1].references, suspects)
    return found


def _explain(found: RingTest, references: Sequence[str], suspects: Sequence[str]) -> None:
    new = [it for it, advice in found.advice.items() if advice == "add"]
    off = [it for it, advice in found.advice.items() if advice == "correct"]
    if not references:
        note("Nothing can be corrected without a sound instrument that the model knows.")
    elif not found.to_correct:
        note("The instruments agree.")
    if references and new:
        note(f"New to the model, and to be added: {listing(new)}.")
    if references and off:
        note(f"To be brought to {listing(sorted(references))}: {listing(off)}.")
    if len(references) == 1 and set(off) - set(suspects):
        note(
            f"No other instrument confirms {references[0]}. If that is the one that has moved, "
            f"give {option('correct', list(references))}."
        )


def _stored(model: Model) -> StoredModel:
    return StoredModel(model.content, model.runtime)
