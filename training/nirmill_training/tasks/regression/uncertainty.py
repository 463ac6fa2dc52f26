"""From held-out errors to the intervals for checked harvests and for new ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from nirmill_agent.model.card import OTHER_HARVESTS, Check
from nirmill_agent.model.checks import SAMPLES_TO_CHECK, check_from, harvests_checked_by
from nirmill_agent.model.harvest import harvest_columns, today
from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import Target, mixing, reported
from nirmill_training.model_file.fleet import InstrumentNoise
from nirmill_training.model_file.harvest_stage import (
    CHECKED_SLOT,
    NEW_SLOT,
    HarvestStage,
    Recentring,
    Slot,
)
from nirmill_training.validation.error_model import (
    HARD_YEAR_ROOM,
    ErrorModel,
    harvest_scale,
    new_harvest_variances,
    value_coefficients,
)
from nirmill_training.validation.folds import grouped_folds, link, n_groups
from nirmill_training.validation.guards import Guard, new_harvest_judging
from nirmill_training.validation.intervals import (
    FEW_SAMPLES,
    LEVEL,
    half_width,
    small_sample_factor,
)
from nirmill_training.validation.leverage import fit_leverages, held_out_leverages
from nirmill_training.validation.metrics import group_means, rms
from nirmill_training.validation.nested import GROUPED

#: Validation schemes that learn from half the samples. They only set the intervals.
HALVES = ("first halves", "second halves")
# That an instrument errs like the others counts as this many samples of its own.
_INSTRUMENT_PRIOR = 5


class TrainingHarvests(NamedTuple):
    """Each row's harvest, if known, and the validation scheme that holds whole ones out."""

    names: list[str]
    column: str

    @classmethod
    def of(cls, data: Dataset) -> TrainingHarvests:
        column = next(iter(harvest_columns(data.scans.columns)), "harvest")
        return cls(harvests_checked_by(data.whens), column)

    def checks(self, data: Dataset, targets: Sequence[Target]) -> dict[str, Check]:
        checks, known = {}, np.isfinite(reported(targets, data.lab))
        known &= data.may_check[:, None]
        for name in sorted(set(self.names) - {""}):
            rows, days = np.flatnonzero(np.array(self.names) == name), {}
            for target, has_value in zip(targets, known[rows].T, strict=True):
                by_sample = {
                    data.repeats[it]: data.whens[it].day or today() for it in rows[has_value]
                }
                if len(by_sample) >= SAMPLES_TO_CHECK:
                    days[target.name] = list(by_sample.values())
            if days:
                checks[name] = check_from([data.whens[it] for it in rows], days, True)
        return checks


@dataclass(frozen=True)
class Uncertainty:
    """
    Attributes
    ----------
    models : each reported target's error model, by its name
    checked_widths : (rows, reported targets), the half width that each held-out row would get
    new_harvest_widths : the same as a scan of a new harvest
    n_held_out : the harvests that were held out whole
    instruments : by name, if there are several
    """

    models: dict[str, ErrorModel]
    checks: dict[str, Check]
    checked_widths: Floats
    new_harvest_widths: Floats
    n_held_out: int
    n_fitted: int
    instruments: dict[str, InstrumentNoise]

    def stage(self, limits: Floats, ordinary: Floats) -> HarvestStage:
        """Return a slot for each combination of targets that some harvest is checked on."""
        n_features = len(next(iter(self.models.values())).value)
        unmoved = np.zeros(n_features - self.n_fitted - 1)

        def slot(is_checked: Sequence[bool]) -> Slot:
            pairs = zip(self.models.values(), is_checked, strict=True)
            return Slot(
                np.zeros((n_features, self.n_fitted)),
                [model.checked() if known else model.new_harvest() for model, known in pairs],
                Recentring(unmoved, unmoved),
                np.eye(len(limits)) if any(is_checked) else new_harvest_judging(limits),
                ordinary,
            )

        places = {(False,) * len(self.models): NEW_SLOT, (True,) * len(self.models): CHECKED_SLOT}
        slot_of = {OTHER_HARVESTS: NEW_SLOT}
        for harvest, check in self.checks.items():
            combination = tuple(name in check["days"] for name in self.models)
            slot_of[harvest] = places.setdefault(combination, len(places))
        return HarvestStage(list(map(slot, places)), slot_of)


