"""Adjusts a model to the harvests of its lab samples, from the model file alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from nirmill_agent.model import Card
from nirmill_agent.model.card import checked_on_all
from nirmill_agent.model.harvest import SAMPLES_TO_CHECK
from nirmill_drivers.audience import note
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.adjustment.groups import MIN_TO_CORRECT, GroupLearner, Lesson
from nirmill_training.maintenance.adjustment.lab_checks import LabChecks, Unadjusted
from nirmill_training.maintenance.adjustment.slots import Adjusted
from nirmill_training.maintenance.correction import (
    Correction,
    adjustment_entry,
    require_enough_for_instrument,
    require_near_range,
    require_one_bias,
    require_useful,
    revised_card,
)
from nirmill_training.model_file.harvest_stage import HarvestStage
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing

# A weak model may err this much more on ten samples of a hard year. Its intervals then say so,
# which serves better than a refusal.
_GROWTH = 3.0


def adjust_to_harvests(
    stored: StoredModel, data: Dataset, with_slope: bool
) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file, which depends on all its lab samples and not on their order."""
    base, earlier = Unadjusted.of(stored), LabChecks.from_file(stored)
    if any(map(stored.model.foreign_instrument, set(data.instruments) - set(base.instruments))):
        require_enough_for_instrument(data)
        # Each instrument has its own errors, so the other one's samples must not be pooled in.
        now = Unadjusted.as_it_is(stored)
        base, earlier = replace(now, instruments=data.instruments, is_new_instrument=True), None
    base = replace(base, frees_slope=base.frees_slope or with_slope)
    checks = LabChecks.of(stored.model, data, earlier)
    learner = GroupLearner(stored, base, checks)
    harvests, instruments = learner.samples.harvests, learner.samples.instruments
    require_one_bias(data.targets, learner.nir - learner.lab, instruments, harvests)
    adjusted = Adjusted(base, learner.groups(), harvests)
    _require_sense(stored.card, learner, adjusted)
    stage = adjusted.stage()
    corrections = [
        correction
        for column, name in enumerate(data.targets)
        for correction in _corrections(name, column, learner, adjusted, stage)
    ]

    card = revised_card(stored, data, adjustment_entry(corrections))
    # Part of a correction may be the instrument's own, so it holds only where it was learnt.
    is_tied = adjusted.groups and "" not in instruments
    card["instrument"] = np.unique(instruments).tolist() if is_tied else base.instruments
    card["harvest_slots"] = stage.card()
    card["lab_checks"] = {"unadjusted": base.record(), "scans": checks.labels}
    for column, target in enumerate(card["targets"].values()):
        target["harvests"] = [it for it in adjusted.named if adjusted.is_checked(it, column)]
    card["harvests"] = checked_on_all(card["targets"])
    head = _with_ranges_extended(stored, card, learner, adjusted)
    _note_progress(card, learner)
    constants = {**stage.constants(), **head.constants(), **checks.constants()}
    return stored.revised(card, constants, data.absorbance), corrections


def _lessons(adjusted: Adjusted, column: int) -> list[Lesson]:
    return [group.lessons[column] for group in adjusted.groups.values() if column in group.lessons]


def _require_sense(card: Card, learner: GroupLearner, adjusted: Adjusted) -> None:
    rmse = np.zeros(len(card["targets"]))
    for column, (name, target) in enumerate(card["targets"].items()):
        for lesson in _lessons(adjusted, column):
            require_near_range(name, target, learner.lab[lesson.kept, column])
            if len(lesson.rows) >= SAMPLES_TO_CHECK:
                rmse[column] = max(rmse[column], lesson.learnt.rmse)
    require_useful(card, rmse, "check the lab file, or train again with these samples", _GROWTH)


def _with_ranges_extended(
    stored: StoredModel, card: Card, learner: GroupLearner, adjusted: Adjusted
) -> RegressionStage:
    """Take the lab values that were learnt from into the ranges on the card and in the graph."""
    head, moves = stored.stage, []
    assert isinstance(head, RegressionStage)
    for column, target in enumerate(card["targets"].values()):
        learnt = (learner.lab[lesson.kept, column] for lesson in _lessons(adjusted, column))
        values = np.concatenate([adjusted.base.ranges[column], *learnt])
        ends = [float(values.min()), float(values.max())]
        moves.append(np.subtract(ends, target["range"]))
        target["range"] = ends
    down, up = np.transpose(moves)
    return replace(head, lowest=head.lowest + down, highest=head.highest + up)


def _corrections(
    name: str, column: int, learner: GroupLearner, adjusted: Adjusted, stage: HarvestStage
) -> list[Correction]:
    """Describe each lesson by its mean change on its own samples, and its slope if asked for."""
    corrections = []
    for lesson in _lessons(adjusted, column):
        features, before = learner.samples.features[lesson.kept], learner.nir[lesson.kept, column]
        change = features @ lesson.learnt.correction
        tilt = float(np.cov(before, change)[0, 1] / (before.var(ddof=1) + 1e-300))
        tilt *= adjusted.base.frees_slope
        errors = before - learner.lab[lesson.kept, column]
        harvests, sizes = np.unique(learner.samples.harvests[lesson.rows], return_counts=True)
        widths = stage.slot(harvests[sizes.argmax()]).squared_widths[column].variances(features)
        side = "high" if errors.mean() > 0 else "low"
        correction = Correction(
            name,
            len(lesson.kept),
            slope=1 + tilt,
            intercept=float(change.mean() - tilt * before.mean()),
            reason=f"NIR read {figure(abs(float(errors.mean())))} {side} on average",
            harvest=";".join(harvests),
            rmse_before=rms(errors),
            rmse_after=lesson.learnt.rmse,
            half_width=float(np.sqrt(np.median(widths))),
        )
        corrections.append(correction)
    n = int(np.isfinite(learner.lab[:, column]).sum())
    waiting = f"{n} samples are kept for later, since a correction needs {MIN_TO_CORRECT}"
    return corrections or [Correction(name, n, 1.0, 0.0, waiting)]


def _note_progress(card: Card, learner: GroupLearner) -> None:
    for harvest in np.unique(learner.samples.harvests).tolist():
        due = [name for name, it in card["targets"].items() if harvest not in it["harvests"]]
        if due:
            note(
                f"Harvest {harvest} keeps the wider interval for {listing(due)} until it has "
                f"{SAMPLES_TO_CHECK} sound lab values; adjust this new model when more come."
            )
        else:
            note(f"The model is checked on harvest {harvest}.")
