"""Teaches a model its lab samples and its instruments, from the model file alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from statistics import mode

import numpy as np

from nirmill_agent.model import Card
from nirmill_agent.model.card import (
    OTHER_HARVESTS,
    HarvestSlots,
    record_checks,
    slot_of,
    usual_error,
)
from nirmill_agent.model.checks import CHECK_LASTS, SAMPLES_TO_CHECK, cover_today
from nirmill_agent.model.harvest import When
from nirmill_drivers.arrays import Indices
from nirmill_drivers.audience import Audience, addressing, note, option
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import FEWEST_TO_JUDGE
from nirmill_training.maintenance.adjustment.founding import adopt_strangers, by_lab_values
from nirmill_training.maintenance.adjustment.groups import Group, GroupLearner
from nirmill_training.maintenance.adjustment.instrument_biases import InstrumentBiases
from nirmill_training.maintenance.adjustment.memory import LabScans, Unadjusted
from nirmill_training.maintenance.adjustment.slots import adjusted
from nirmill_training.maintenance.correction import Correction, adjustment_entry, rate, revised_card
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.harvest_stage import HarvestStage
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing


def update(stored: StoredModel, data: Dataset, with_slope: bool) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file, which depends on all its lab samples and not on how they came."""
    fleet, base = Fleet(stored), Unadjusted.of(stored)
    base = replace(base, frees_slope=base.frees_slope or with_slope)
    fleet.adopt(fleet.names)
    is_foreign = np.array([bool(stored.model.foreign_instrument(it)) for it in data.serials])
    for name in dict.fromkeys(it.instrument for it in by_lab_values(fleet, data.take(is_foreign))):
        note(f"The model now serves instrument {name} too.")
    scans = LabScans.of(fleet, data, may_teach=True)
    serials = {it.instrument for it in scans.labels}
    # Part of a correction may be the instrument's own, so it holds only where it was learnt.
    if "" not in serials and len({it.key for it in scans.labels}) >= FEWEST_TO_JUDGE:
        adopt_strangers(fleet, sorted(serials))
    learner = GroupLearner(fleet, base, scans)
    groups, evidence = learner.groups(), learner.evidence
    stage, checks, taught_by = adjusted(base, groups, stored.model.targets)
    teachers = _by_slot(taught_by, stage.card())
    fleet.plain = learner.biases.applied_to(fleet.plain, None, teachers)
    fleet.rows = {
        it: learner.biases.applied_to(row, it, teachers) for it, row in fleet.rows.items()
    }
    corrections = [
        correction
        for column, name in enumerate(data.targets)
        for correction in list(_corrections(name, column, groups, stage, base.frees_slope))
        or [_waiting(name, n_groups(evidence.keys[np.isfinite(evidence.given[:, column])]))]
    ]

    card = revised_card(stored, data, adjustment_entry(corrections))
    record_checks(card, checks)
    card["harvest_slots"] = stage.card()
    head = _with_ranges_extended(stored, card, base, groups)
    if groups:
        slots = map(stage.slot, (cover_today(checks).harvest, OTHER_HARVESTS))
        rate(
            card,
            *(
                np.sqrt(np.median(it.widths(scans.features), axis=0) + head.width_floor)
                for it in slots
            ),
        )
    _note_progress(card, data, np.unique(evidence.harvests).tolist())
    _note_own_biases(fleet)
    constants = stage.constants() | head.constants() | scans.record(card, base)
    return stored.revised(card, constants | fleet.record(card)), corrections


def with_instruments(fleet: Fleet, data: Dataset, kind: str) -> bytes:
    """Return the file with the instruments that ``data`` has just corrected.

    No other instrument's values change. Their intervals widen where a corrected one had taught
    them a harvest, since it may have been wrong by then.
    """
    stored, names = fleet.stored, fleet.corrected
    against = "lab values" if data.targets else "the old instrument"
    card = revised_card(stored, data, {"kind": kind, "against": against, "instruments": names})
    if not card["targets"]:
        return stored.revised(card, fleet.record(card))
    scans, constants = LabScans.in_file(stored), {}
    if data.targets and "harvest_slots" in card:
        scans = LabScans.of(fleet, data, may_teach=False)
        constants = scans.record(card, Unadjusted.of(stored))
    biases, teachers = _biases_so_far(fleet, scans)
    has_moved = any(any(fleet.cards[name]["moved"]) for name in names)
    is_in_doubt = np.array([[has_moved and rows is not None] for rows in teachers])
    for name, row in fleet.rows.items():
        new = biases.applied_to(row, name, teachers)
        if name in names:
            # It was learnt from readings that had such a bias in them already.
            new.correction[-1] -= new.lab_bias
            fleet.rows[name] = new
        else:
            widths = np.maximum(row.lab_widths, new.lab_widths * is_in_doubt)
            fleet.rows[name] = replace(row, lab_widths=widths)
    return stored.revised(card, constants | fleet.record(card))


