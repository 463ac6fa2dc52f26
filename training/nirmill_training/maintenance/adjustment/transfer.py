"""Makes instruments known, or known anew: from samples shared with others, or from lab values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from statistics import mode

import numpy as np

from nirmill_agent.codes import fold
from nirmill_agent.model.card import InstrumentCard, slot_of
from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import Audience, addressing, note
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import join
from nirmill_drivers.text import counted
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import far_off
from nirmill_training.data.targets import reported, targets_of
from nirmill_training.maintenance.adjustment.conditioning import bias_variance
from nirmill_training.maintenance.adjustment.harvests import GroupLearner, adjusted, by_slot
from nirmill_training.maintenance.adjustment.instrument_biases import InstrumentBiases
from nirmill_training.maintenance.adjustment.instrument_fit import InstrumentFit, Transferred
from nirmill_training.maintenance.adjustment.lab_scans import (
    LabScans,
    Unadjusted,
    lab_scans_with,
    stored_rows,
)
from nirmill_training.maintenance.adjustment.provenance import revised_card
from nirmill_training.maintenance.shared_scans import (
    common_harvest,
    find_mixed_up,
    has_id,
    keyed_by_id,
    levelled,
    sample_means,
    sound_scans,
)
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.harvest_stage import NEW_SLOT, HarvestStage
from nirmill_training.validation.folds import n_groups
from nirmill_training.wording import listing

SAMPLES_TO_SHARE = 5
# This share of the samples must remain once those that do not fit are left out.
_LEAST_KEPT = 0.8
# Were more left out as mixed up, those that fit by chance would look like a good transfer.
_MOST_MIXED_UP = 0.2


def by_pairs(fleet: Fleet, new: Dataset, old: Dataset) -> Iterator[Transferred]:
    """Make each instrument of the ``new`` scans read as those of the ``old`` do.

    The two may have the same name, as before and after a repair.
    """
    is_shared = has_id(new, old.samples)
    if lone := list(compress(new.samples, ~is_shared)):
        samples = counted(len(set(lone)), "sample was", "samples were")
        note(f"{samples} scanned on the new instrument only: {listing(lone)}")
    old, axis = old.take(has_id(old, new.samples)), new.wavelengths_nm
    for name in dict.fromkeys(new.serials):
        own = new.take(np.equal(new.serials, name) & is_shared)
        _require_shared(own, name, len(set(map(fold, own.samples))), SAMPLES_TO_SHARE)
        both = keyed_by_id(Dataset.build(join([own.scans, old.scans], axis), axis, group="sample"))
        is_old = np.arange(len(both)) >= len(own)
        sides = [*[""] * len(own), *(f"old {it}" for it in old.serials)]
        odd = list(find_mixed_up(fleet, both, sides))
        if len(odd) > max(2, _MOST_MIXED_UP * both.n_samples):
            raise InputError(
                "shared_samples_misfit",
                "{names} do not fit the others; check that the ids pair the same samples",
                names=listing(odd),
            )
        if odd:
            note(f"Left out, as they do not fit the others (wrong id?): {listing(odd)}")
        is_kept = ~has_id(both, odd)
        yield from by_shared_scans(fleet, both.take(is_kept), is_old[is_kept])


def by_shared_scans(fleet: Fleet, data: Dataset, is_reference: Mask) -> Iterator[Transferred]:
    """Make each instrument of the other scans read as those of the references do."""
    harvests, serials = common_harvest(fleet, data), np.array(data.serials)
    reading = fleet.read_each(data, harvests)
    wanted, spectra, distances = (
        sample_means(data, it, is_reference)[data.repeats]
        for it in (reading.answers, reading.standardised, reading.distances)
    )
    # An instrument is no surer than those that it is brought to, and takes on their unknown bias.
    references = [fleet.card(it) for it in serials[is_reference]]
    anchor = mode(it["anchor"] for it in references)
    anchored = next(it for it in references if it["anchor"] == anchor)
    least_widths = np.min([fleet.row(it).lab_widths for it in serials[is_reference]], axis=0)
    for name in dict.fromkeys(serials[~is_reference].tolist()):
        rows = ~is_reference & (serials == name) & np.isfinite(wanted[:, 0])
        own = data.take(rows)
        _require_shared(own, name, own.n_samples, int(_LEAST_KEPT * SAMPLES_TO_SHARE))
        fit = InstrumentFit(
            fleet, name, own, wanted[rows], harvests[: len(own)], spectra[rows], distances[rows]
        )
        yield from fit.apply(
            fleet.card(name) | {"anchor": anchor, "anchor_errors": anchored["anchor_errors"]}
        )
        fleet.rows[name] = replace(fleet.rows[name], lab_widths=least_widths)


def _require_shared(data: Dataset, name: str, n: int, least: int) -> None:
    if n < least:
        raise InputError(
            "too_few_shared",
            "{origin}: {name} has {n} usable samples under the same ids as a known instrument; "
            "it needs {samples_to_share}",
            origin=data.scans.origin,
            name=name or "the new instrument",
            n=n,
            samples_to_share=SAMPLES_TO_SHARE,
        )


def by_lab_values(fleet: Fleet, data: Dataset) -> Iterator[Transferred]:
    """Make each instrument of the scans read as the lab does.

    All of the error counts as the instrument's, though part may be the harvest's. That part is
    unknown until lab values of one period come from other instruments too.
    """
    card, serials = fleet.stored.card, np.array(data.serials)
    for name in dict.fromkeys(data.serials):
        own = data.take(serials == name)
        _require_values(own, own.lab, SAMPLES_TO_CHECK)
        own = sound_scans(fleet, own)
        harvests = own.covered_by(fleet.stored.model)
        lab = _without_typos(fleet, own, harvests)
        _require_values(own, lab, int(_LEAST_KEPT * SAMPLES_TO_CHECK))
        # Instruments that are added in one harvest all take on the same unknown bias.
        check = fleet.stored.model.kind.checks.get(mode(harvests))
        anchor = f"harvest {mode(it.name for it in own.whens)}"
        entry = _in_doubt(fleet, name, anchor, is_new=not (check and check["is_from_training"]))
        doubts = _doubts_of_correction(fleet, mode(harvests))
        entry["anchor_errors"] = np.maximum(entry["anchor_errors"], doubts).tolist()
        wanted = reported(targets_of(card), lab)
        yield from InstrumentFit(fleet, name, own, wanted, harvests).apply(entry)


def tie_to(fleet: Fleet, names: Sequence[str]) -> None:
    """Tie a model that names no instrument to these. Nothing says that several of them agree."""
    fleet.adopt(names)
    if len(names) > 1:
        fleet.cards |= {it: _in_doubt(fleet, it, f"instrument {it}", is_new=True) for it in names}


def _in_doubt(fleet: Fleet, name: str, anchor: str, is_new: bool) -> InstrumentCard:
    """Return its card, with a level that is in doubt by as much as a harvest's."""
    targets = fleet.stored.card["targets"].values()
    errors = [it["rmsecv"] * bias_variance(it, is_new) ** 0.5 for it in targets]
    return {**fleet.card(name), "anchor": anchor, "anchor_errors": errors}


