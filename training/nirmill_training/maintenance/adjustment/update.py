"""Teaches a model its lab samples, from the model file alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from statistics import mode

import numpy as np
import scipy

from nirmill_agent.model import Card
from nirmill_agent.model.card import OTHER_HARVESTS, record_checks
from nirmill_agent.model.checks import CHECK_LASTS, SAMPLES_TO_CHECK, cover_today
from nirmill_agent.model.harvest import When
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import FEWEST_TO_JUDGE
from nirmill_training.maintenance.adjustment.groups import Group, GroupLearner, harvests_of
from nirmill_training.maintenance.adjustment.memory import LabScans, Unadjusted
from nirmill_training.maintenance.adjustment.slots import adjusted
from nirmill_training.maintenance.correction import Correction, adjustment_entry, rate, revised_card
from nirmill_training.maintenance.evidence import Evidence
from nirmill_training.model_file.harvest_stage import HarvestStage
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing

_DIFFERENT_BIAS_P = 0.01


def update(stored: StoredModel, data: Dataset, with_slope: bool) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file, which depends on all its lab samples and not on how they came."""
    base = Unadjusted.of(stored)
    is_new = any(
        map(stored.model.foreign_instrument, set(data.instruments) - set(base.instruments))
    )
    # Each instrument has its own errors, so another one's samples must not be pooled in.
    scans = LabScans.of(stored, data, keeps_earlier=not is_new)
    if is_new:
        _require_enough_for_instrument(data)
        first = sorted(set(harvests_of(scans.labels)))
        base = replace(
            Unadjusted.as_it_is(stored), instruments=data.instruments, first_harvests=first
        )
    base = replace(base, frees_slope=base.frees_slope or with_slope)
    learner = GroupLearner(stored, base, scans)
    groups, evidence = learner.groups(), learner.evidence
    for group in groups:
        _require_one_bias(group.evidence)
    stage, checks = adjusted(base, groups, stored.model.targets)
    corrections = [
        correction
        for column, name in enumerate(data.targets)
        for correction in list(_corrections(name, column, groups, stage, base.frees_slope))
        or [_waiting(name, n_groups(evidence.keys[np.isfinite(evidence.given[:, column])]))]
    ]

    card = revised_card(stored, data, adjustment_entry(corrections))
    record_checks(card, checks)
    # Part of a correction may be the instrument's own, so it holds only where it was learnt.
    is_tied = groups and "" not in evidence.instruments
    card["instrument"] = np.unique(evidence.instruments).tolist() if is_tied else base.instruments
    card["harvest_slots"] = stage.card()
    card["lab_checks"] = {"unadjusted": base.record(), "scans": scans.labels}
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
    constants = {**stage.constants(), **head.constants(), **scans.constants()}
    return stored.revised(card, constants, data.absorbance), corrections


def _require_enough_for_instrument(data: Dataset) -> None:
    if min(n_groups(data.repeats[np.isfinite(lab)]) for lab in data.lab.T) < SAMPLES_TO_CHECK:
        raise InputError(
            "instrument_needs_values",
            "a new instrument needs {samples_to_check} lab values for each of the model's "
            "targets ({targets}); or transfer the model, with samples scanned on both",
            samples_to_check=SAMPLES_TO_CHECK,
            targets=listing(data.targets),
        )


def _require_one_bias(evidence: Evidence) -> None:
    for name, errors in zip(evidence.screenings, (evidence.nir - evidence.lab).T, strict=False):
        apart = (
            errors[np.isfinite(errors) & (evidence.instruments == it)]
            for it in np.unique(evidence.instruments)
        )
        judged = [each for each in apart if len(each) >= FEWEST_TO_JUDGE]
        if len(judged) > 1 and scipy.stats.f_oneway(*judged).pvalue < _DIFFERENT_BIAS_P:
            raise InputError(
                "biases_differ",
                "the bias of '{name}' differs between these instruments; "
                "adjust the original model for each, with {instrument_option}",
                name=name,
                instrument_option=option("instrument"),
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
