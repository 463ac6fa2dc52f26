"""Nested validation: a method's whole search is repeated without the rows that judge it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nirmill_drivers.arrays import Floats, Indices, Mask, Split
from nirmill_training.parallel import run_all
from nirmill_training.validation.folds import grouped_folds, link, n_groups

MIN_SAMPLES = 8
MIN_GROUPS = 3
#: The scheme whose folds ignore the groups, which shows how much that would flatter the error.
UNGROUPED = "ungrouped"
_CONDITIONS = {"year", "harvest", "season", "batch", "instrument"}
_SIDE_FOLDS = 5


@dataclass(frozen=True)
class Examples:
    """The rows that a method learns from.

    Attributes
    ----------
    answers : each row's lab values, class number or whether it is genuine
    groups : no fold may part rows with the same number
    repeats : numbers the physical samples within the groups
    """

    absorbance: Floats
    answers: NDArray[Any]
    groups: Indices
    repeats: Indices

    def take(self, rows: Indices | Mask) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """A way to make a model, with the user's settings. ``name`` is as in ``--method``."""

    wavelengths_nm: Floats
    preprocess: tuple[str, ...] = ()
    seed: int = 0
    name: str = field(default="", kw_only=True)

    @property
    @abstractmethod
    def title(self) -> str:
        """Its name in a report."""

    @abstractmethod
    def learn(self, examples: Examples) -> Any:
        """Choose and fit, from these rows alone, a model with ``predict(absorbance)``."""


class Trial(NamedTuple):
    """A method's model of all rows, and its predictions for the rows that each fold held out.

    Attributes
    ----------
    held_out : (rows, outputs), with NaN for a row that no fold tests
    by_scheme : the same under each further scheme of folds
    """

    method: Method
    fitted: Any
    held_out: Floats
    by_scheme: dict[str, Floats]


def side_schemes(
    columns: Mapping[str, Sequence[str]], groups: Indices, seed: int
) -> dict[str, list[Split]]:
    """Return folds that ignore the groups, and folds that hold out whole years and the like."""
    schemes = {}
    if n_groups(groups) < 0.9 * len(groups):
        schemes[UNGROUPED] = grouped_folds(np.arange(len(groups)), _SIDE_FOLDS, seed)
    for name, cells in columns.items():
        if _CONDITIONS.intersection(re.split(r"[\W_]+", name.casefold())):
            conditions = link(cells)
            is_grouping = n_groups(link(conditions.tolist(), groups.tolist())) == n_groups(groups)
            if n_groups(conditions) > 1 and not is_grouping:
                schemes[name] = _without_condition(conditions, groups, seed)
    return {name: splits for name, splits in schemes.items() if splits}


def _without_condition(conditions: Indices, groups: Indices, seed: int) -> list[Split]:
    splits = []
    for others, test in grouped_folds(conditions, _SIDE_FOLDS, seed):
        # Samples scanned under both conditions must be unseen too, so take them half at a time.
        shared = np.isin(groups[others], groups[test]).mean() > 0.25
        for _, part in grouped_folds(groups[test], 2 if shared else 1, seed):
            train = others[~np.isin(groups[others], groups[test[part]])]
            # Training on a small remainder would measure the lack of samples, not the condition.
            if n_groups(groups[train]) >= max(MIN_SAMPLES, n_groups(groups) / 4):
                splits.append((train, test[part]))
    return splits


def run_trials(
    examples: Examples,
    methods: Sequence[Method],
    folds: Sequence[Split],
    schemes: Mapping[str, Sequence[Split]] | None = None,
) -> list[Trial]:
    """Fit each method on all rows and in each fold, and the first under the ``schemes`` too.

    All fits go into one pool of work.
    """
    rows, schemes = np.arange(len(examples.answers)), schemes or {}
    ungrouped = replace(examples, groups=rows, repeats=rows)
    jobs = [(method, examples, split) for method in methods for split in (None, *folds)]
    for scheme, splits in schemes.items():
        jobs += [(methods[0], ungrouped if scheme == UNGROUPED else examples, s) for s in splits]
    results = iter(run_all(_learn_and_predict, jobs, examples.absorbance.size))

    def gathered(splits: Sequence[Split]) -> Floats:
        return in_row_order([next(results) for _ in splits], splits, len(rows))

    trials = [Trial(method, next(results), gathered(folds), {}) for method in methods]
    trials[0].by_scheme.update({scheme: gathered(splits) for scheme, splits in schemes.items()})
    return trials


def _learn_and_predict(method: Method, examples: Examples, split: Split | None) -> Any:
    """Return the predictions for a split's test rows, or without a split the model itself."""
    if split is None:
        return method.learn(examples)
    train, test = split
    return method.learn(examples.take(train)).predict(examples.absorbance[test])


def in_row_order(results: Sequence[Floats], splits: Sequence[Split], n_rows: int) -> Floats:
    """Put each fold's results at its test rows."""
    ordered = np.full((n_rows, *results[0].shape[1:]), np.nan)
    for result, (_, test) in zip(results, splits, strict=True):
        ordered[test] = result
    return ordered
