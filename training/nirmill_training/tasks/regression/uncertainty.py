"""From held-out errors to the intervals for checked harvests and for new ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from nirmill_agent.model.card import OTHER_HARVESTS, Check
from nirmill_agent.model.checks import SAMPLES_TO_CHECK, check_from, harvests_checked_by
from nirmill_agent.model.harvest import harvest_columns, today
from nirmill_drivers.arrays import Floats, Split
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
from nirmill_training.validation.guard_limits import harvest_judging
from nirmill_training.validation.guards import Guard
from nirmill_training.validation.intervals import (
    FEW_SAMPLES,
    LEVEL,
    half_width,
    small_sample_factor,
)
from nirmill_training.validation.leverage import fit_leverages, held_out_leverages
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.nested import Trial

#: Validation schemes that learn from half the samples. They only set the intervals.
HALVES = ("first halves", "second halves")
# That an instrument errs like the others counts as this many samples of its own.
_INSTRUMENT_PRIOR = 5


def harvest_scheme(data: Dataset) -> str:
    """Name the validation scheme that holds whole harvests out, after the table's own column."""
    return next(iter(harvest_columns(data.scans.columns)), "harvest")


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
    instruments: dict[str, InstrumentNoise]

    def stage(self, limits: Floats, ordinary: Floats, n_fitted: int) -> HarvestStage:
        """Return a slot for each combination of targets that some harvest is checked on."""
        n_features = len(next(iter(self.models.values())).value)
        unmoved = np.zeros(n_features - n_fitted - 1)

        def slot(is_checked: Sequence[bool]) -> Slot:
            pairs = zip(self.models.values(), is_checked, strict=True)
            return Slot(
                np.zeros((n_features, n_fitted)),
                [model.checked() if known else model.new_harvest() for model, known in pairs],
                Recentring(unmoved, unmoved),
                harvest_judging(limits, any(is_checked)),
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
    folds: Sequence[Split],
    schemes: Mapping[str, Sequence[Split]],
    trial: Trial,
) -> Uncertainty:
    """``trial`` has the predictions under the ``folds`` and under each of the ``schemes``."""
    lab, deviations = reported(targets, data.lab), guard.deviations(data.absorbance)
    # A mean over several instruments would hide what the calibration has seen of each.
    repeats = link(zip(data.repeats.tolist(), data.serials, strict=True))
    leverages = held_out_leverages(deviations, lab, repeats, folds)
    predicted = unseen = reported(targets, trial.held_out)
    unseen_leverages, n_held_out = leverages, 0
    harvest_of_row = np.unique(harvests_checked_by(data.whens), return_inverse=True)[1]
    if (scheme := harvest_scheme(data)) in schemes:
        unseen = reported(targets, trial.by_scheme[scheme])
        unseen_leverages = held_out_leverages(deviations, lab, repeats, schemes[scheme])
        n_held_out = n_groups(harvest_of_row[np.isfinite(unseen).any(axis=1)])

    derive = mixing(targets)
    halves = [reported(targets, trial.by_scheme[name]) for name in HALVES if name in schemes]
    models, checked_widths, new_widths = [], [], []
    for column, leverage in enumerate(fit_leverages(deviations, lab, repeats)):
        values = lab[:, column]
        mean, spread = float(np.nanmean(values)), float(np.nanstd(values, ddof=1))
        errors = predicted[:, column] - values
        # What each error would have been at no leverage.
        scaled = errors / np.sqrt(1 + leverages[:, column])
        known = np.isfinite(scaled)
        noise = float(np.sqrt(group_means(scaled[known] ** 2, data.groups[known]).mean())) + 1e-100
        from_halves = np.array([each[:, column] - values for each in halves])
        model = ErrorModel(
            leverage.padded(len(derive) + 1),
            value_coefficients(deviations.shape[1], derive[:, column], mean, spread),
            noise * small_sample_factor(errors, from_halves, data.repeats),
            coverage_factor=half_width(scaled / noise, data.groups),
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
        width = model.coverage_factor * model.noise
        checked_widths.append(width * np.sqrt(1 + leverages[:, column]))
        new_widths.append(width * np.sqrt(HARD_YEAR_ROOM * model.harvest_scale * expected))
    return Uncertainty(
        {target.name: model for target, model in zip(targets, models, strict=True)},
        _checks(data, targets),
        np.transpose(checked_widths),
        np.transpose(new_widths),
        n_held_out,
        _instrument_noise(data, predicted - lab, np.transpose(checked_widths), models),
    )


def _checks(data: Dataset, targets: Sequence[Target]) -> dict[str, Check]:
    """Return a check for each harvest that has enough samples with a value for some target."""
    known = np.isfinite(reported(targets, data.lab)) & data.may_check[:, None]
    checks, harvests = {}, harvests_checked_by(data.whens)
    for name in sorted(set(harvests) - {""}):
        rows, days = np.flatnonzero(np.array(harvests) == name), {}
        for target, has_value in zip(targets, known[rows].T, strict=True):
            by_sample = {data.repeats[it]: data.whens[it].day or today() for it in rows[has_value]}
            if len(by_sample) >= SAMPLES_TO_CHECK:
                days[target.name] = list(by_sample.values())
        if days:
            checks[name] = check_from([data.whens[it] for it in rows], days, True)
    return checks


def _instrument_noise(
    data: Dataset, errors: Floats, widths: Floats, models: Sequence[ErrorModel]
) -> dict[str, InstrumentNoise]:
    """Compare each instrument's held-out ``errors`` with the ``widths`` that all would share."""
    found, coverage_factors = {}, np.array([it.coverage_factor for it in models])
    for name in data.instruments if len(data.instruments) > 1 else ():
        rows = np.array(data.serials) == name
        squares = np.nan_to_num((errors * coverage_factors / widths)[rows] ** 2, nan=1)
        n = n_groups(data.repeats[rows])
        variances = (n * squares.mean(axis=0) + _INSTRUMENT_PRIOR) / (n + _INSTRUMENT_PRIOR)
        student = scipy.special.stdtrit(n + _INSTRUMENT_PRIOR, (1 + LEVEL) / 2)
        excess = np.maximum(variances * np.maximum(student / coverage_factors, 1) ** 2 - 1, 0)
        added = excess * np.nanmean(widths[rows] ** 2, axis=0)
        found[name] = InstrumentNoise(n, np.sqrt(added) / coverage_factors, added)
    return found


def halves_schemes(data: Dataset, seed: int) -> dict[str, list[Split]]:
    """Return the folds that `small_sample_factor` needs, if any."""
    names = HALVES if data.n_samples < FEW_SAMPLES else ()
    return {name: grouped_folds(data.groups, 2, seed + at) for at, name in enumerate(names)}
