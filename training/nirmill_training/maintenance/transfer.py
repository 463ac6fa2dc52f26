"""Moves a model, with its guards and intervals, to another instrument."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from nirmill_agent.model import Card
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM, Spectra, require_cover, resample
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab_screening import far_off
from nirmill_training.data.screening import screen_scans
from nirmill_training.data.targets import fitted_names, reported, targets_of
from nirmill_training.maintenance.correction import rate, revised_card, shifted_stage
from nirmill_training.maintenance.standardisation import (
    STANDARDISATIONS,
    Population,
    Standardisation,
    fit_map,
)
from nirmill_training.model_file.harvest_stage import CHECK_CONSTANTS, CHECKED_SLOT, HarvestStage
from nirmill_training.model_file.output_stage import OutputStage, RegressionStage
from nirmill_training.model_file.revision import InputMap, StoredModel
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guards import DISTANCES, limits_from, ordinary_from
from nirmill_training.validation.intervals import half_width
from nirmill_training.validation.metrics import group_means
from nirmill_training.wording import figure, listing

MIN_SHARED = 10
_FEW_SCANS = 100
# A simpler method wins unless it errs this much more than the best.
_GOOD_ENOUGH = 1.05
# Limits found from so few samples are rough, so they get some room.
_LIMIT_ROOM = 1.3
_MOST_CHANGED_VERDICTS = 0.15
# An error this near the samples' own spread, and this far beyond the model's, is of no use.
_MOST_OF_SPREAD, _MOST_OF_RMSECV = 0.8, 1.5
_REMEDY = "check that the ids pair the same samples, or train anew"
# The share of a typical scan's added variance that grows with each distance.
_GROWTH = np.array([{"gh": 0.2, "residual": 0.2}.get(name, 0.0) for name in DISTANCES])


@dataclass(frozen=True)
class Tried:
    """Held-out results of one method: ``errors`` against the old instrument, or else the lab."""

    kind: Standardisation
    errors: Floats
    distances: Floats

    @property
    def rmse(self) -> Floats:
        return np.asarray(np.sqrt(np.nanmean(self.errors**2, axis=0)))


def transfer_axis(stored: StoredModel, scans: Spectra) -> Floats:
    """Return the part of the new instrument's axis that the model needs."""
    if any(entry["kind"] == "transfer" for entry in stored.card["provenance"]):
        raise InputError(
            "transferred_already",
            "{name} was itself transferred, and errors would add up; "
            "start from the model as it was before",
            name=stored.model.name,
        )
    have, need = scans.wavelengths_nm, stored.model.wavelengths_nm
    try:
        require_cover(have, need)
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
    start = np.searchsorted(have, need[0] + AXIS_TOLERANCE_NM, side="right") - 1
    return have[start : np.searchsorted(have, need[-1] - AXIS_TOLERANCE_NM) + 1]


def sound_scans(scans: Dataset) -> Dataset:
    """Name and leave out the scans that are corrupt beside their own instrument's others."""
    kept, suspects = scans.without_unusable()
    if n_groups(kept.groups) >= MIN_SHARED:
        screened = screen_scans(scans, seed=0)
        kept, suspects = screened.data, screened.suspects
    for suspect in suspects:
        if suspect.left_out:
            note(suspect.notice)
    return kept


def pair_up(new: Dataset, old: Dataset) -> tuple[Dataset, Floats]:
    """Return the new scans that have a partner, and the mean old scan of each one's sample."""
    names, index = np.unique(old.samples, return_inverse=True)
    if lone := [sample for sample in new.samples if sample not in names]:
        note(f"{len(set(lone))} samples were scanned on the new instrument only: {listing(lone)}")
    new = new.take(np.isin(new.samples, names))
    return new, group_means(old.absorbance, index)[np.searchsorted(names, new.samples)]


