"""Full-spectrum PLS, iPLS and siPLS: recipe, intervals and components by cross-validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators.pls import PLS, SynergyIntervalPLS, channels_of
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.tasks.regression.methods.base import Choice, Method
from nirmill_training.validation.folds import grouped_folds

INNER_FOLDS = 10


def recipe_rmsecv(
    recipe: Recipe,
    absorbance: Floats,
    lab: Floats,
    splits: Sequence[Split],
    n_intervals: int = 1,
    n_combined: int = 1,
    max_components: int = 20,
) -> Floats:
    """Return RMSECV as (combinations, targets, components)."""
    spectra = recipe.apply(absorbance)
    return _search(spectra, lab, splits, n_intervals, n_combined, max_components).rmsecv_


def _search(
    spectra: Floats,
    lab: Floats,
    splits: Sequence[Split],
    n_intervals: int,
    n_combined: int,
    max_components: int,
) -> SynergyIntervalPLS:
    # Samples that a fold holds, less one for the mean and one for the error.
    n_components = max(1, min(max_components, min(len(train) for train, _ in splits) - 2))
    search = SynergyIntervalPLS(n_intervals, n_combined, n_components, splits, n_combined > 1)
    return search.fit(spectra, lab)


class FullPLS(Method):
    name = "pls"
    title = "PLS on the whole spectrum"
    max_components = 20

    def shortlist(
        self, absorbance: Floats, lab: Floats, splits: list[Split]
    ) -> dict[Recipe, Indices]:
        """Return the recipes to search, each with the targets to search it for."""
        return dict.fromkeys(self.recipes, np.arange(lab.shape[1]))

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        splits = grouped_folds(groups, INNER_FOLDS, self.seed)
        tried: list[list[tuple[Recipe, SynergyIntervalPLS, int]]] = [[] for _ in lab.T]
        for recipe, targets in self.shortlist(absorbance, lab, splits).items():
            spectra = recipe.apply(absorbance)
            search = _search(spectra, lab[:, targets], splits, *self.layout(), self.max_components)
            for column, target in enumerate(targets):
                tried[target].append((recipe, search, column))
        best = [min(each, key=lambda it: it[1].rmsecv_[:, it[2]].min()) for each in tried]
        return [self._choice(*it, absorbance, y) for it, y in zip(best, lab.T, strict=True)]

    def _choice(
        self,
        recipe: Recipe,
        search: SynergyIntervalPLS,
        column: int,
        absorbance: Floats,
        values: Floats,
    ) -> Choice:
        """Make a pipeline of its own from what the search chose for one of its targets."""
        axis, intervals = recipe.kept(self.wavelengths_nm), search.intervals_[column]
        n_components = int(search.n_components_[column])
        model = PLS(n_components, channels_of(intervals, len(axis), search.n_intervals))
        settings: dict[str, Any] = {"preprocess": recipe.text, "components": n_components}
        if search.n_intervals > 1:
            parts = np.array_split(axis, search.n_intervals)
            settings["bands_nm"] = [parts[i][[0, -1]].round(2).tolist() for i in intervals]
        curve = min(search.rmsecv_[:, column], key=np.min)
        return Choice(recipe.pipeline(model).fit(absorbance, values), recipe, settings, curve)


class IntervalPLS(FullPLS):
    name = "ipls"
    title = "Interval PLS"
    max_components = 10

    def layout(self) -> tuple[int, int]:
        return self.n_intervals, 1


class SynergyPLS(FullPLS):
    """Searches all combinations, for each target's most promising recipes."""

    name = "sipls"
    title = "Synergy interval PLS"
    max_components = 10
    shortlisted = 2

    def layout(self) -> tuple[int, int]:
        return self.n_intervals, self.n_combined

    def shortlist(
        self, absorbance: Floats, lab: Floats, splits: list[Split]
    ) -> dict[Recipe, Indices]:
        if self.preprocess:
            return super().shortlist(absorbance, lab, splits)
        # Single intervals, and ones as wide as a combination, show which recipes hold promise.
        counts = {self.n_intervals, max(1, self.n_intervals // self.n_combined)}
        recipes, errors = self.recipes, []
        for recipe in recipes:
            spectra = recipe.apply(absorbance)
            searches = [_search(spectra, lab, splits, n, 1, self.max_components) for n in counts]
            errors.append(np.min([it.rmsecv_.min(axis=(0, 2)) for it in searches], axis=0))
        best = np.argsort(errors, axis=0)[: self.shortlisted]
        return {recipes[i]: np.flatnonzero((best == i).any(axis=0)) for i in np.unique(best)}
