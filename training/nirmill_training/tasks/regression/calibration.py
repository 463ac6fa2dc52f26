"""From a data set to a validated, guarded regression model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nirmill_agent.model.checks import harvests_checked_by
from nirmill_agent.model.harvest import harvest_columns
from nirmill_drivers.arrays import Floats, Split
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.screening import screen_scans
from nirmill_training.data.targets import Target, mixing, reported
from nirmill_training.model_file.guarded import RegressionModel
from nirmill_training.model_file.output_stage import RANGE_MARGIN, RegressionStage
from nirmill_training.tasks.regression.methods import RegressionMethod
from nirmill_training.tasks.regression.suspects import doubtful_values, screen_lab
from nirmill_training.tasks.regression.uncertainty import (
    Uncertainty,
    estimate_uncertainty,
    halves_schemes,
    harvest_scheme,
)
from nirmill_training.tasks.task import NoSkillError
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guard_limits import DISTANCES, limits_from, ordinary_from
from nirmill_training.validation.metrics import has_skill, rms
from nirmill_training.validation.nested import (
    MIN_GROUPS,
    MIN_SAMPLES,
    Examples,
    Trial,
    run_trials,
    side_schemes,
)
from nirmill_training.wording import figure


@dataclass(frozen=True)
class Calibration:
    """A model, and the held-out predictions that judge it.

    Attributes
    ----------
    data : the rows that were learnt from
    method : the chosen one
    trials : the chosen method first, then those tried beside it
    distances : each row's held-out guard distances
    """

    data: Dataset
    targets: Sequence[Target]
    method: RegressionMethod
    trials: list[Trial]
    folds: list[Split]
    model: RegressionModel
    distances: Floats
    uncertainty: Uncertainty
    suspects: list[Suspect]


def calibrate(
    data: Dataset,
    targets: Sequence[Target],
    methods: Sequence[RegressionMethod],
    n_folds: int | None = None,
) -> Calibration:
    """Screen, fit and validate. The first method is the model's; the others are for comparison.

    Raises
    ------
    NoSkillError
        If a fitted target's held-out predictions do not beat its mean.
    """
    seed = methods[0].seed
    # Scans without lab values teach nothing, so they must not widen what the guards accept.
    data = data.with_lab_values()
    _require_samples(data, targets)
    screened = screen_scans(data, seed)
    _require_samples(screened.data, targets)
    data, mistyped = screen_lab(screened.data, seed)
    methods[0].rehearse(data)

    folds = grouped_folds(data.groups, n_folds or _usual_folds(n_groups(data.groups)), seed)
    others = {*data.targets, *harvest_columns(data.scans.columns)}
    columns = {name: it for name, it in data.scans.columns.items() if name not in others}
    columns[harvest_scheme(data)] = harvests_checked_by(data.whens)
    schemes = side_schemes(columns, data.groups, seed) | halves_schemes(data, seed)
    examples = Examples(data.absorbance, data.lab, data.groups, data.repeats)
    trials = run_trials(examples, methods, folds, schemes)
    held_out = trials[0].held_out
    _require_skill(data, held_out)

    lab = reported(targets, data.lab)
    errors = reported(targets, held_out) - lab
    margin = RANGE_MARGIN * np.array([rms(column) for column in errors.T])
    stage = RegressionStage(
        limits_from(screened.distances),
        mixing(targets),
        bias=np.zeros(len(targets)),
        width_floor=np.zeros(len(targets)),
        width_slopes=np.zeros((len(DISTANCES), len(targets))),
        lowest=np.nanmin(lab, axis=0) - margin,
        highest=np.nanmax(lab, axis=0) + margin,
    )
    uncertainty = estimate_uncertainty(data, targets, screened.guard, folds, schemes, trials[0])
    model = RegressionModel(
        [choice.estimator for choice in trials[0].fitted],
        screened.guard,
        stage,
        uncertainty.stage(stage.limits, ordinary_from(screened.distances), len(data.targets)),
    )
    suspects = screened.suspects + mistyped + doubtful_values(data, held_out)
    return Calibration(
        data, targets, methods[0], trials, folds, model, screened.distances, uncertainty, suspects
    )


def _usual_folds(groups: int) -> int:
    """Leave one group out where groups are few; else use ten folds, or five for large sets."""
    return groups if groups <= 30 else 10 if groups <= 150 else 5


def _require_samples(data: Dataset, targets: Sequence[Target]) -> None:
    for target, values in zip(targets, reported(targets, data.lab).T, strict=True):
        known = np.isfinite(values)
        samples, groups = n_groups(data.repeats[known]), n_groups(data.groups[known])
        if samples < MIN_SAMPLES:
            raise InputError(
                "too_few_samples",
                "{origin}: {samples} samples have a usable scan and a value for '{name}'; "
                "at least {min_samples} are needed, and 50 or more are usual",
                origin=data.scans.origin,
                samples=samples,
                name=target.name,
                min_samples=MIN_SAMPLES,
            )
        if groups < MIN_GROUPS:
            raise InputError(
                "too_few_groups",
                "{origin}: {group_option} leaves {groups} groups with '{name}'; "
                "nested validation needs {min_groups}, so group more finely",
                origin=data.scans.origin,
                group_option=option("group"),
                groups=groups,
                name=target.name,
                min_groups=MIN_GROUPS,
            )
        if np.ptp(values[known]) == 0:
            raise NoSkillError(
                "constant_target",
                "{origin}: '{name}' is {value:g} in every row, so there is nothing to learn; "
                "add samples that differ",
                origin=data.scans.origin,
                name=target.name,
                value=values[known][0],
            )


def _require_skill(data: Dataset, held_out: Floats) -> None:
    for name, predicted, lab in zip(data.targets, held_out.T, data.lab.T, strict=True):
        if not has_skill(predicted, lab, data.repeats):
            raise NoSkillError(
                "no_skill",
                "{origin}: the model has no skill for '{name}', so it was not written: its "
                "held-out error is {error}, not clearly below the {spread} of always answering "
                "the mean. Check that the lab values belong to these scans, or add samples",
                origin=data.scans.origin,
                name=name,
                error=figure(rms(predicted - lab)),
                spread=figure(float(np.nanstd(lab))),
            )