def _doubts_of_correction(fleet: Fleet, harvest: str) -> Floats:
    """Return the standard deviations by which adjustments may have made a harvest read wrong.

    Its correction may be another harvest's, or rest on an instrument that has moved. An instrument
    that is learnt from this harvest's lab values takes on the opposite error.
    """
    stored = fleet.stored
    if "lab_checks" not in stored.card:
        return np.zeros(len(stored.model.targets))
    slots = stored.card["harvest_slots"]
    stage = HarvestStage.from_file(stored.constants, slots)
    [centre] = stored.model.run(fleet.calibration[0][None], ["features"])
    [added] = np.maximum(
        stage.slot(harvest).widths(centre) - stage.slots[NEW_SLOT].widths(centre), 0
    )
    known = [row for name, row in fleet.rows.items() if name not in fleet.corrected]
    widths = [it.lab_widths[slot_of(slots, harvest)] for it in known or [fleet.blank]]
    return np.asarray(np.sqrt(added + np.min(widths, axis=0)) / COVERAGE_FACTOR)


def _require_values(data: Dataset, lab: Floats, least: int) -> None:
    if min(n_groups(data.repeats[np.isfinite(values)]) for values in lab.T) < least:
        raise InputError(
            "instrument_needs_values",
            "a new instrument needs {samples_to_check} lab values for each of the model's "
            "targets ({targets}); or transfer the model, with samples scanned on both",
            samples_to_check=SAMPLES_TO_CHECK,
            targets=listing(data.targets),
        )


