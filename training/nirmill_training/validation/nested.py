"""Nested validation: a method's whole search is repeated without the rows that judge it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.data.dataset import Dataset
from nirmill_training.parallel import run_all
from nirmill_training.tasks.regression.methods import Choice, Method
from nirmill_training.validation.folds import grouped_folds, link, n_groups

MIN_SAMPLES = 8
MIN_GROUPS = 3
GROUPED = "grouped"
UNGROUPED = "ungrouped"
_CONDITIONS = {"year", "harvest", "season", "batch", "instrument"}
_SIDE_FOLDS = 5


@dataclass
class Trial:
    """One method's final models, and its held-out predictions (rows, fitted targets) by scheme."""

    method: Method
    choices: list[Choice] = field(default_factory=list)
    held_out: dict[str, Floats] = field(default_factory=dict)


def outer_folds(data: Dataset, n_folds: int | None, seed: int) -> list[Split]:
    """Leave one group out where groups are few; else use ten folds, or five for large sets."""
    n = n_groups(data.groups)
    return grouped_folds(data.groups, n_folds or (n if n <= 30 else 10 if n <= 150 else 5), seed)


def side_schemes(data: Dataset, seed: int) -> dict[str, list[Split]]:
    """Return folds that ignore the groups, and folds that hold out whole years and the like."""
    schemes = {}
    if n_groups(data.groups) < 0.9 * len(data):
        schemes[UNGROUPED] = grouped_folds(np.arange(len(data)), _SIDE_FOLDS, seed)
    for name, cells in data.scans.columns.items():
        if _CONDITIONS.intersection(re.split(r"[\W_]+", name.casefold())):
            conditions = link(cells)
            is_grouping = n_groups(link(conditions.tolist(), data.groups.tolist())) == n_groups(
                data.groups
            )
            if n_groups(conditions) > 1 and not is_grouping and name not in data.targets:
                schemes[name] = _without_condition(conditions, data.groups, seed)
    return {name: splits for name, splits in schemes.items() if splits}


def _without_condition(conditions: Indices, groups: Indices, seed: int) -> list[Split]:
    splits = []
    for others, test in grouped_folds(conditions, _SIDE_FOLDS, seed):
        # Samples scanned under both conditions must be unseen too, so take them half at a time.
        shared = np.isin(groups[others], groups[test]).mean() > 0.25
        for _, part in grouped_folds(groups[test], 2 if shared else 1, seed):
            train = others[~np.isin(groups[others], groups[test[part]])]
            # From a small remnant, the error would show only that the remnant is small.
            if n_groups(groups[train]) >= max(MIN_SAMPLES, n_groups(groups) / 4):
                splits.append((train, test[part]))
    return splits


def run_trials(data: Dataset, plans: Mapping[Method, Mapping[str, list[Split]]]) -> list[Trial]:
    """Fit each method on all rows and on every split of its schemes, all in one pool of work."""
    everything = np.arange(len(data))
    trials = [Trial(method) for method in plans]
    tasks = [
        (trial, scheme, split)
        for trial in trials
        for scheme, splits in {"": [(everything, everything[:0])], **plans[trial.method]}.items()
        for split in splits
    ]
    grouped, ungrouped = (data.groups, data.repeats), (everything, everything)
    jobs = [
        (
            trial.method,
            data.absorbance,
            data.lab,
            *(ungrouped if scheme == UNGROUPED else grouped),
            split,
        )
        for trial, scheme, split in tasks
    ]
    for (trial, scheme, (_, test)), result in zip(
        tasks, run_all(_fit_and_predict, jobs, data.absorbance.size), strict=True
    ):
        if isinstance(result, list):
            trial.choices = result
        else:
            trial.held_out.setdefault(scheme, np.full(data.lab.shape, np.nan))[test] = result
    return trials


def _fit_and_predict(
    method: Method, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices, split: Split
) -> Floats | list[Choice]:
    """Return predictions for ``test``, or the models themselves if it is empty."""
    train, test = split
    choices: dict[int, Choice] = {}
    # Targets with the same blanks share one search.
    patterns, pattern_of = np.unique(np.isfinite(lab[train]), axis=1, return_inverse=True)
    for index, known in enumerate(patterns.T):
        rows, targets = train[known], np.flatnonzero(pattern_of == index)
        if n_groups(groups[rows]) >= MIN_GROUPS - 1:
            fitted = method.fit(
                absorbance[rows], lab[np.ix_(rows, targets)], groups[rows], repeats[rows]
            )
            choices.update(zip(targets.tolist(), fitted, strict=True))
    if not len(test):
        return [choices[target] for target in range(lab.shape[1])]
    predicted = np.full((len(test), lab.shape[1]), np.nan)
    for target, choice in choices.items():
        predicted[:, target] = choice.estimator.predict(absorbance[test])
    return predicted