def _biases_so_far(
    fleet: Fleet, scans: LabScans | None
) -> tuple[InstrumentBiases, list[Indices | None]]:
    stored = fleet.stored
    if scans is None:
        nothing = np.zeros(0, np.intp), np.zeros((0, len(stored.model.targets)))
        return InstrumentBiases.of(fleet, [], *nothing), [None] * len(fleet.plain.lab_widths)
    # What there is to say of these samples was said when they were learnt.
    with addressing(Audience()):
        learner = GroupLearner(fleet, base := Unadjusted.of(stored), scans)
        *_, taught_by = adjusted(base, learner.groups(), stored.model.targets)
    return learner.biases, _by_slot(taught_by, stored.card["harvest_slots"])


def _by_slot(taught_by: Mapping[str, Indices], slots: HarvestSlots) -> list[Indices | None]:
    found = {slot_of(slots, harvest): rows for harvest, rows in taught_by.items()}
    return list(map(found.get, range(len(slots["ordinary"]))))


def _note_own_biases(fleet: Fleet) -> None:
    for name, row in fleet.rows.items():
        for target, bias in zip(fleet.stored.model.targets, row.lab_bias, strict=True):
            if abs(bias) > usual_error(fleet.stored.card, target, name) / 2:
                note(
                    f"Instrument {name} differs from the others in '{target}', so it gets "
                    f"{bias:+.3g} of its own. A ring test would confirm that."
                )


def _with_ranges_extended(
    stored: StoredModel, card: Card, base: Unadjusted, groups: Sequence[Group]
) -> RegressionStage:
    """Take the lab values that were learnt from into the ranges on the card and in the graph."""
    head, moves = stored.stage, []
    assert isinstance(head, RegressionStage)
    for column, target in enumerate(card["targets"].values()):
        learnt = (it.evidence.lab[:, column] for it in groups if column in it.lessons)
        values = np.concatenate([base.ranges[column], *learnt])
        ends = [float(np.nanmin(values)), float(np.nanmax(values))]
        moves.append(np.subtract(ends, target["range"]))
        target["range"] = ends
    down, up = np.transpose(moves)
    return replace(head, lowest=head.lowest + down, highest=head.highest + up)


def _corrections(
    name: str, column: int, groups: Sequence[Group], stage: HarvestStage, with_slope: bool
) -> Iterator[Correction]:
    """Describe each lesson by its mean change on its own samples, and its slope if asked for."""
    for group in (it for it in groups if column in it.lessons):
        evidence, learnt = group.evidence, group.lessons[column]
        kept = np.isfinite(evidence.lab[:, column])
        features, before = group.features[kept], evidence.nir[kept, column]
        change, errors = features @ learnt.correction, before - evidence.lab[kept, column]
        tilt = with_slope * float(np.cov(before, change)[0, 1] / (before.var(ddof=1) + 1e-300))
        widths = stage.slot(mode(evidence.harvests)).squared_widths[column].variances(features)
        side = "high" if errors.mean() > 0 else "low"
        yield Correction(
            name,
            n_groups(evidence.keys[kept]),
            slope=1 + tilt,
            intercept=float(change.mean() - tilt * before.mean()),
            reason=f"NIR read {figure(abs(float(errors.mean())))} {side} on average",
            harvest=";".join(sorted(group.checks)),
            rmse_before=rms(errors),
            rmse_after=learnt.rmse,
            half_width=float(np.sqrt(np.median(widths))),
        )


def _waiting(name: str, n: int) -> Correction:
    why = (
        f"{n} samples are kept for later, since a correction needs {FEWEST_TO_JUDGE} of one harvest"
    )
    return Correction(name, n, 1.0, 0.0, why)


def _note_progress(card: Card, data: Dataset, harvests: Sequence[str]) -> None:
    if When() in data.whens:
        note(
            "Samples without a harvest or a date correct today's readings, but check nothing. "
            f"If they are of the present harvest, name it with {option('harvest')}."
        )
    for harvest in harvests:
        if due := [name for name, it in card["targets"].items() if harvest not in it["harvests"]]:
            note(
                f"Harvest {harvest} keeps the wider interval for {listing(due)} until it has "
                f"{SAMPLES_TO_CHECK} sound lab values; adjust this new model when more come."
            )
        else:
            last = date.fromisoformat(min(card["checks"][harvest]["days"].values())) + CHECK_LASTS
            note(f"The model is checked on harvest {harvest}, for scans made up to {last}.")
