"""Adjusts a model from its file alone: by lab values, or by a bias that someone orders."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from statistics import mode

import numpy as np

from nirmill_agent.model import Card
from nirmill_agent.model.card import OTHER_HARVESTS, record_checks, usual_error
from nirmill_agent.model.checks import CHECK_LASTS, SAMPLES_TO_CHECK, cover_today
from nirmill_agent.model.harvest import When
from nirmill_agent.model.rating import use_for
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.text import counted
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import FEWEST_TO_JUDGE
from nirmill_training.data.targets import fitted_names, mixing, targets_of
from nirmill_training.maintenance.adjustment.harvests import Group, GroupLearner, adjusted, by_slot
from nirmill_training.maintenance.adjustment.lab_scans import Unadjusted, lab_scans_with
from nirmill_training.maintenance.adjustment.provenance import (
    Correction,
    adjustment_entry,
    revised_card,
)
from nirmill_training.maintenance.adjustment.transfer import by_lab_values, tie_to
from nirmill_training.maintenance.evidence import Evidence
from nirmill_training.model_file.fleet import Fleet
from nirmill_training.model_file.harvest_stage import HarvestStage
from nirmill_training.model_file.output_stage import RegressionStage
from nirmill_training.model_file.revision import StoredModel
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure, listing

_MAX_REASON_CHARACTERS = 500


def adjust_by_lab_values(
    stored: StoredModel, data: Dataset, with_slope: bool
) -> tuple[bytes, list[Correction]]:
    """Return the adjusted file, which depends on all its lab samples and not on how they came."""
    fleet, base = Fleet(stored), Unadjusted.of(stored)
    base = replace(base, frees_slope=base.frees_slope or with_slope)
    fleet.adopt(fleet.names)
    is_foreign = np.array([bool(stored.model.foreign_instrument(it)) for it in data.serials])
    for name in dict.fromkeys(it.instrument for it in by_lab_values(fleet, data.take(is_foreign))):
        note(f"The model now serves instrument {name} too.")
    scans = lab_scans_with(fleet, data, may_teach=True)
    serials, keys = {it.instrument for it in scans.facts}, {it.key for it in scans.facts}
    # Part of a correction may be the instrument's own, so it holds only where it was learnt.
    if not fleet.names and "" not in serials and len(keys) >= FEWEST_TO_JUDGE:
        tie_to(fleet, sorted(serials))
    learner = GroupLearner(fleet, base, scans)
    groups, evidence = learner.groups(), learner.evidence
    stage, checks, taught_by = adjusted(base, groups, stored.model.targets)
    teachers = by_slot(taught_by, stage.card())
    fleet.plain = learner.biases.applied_to(fleet.plain, None, teachers)
    fleet.rows = {
        it: learner.biases.applied_to(row, it, teachers) for it, row in fleet.rows.items()
    }
    corrections: list[Correction] = []
    for column, name in enumerate(data.targets):
        made = list(_corrections(name, column, groups, stage, base.frees_slope))
        corrections += made or [_waiting(name, column, evidence)]

    card = revised_card(stored, data, adjustment_entry(corrections))
    record_checks(card, checks)
    card["harvest_slots"] = stage.card()
    head = _with_ranges_extended(stored, card, base, groups)
    if groups:
        _rate(card, stage, scans.features, head.width_floor)
    _note_progress(card, data, np.unique(evidence.harvests).tolist())
    _note_own_biases(fleet)
    constants = stage.constants() | head.constants() | scans.record(card, base)
    return stored.revised(card, constants | fleet.record(card)), corrections


def _rate(card: Card, stage: HarvestStage, features: Floats, width_floor: Floats) -> None:
    """Put on the card what each target is fit for today, by a typical scan's interval."""
    cover = cover_today(card["checks"])
    for column, (name, target) in enumerate(card["targets"].items()):
        slot = stage.slot(cover.harvest if name in cover.checked else OTHER_HARVESTS)
        squared = np.median(slot.squared_widths[column].variances(features)) + width_floor[column]
        figures = target["validation"]
        figures["fit_for"] = use_for(figures["lab_spread"], np.sqrt(squared))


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
        learnt = (it.evidence.lab[:, column] for it in groups if column in it.fits)
        values = np.concatenate([base.ranges[column], *learnt])
        ends = [float(np.nanmin(values)), float(np.nanmax(values))]
        moves.append(np.subtract(ends, target["range"]))
        target["range"] = ends
    down, up = np.transpose(moves)
    return replace(head, lowest=head.lowest + down, highest=head.highest + up)


def _corrections(
    name: str, column: int, groups: Sequence[Group], stage: HarvestStage, with_slope: bool
) -> Iterator[Correction]:
    """Describe each fit by its mean change on its own samples, and its slope if asked for."""
    for group in (it for it in groups if column in it.fits):
        evidence, fit = group.evidence, group.fits[column]
        kept = np.isfinite(evidence.lab[:, column])
        features, before = group.features[kept], evidence.nir[kept, column]
        change, errors = features @ fit.correction, before - evidence.lab[kept, column]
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
            rmse_after=fit.rmse,
            half_width=float(np.sqrt(np.median(widths))),
        )


def _waiting(name: str, column: int, evidence: Evidence) -> Correction:
    n = n_groups(evidence.keys[np.isfinite(evidence.given[:, column])])
    samples = counted(n, "sample is", "samples are")
    why = f"{samples} kept for later, since a correction needs {FEWEST_TO_JUDGE} of one harvest"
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


def adjust_by_order(
    stored: StoredModel, biases: Mapping[str, float], why: str
) -> tuple[bytes, list[Correction]]:
    """Return the file with each bias added to every reading of its target."""
    why = " ".join(why.split())
    if not 0 < len(why) <= _MAX_REASON_CHARACTERS:
        raise InputError(
            "bias_needs_why",
            "{bias_option} needs {why_option} with the reason, in up to {max_reason_characters} "
            "characters; the model keeps it on record",
            bias_option=option("bias"),
            why_option=option("why"),
            max_reason_characters=_MAX_REASON_CHARACTERS,
        )
    fitted = fitted_names(targets_of(stored.card))
    for name, bias in biases.items():
        asked = option("bias", [f"{name}={bias:g}"])
        if name not in fitted:
            raise InputError(
                "bias_of_derived",
                "{asked}: it is derived from others; correct {fitted}",
                asked=asked,
                fitted=listing(fitted),
            )
        low, high = stored.card["targets"][name]["range"]
        if not 0 < abs(bias) <= high - low:
            raise InputError(
                "bad_bias",
                "{asked}: give a number other than 0, and within the {span} that the whole "
                "calibration spans",
                asked=asked,
                span=figure(high - low),
            )
    assert isinstance(stored.stage, RegressionStage)
    # The differences between the fitted targets move with them.
    added = np.array([biases.get(name, 0.0) for name in fitted]) @ mixing(targets_of(stored.card))
    stage = replace(stored.stage, bias=stored.stage.bias + added)
    corrections = [Correction(name, 0, 1.0, bias, why) for name, bias in biases.items()]
    card = revised_card(stored, None, adjustment_entry(corrections) | {"why": why})
    return stored.revised(card, stage.constants()), corrections