def estimate_uncertainty(
    data: Dataset,
    targets: Sequence[Target],
    guard: Guard,
    harvests: TrainingHarvests,
    schemes: Mapping[str, Sequence[Split]],
    held_out: Mapping[str, Floats],
) -> Uncertainty:
    """``held_out`` has the fitted targets' predictions under each of the ``schemes``."""
    lab, deviations = reported(targets, data.lab), guard.deviations(data.absorbance)
    # A mean over several instruments would hide what the calibration has seen of each.
    repeats = link(zip(data.repeats.tolist(), data.serials, strict=True))
    leverages = held_out_leverages(deviations, lab, repeats, schemes[GROUPED])
    predicted = unseen = reported(targets, held_out[GROUPED])
    unseen_leverages, n_held_out = leverages, 0
    harvest_of_row = np.unique(harvests.names, return_inverse=True)[1]
    if harvests.column in schemes:
        unseen = reported(targets, held_out[harvests.column])
        unseen_leverages = held_out_leverages(deviations, lab, repeats, schemes[harvests.column])
        n_held_out = n_groups(harvest_of_row[np.isfinite(unseen).any(axis=1)])

    derive = mixing(targets)
    halves = [reported(targets, held_out[name]) for name in HALVES if name in schemes]
    models, checked_widths, new_widths = [], [], []
    for column, leverage in enumerate(fit_leverages(deviations, lab, repeats)):
        values = lab[:, column]
        mean, spread = float(np.nanmean(values)), float(np.nanstd(values, ddof=1))
        errors = (predicted[:, column] - values) / np.sqrt(1 + leverages[:, column])
        known = np.isfinite(errors)
        noise = float(np.sqrt(group_means(errors[known] ** 2, data.groups[known]).mean())) + 1e-100
        from_halves = np.array([each[:, column] - values for each in halves])
        allowance = _allowance(predicted[:, column] - values, from_halves, data.repeats)
        model = ErrorModel(
            leverage.padded(len(derive) + 1),
            value_coefficients(deviations.shape[1], derive[:, column], mean, spread),
            noise * allowance,
            reach=half_width(errors / noise, data.groups),
        )
        expected = new_harvest_variances(
            unseen_leverages[:, column], (unseen[:, column] - mean) / spread
        )
        if n_held_out:
            ratios = ((unseen[:, column] - values) / noise) ** 2 / expected
            model = replace(
                model, harvest_scale=harvest_scale(ratios, harvest_of_row, data.repeats)
            )
        models.append(model)
        width = model.reach * model.noise
        checked_widths.append(width * np.sqrt(1 + leverages[:, column]))
        new_widths.append(width * np.sqrt(HARD_YEAR_ROOM * model.harvest_scale * expected))
    return Uncertainty(
        {target.name: model for target, model in zip(targets, models, strict=True)},
        harvests.checks(data, targets),
        np.transpose(checked_widths),
        np.transpose(new_widths),
        n_held_out,
        len(derive),
        _instrument_noise(data, predicted - lab, np.transpose(checked_widths), models),
    )


def _instrument_noise(
    data: Dataset, errors: Floats, widths: Floats, models: Sequence[ErrorModel]
) -> dict[str, InstrumentNoise]:
    """Compare each instrument's held-out ``errors`` with the ``widths`` that all would share."""
    found, reaches = {}, np.array([it.reach for it in models])
    for name in data.instruments if len(data.instruments) > 1 else ():
        rows = np.array(data.serials) == name
        squares = np.nan_to_num((errors * reaches / widths)[rows] ** 2, nan=1)
        n = n_groups(data.repeats[rows])
        variances = (n * squares.mean(axis=0) + _INSTRUMENT_PRIOR) / (n + _INSTRUMENT_PRIOR)
        student = scipy.special.stdtrit(n + _INSTRUMENT_PRIOR, (1 + LEVEL) / 2)
        excess = np.maximum(variances * np.maximum(student / reaches, 1) ** 2 - 1, 0)
        added = excess * np.nanmean(widths[rows] ** 2, axis=0)
        found[name] = InstrumentNoise(n, np.sqrt(added) / reaches, added)
    return found


def halves_schemes(data: Dataset, seed: int) -> dict[str, list[Split]]:
    """Return the folds that `small_sample_factor` needs, if any."""
    names = HALVES if data.n_samples < FEW_SAMPLES else ()
    return {name: grouped_folds(data.groups, 2, seed + at) for at, name in enumerate(names)}


def _allowance(errors: Floats, from_halves: Floats, repeats: Indices) -> float:
    """``from_halves`` has the errors of every scheme of halves."""
    known = np.isfinite(errors)
    errors, repeats, from_halves = (
        errors[known],
        repeats[known],
        from_halves[np.isfinite(from_halves)],
    )
    whole = group_means(errors**2, repeats).mean() + 1e-300
    own_share = float(np.mean(group_means(errors, repeats) ** 2) / whole)
    ratio = float(rms(from_halves) / np.sqrt(whole)) if len(from_halves) else 0.0
    return small_sample_factor(n_groups(repeats), ratio, own_share)