class Transfer:
    """Tries each standardisation by cross-validation, and keeps the simplest that works.

    ``old`` has the old instrument's scan for each row of ``new``. Without it, ``new.lab`` serves.
    """

    def __init__(self, stored: StoredModel, new: Dataset, old: Floats | None) -> None:
        self._stored, self._new, self._old = stored, new, old
        self._is_regression = stored.model.kind.uses_lab_values
        if old is not None:
            self._wanted = self._run(old, np.arange(len(new)))[0]
        else:
            self._wanted = reported(targets_of(stored.card), new.lab)
        least = min(n_groups(new.groups[np.isfinite(column)]) for column in self._wanted.T)
        if least < MIN_SHARED:
            needed = (
                "with the same id on both instruments" if old is not None else "with lab values"
            )
            raise InputError(
                "too_few_shared",
                "{origin}: {least} usable samples {needed}; "
                "a transfer needs {min_shared}, and 20 to 30 are usual",
                origin=new.scans.origin,
                least=least,
                needed=needed,
                min_shared=MIN_SHARED,
            )
        axis = new.wavelengths_nm
        self._resampling = resample(axis, np.eye(len(axis)), stored.model.wavelengths_nm)
        self._usual = Population.from_constants(stored.constants, new.absorbance @ self._resampling)
        simplest, *others = (k for k in STANDARDISATIONS if old is not None or not k.aligns)
        self.tried = [self._try_without_mishaps(simplest), *map(self._try, others)]
        errors = np.array([each.rmse for each in self.tried]) + stored.stage.RESOLUTION
        loss = np.mean(errors / errors.min(axis=0), axis=1)
        self.chosen = self.tried[int(np.argmax(loss <= _GOOD_ENOUGH * loss.min()))]

    def _try_without_mishaps(self, kind: Standardisation) -> Tried:
        """Leave out a swapped id or a typo, which among so few samples would bend every method."""
        plain, new = self._try(kind), self._new
        is_bad = np.zeros(len(new), dtype=bool)
        for errors, card in zip(
            plain.errors.T, self._stored.card["targets"].values(), strict=False
        ):
            is_bad |= far_off(errors - np.nanmedian(errors), card["rmsecv"])
        if not is_bad.any():
            return plain
        names = listing(new.take(is_bad).samples)
        if n_groups(new.groups[~is_bad]) < MIN_SHARED:
            raise InputError(
                "shared_samples_misfit",
                "{names} do not fit the other samples; check them, or scan more",
                names=names,
            )
        note(f"Left out, as they do not fit the others (wrong id or lab value?): {names}")
        self._new, self._wanted = new.take(~is_bad), self._wanted[~is_bad]
        self._old = None if self._old is None else self._old[~is_bad]
        return self._try(kind)

    def _run(self, absorbance: Floats, rows: Indices) -> tuple[Floats, Floats]:
        harvests = self._new.covered_by(self._stored.model)
        return self._stored.stage_inputs(absorbance, [harvests[row] for row in rows])

    def _fit(self, kind: Standardisation, rows: Indices) -> tuple[InputMap, Floats]:
        """Return the map, and the bias that is left after it."""
        scans, old = self._new.absorbance[rows], None if self._old is None else self._old[rows]
        input_map = fit_map(kind, self._resampling, scans, old, self._usual)
        bias = np.nanmean(self._run(input_map.apply(scans), rows)[0] - self._wanted[rows], axis=0)
        return input_map, bias * self._is_regression

    def _try(self, kind: Standardisation) -> Tried:
        errors = np.empty_like(self._wanted)
        distances = np.empty((len(errors), len(self._stored.stage.limits)))
        n_folds = 20 if len(errors) <= _FEW_SCANS else 4
        for train, test in grouped_folds(self._new.groups, n_folds, seed=0):
            input_map, bias = self._fit(kind, train)
            predicted, distances[test] = self._run(
                input_map.apply(self._new.absorbance[test]), test
            )
            errors[test] = predicted - bias - self._wanted[test]
        return Tried(kind, errors, distances)

    def model_file(self) -> bytes:
        stored, new, chosen = self._stored, self._new, self.chosen
        input_map, bias = self._fit(chosen.kind, np.arange(len(new)))
        entry = {
            "kind": "transfer",
            "method": chosen.kind.name,
            "against": "lab values" if self._old is None else "the old instrument",
            "from_instrument": stored.card["instrument"],
        }
        card, stage = revised_card(stored, new, entry), stored.stage
        if isinstance(stage, OutputStage):
            stage = self._verdict_stage(stage, card)
        else:
            stage = self._regression_stage(bias, input_map, card)
        limits = np.maximum(stage.limits, limits_from(_LIMIT_ROOM * chosen.distances))
        card["wavelengths_nm"] = new.wavelengths_nm.tolist()
        card["instrument"] = new.instruments
        card["source"] = {"axis": new.scans.unit, "quantity": new.scans.quantity}
        if slots := card.get("harvest_slots"):
            usual = _LIMIT_ROOM * ordinary_from(chosen.distances)
            slots["ordinary"] = np.maximum(slots["ordinary"], usual).tolist()
        # The corrections stay, but their samples are the old instrument's and must not be pooled.
        card.pop("lab_checks", None)
        constants = {**replace(stage, limits=limits).constants(), **dict.fromkeys(CHECK_CONSTANTS)}
        return stored.revised(card, constants, new.absorbance, input_map)

    def _verdict_stage(self, stage: OutputStage, card: Card) -> OutputStage:
        moved = self._wanted + self.chosen.errors
        changed = float(np.mean(stage.verdicts(moved) != stage.verdicts(self._wanted)))
        if changed > _MOST_CHANGED_VERDICTS:
            raise InputError(
                "verdicts_would_change",
                "{changed:.0%} of the verdicts would change on the new instrument, so nothing "
                "was written; {remedy}",
                changed=changed,
                remedy=_REMEDY,
            )
        card["provenance"][-1]["verdicts_changed"] = changed
        return stage.transferred(moved)

    def _regression_stage(self, bias: Floats, input_map: InputMap, card: Card) -> RegressionStage:
        stored = self._stored
        rmse, widths = self._errors_to_expect()
        _record_errors(card, rmse, widths)
        added = widths**2
        if "harvest_slots" in card:
            # The harvest stage gives part of the width already.
            stage = HarvestStage.from_file(stored.constants, card["harvest_slots"])
            features = stored.model.run(input_map.apply(self._new.absorbance), ["features"])[0]
            given = np.median(stage.slots[CHECKED_SLOT].widths(features), axis=0)
            added = np.maximum(added - given, 0)
        per_distance = _GROWTH / np.maximum(np.median(self.chosen.distances, axis=0), 1e-12)
        n_fitted = len(fitted_names(targets_of(card)))
        return replace(
            shifted_stage(stored, -bias[:n_fitted]),
            width_floor=(1 - _GROWTH.sum()) * added,
            width_slopes=np.outer(per_distance, added),
        )

    def _errors_to_expect(self) -> tuple[Floats, Floats]:
        cards = self._stored.card["targets"].values()
        before = [[card["rmsecv"], card["validation"]["half_width"]] for card in cards]
        widths = [half_width(errors, self._new.groups) for errors in self.chosen.errors.T]
        # Errors against the old instrument come on top of the model's own; the lab's include them.
        combine = np.maximum if self._old is None else np.hypot
        rmse, half_widths = combine(np.transpose(before), np.array([self.chosen.rmse, widths]))
        return rmse, half_widths


def _record_errors(card: Card, rmse: Floats, half_widths: Floats) -> None:
    wider = []
    for (name, target), error, width in zip(
        card["targets"].items(), rmse, half_widths, strict=True
    ):
        before, spread = target["validation"], target["validation"]["lab_spread"]
        if error > max(_MOST_OF_SPREAD * spread, _MOST_OF_RMSECV * target["rmsecv"]):
            raise InputError(
                "transfer_too_poor",
                "even corrected, '{name}' would err by {error}, where the calibration samples "
                "differ by only {spread}, so nothing was written; {remedy}",
                name=name,
                error=figure(error),
                spread=figure(spread),
                remedy=_REMEDY,
            )
        added = width**2 - before["half_width"] ** 2
        wider.append(float(np.sqrt(before.get("new_harvest_half_width", 0) ** 2 + added)))
        if error > target["rmsecv"]:
            # The other figures were those of the original model.
            target["rmsecv"], target["validation"] = float(error), {"lab_spread": spread}
        target["validation"]["half_width"] = float(width)
        if "harvests" in card:
            target["validation"]["new_harvest_half_width"] = wider[-1]
    rate(card, half_widths, np.array(wider))