def _without_typos(fleet: Fleet, data: Dataset, harvests: list[str]) -> Floats:
    readings, lab = levelled(fleet, data.absorbance, harvests).answers, data.lab.copy()
    for name, nir, values in zip(data.targets, readings.T, lab.T, strict=False):
        errors = nir - values
        is_off = far_off(
            errors - np.nanmedian(errors), fleet.stored.card["targets"][name]["rmsecv"]
        )
        if is_off.any():
            ids = listing(data.take(is_off).samples)
            note(f"Left out '{name}' of {ids}, as it does not fit the others (wrong id or value?).")
        values[is_off] = np.nan
    return lab


def transferred_file(fleet: Fleet, data: Dataset, kind: str) -> bytes:
    """Return the file with the instruments that ``data`` has just corrected.

    No other instrument's values change. Their intervals widen where a corrected one had taught
    them a harvest, since it may have been wrong by then.
    """
    stored, names = fleet.stored, fleet.corrected
    against = "lab values" if data.targets else "the old instrument"
    card = revised_card(stored, data, {"kind": kind, "against": against, "instruments": names})
    if not card["targets"]:
        return stored.revised(card, fleet.record(card))
    scans = LabScans.of(stored_rows(stored)) if "lab_checks" in card else None
    if data.targets and "harvest_slots" in card:
        scans = lab_scans_with(fleet, data, may_teach=False)
    # Written even if none is new: release 0.2.0 left their revision to be told from the provenance.
    constants = scans.record(card, Unadjusted.of(stored)) if scans else {}
    biases, of_harvests = _biases_so_far(fleet, scans)
    taught_by = by_slot(of_harvests, card.get("harvest_slots"))
    has_moved = any(any(fleet.cards[name]["moved"]) for name in names)
    doubted = [it for it, rows in of_harvests.items() if it and biases.is_former[rows].any()]
    if has_moved and doubted:
        note(
            f"The intervals of harvest {listing(doubted)} are wider on "
            "all instruments, since its lab values may rest on scans from before this correction. "
            "Adjust the model with new ones."
        )
    is_taught = np.array([[rows is not None] for rows in taught_by])
    for name, row in fleet.rows.items():
        new = biases.applied_to(row, name, taught_by)
        if name in names:
            # Its correction already brings it to the wanted values, so this bias must cancel out.
            new.correction[-1] -= new.lab_bias
            # If its own lab values show such a bias, the interval has to allow for it instead.
            least = (
                (COVERAGE_FACTOR * new.lab_bias) ** 2
                if data.targets
                else row.lab_widths * is_taught
            )
            fleet.rows[name] = replace(new, lab_widths=np.maximum(new.lab_widths, least))
        elif has_moved:
            widths = np.maximum(row.lab_widths, new.lab_widths * is_taught)
            fleet.rows[name] = replace(row, lab_widths=widths)
    return stored.revised(card, constants | fleet.record(card))


def _biases_so_far(
    fleet: Fleet, scans: LabScans | None
) -> tuple[InstrumentBiases, dict[str, Indices]]:
    """Return the instruments' biases, and the lab samples behind each harvest's correction."""
    stored = fleet.stored
    if scans is None:
        periods, shortfalls = np.zeros(0, np.intp), np.zeros((0, len(stored.model.targets)))
        return InstrumentBiases.of(fleet, [], periods, shortfalls), {}
    base = Unadjusted.of(stored)
    # The notes on these samples were shown when they were learnt.
    with addressing(Audience()):
        learner = GroupLearner(fleet, base, scans)
        *_, taught_by = adjusted(base, learner.groups(), stored.model.targets)
    return learner.biases, taught_by
