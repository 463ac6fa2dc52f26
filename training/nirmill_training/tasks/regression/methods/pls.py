"""Full-spectrum PLS, iPLS and siPLS: recipe, intervals and components by cross-validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators.pls.crossval import squared_errors
from nirmill_training.estimators.pls.estimators import PLS, channels_of, combinations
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
    """Return RMSECV as (combinations, targets, components), learning only inside each fold."""
    runs = [(split[0], [split]) for split in splits] if recipe.learns else [(slice(None), splits)]
    # Samples that a fold holds, less one for the mean and one for the error.
    n_components = max(1, min(max_components, min(len(train) for train, _ in splits) - 2))
    errors = []
    for train, folds in runs:
        spectra = recipe.apply(absorbance, train)
        searched = combinations(spectra.shape[1], n_intervals, n_combined)
        errors.append(squared_errors(spectra, lab, folds, n_intervals, searched, n_components))
    rmsecv: Floats = np.sqrt(np.sum(errors, axis=0) / len(lab))
    return rmsecv


class FullPLS(Method):
    name = "pls"
    title = "PLS on the whole spectrum"
    max_components = 20

    def shortlist(self, absorbance: Floats, lab: Floats, splits: list[Split]) -> list[Recipe]:
        return self.recipes

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        splits = grouped_folds(groups, INNER_FOLDS, self.seed)
        errors = {
            recipe: recipe_rmsecv(
                recipe, absorbance, lab, splits, *self.layout(), self.max_components
            )
            for recipe in self.shortlist(absorbance, lab, splits)
        }
        choices = []
        for target, values in enumerate(lab.T):
            recipe = min(errors, key=lambda recipe: errors[recipe][:, target].min())
            choices.append(self._refit(recipe, errors[recipe][:, target], absorbance, values))
        return choices

    def _refit(self, recipe: Recipe, rmsecv: Floats, absorbance: Floats, values: Floats) -> Choice:
        n_intervals, n_combined = self.layout()
        axis = recipe.kept(self.wavelengths_nm)
        best = rmsecv.min(axis=1).argmin()
        intervals = combinations(len(axis), n_intervals, n_combined)[best]
        n_components = int(rmsecv[best].argmin()) + 1
        model = PLS(n_components, channels_of(intervals, len(axis), n_intervals))
        parts = np.array_split(axis, n_intervals)
        settings: dict[str, Any] = {"preprocess": recipe.text, "components": n_components}
        if n_intervals > 1:
            settings["bands_nm"] = [parts[i][[0, -1]].round(2).tolist() for i in intervals]
        return Choice(
            recipe.pipeline(model).fit(absorbance, values), recipe, settings, rmsecv[best]
        )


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

    def shortlist(self, absorbance: Floats, lab: Floats, splits: list[Split]) -> list[Recipe]:
        recipes = self.recipes
        if self.preprocess:
            return recipes
        # Single intervals of the same total width cost a two-hundredth of the full search.
        widths = {self.n_intervals, max(1, self.n_intervals // self.n_combined)}
        promise = np.min(
            [
                [
                    recipe_rmsecv(recipe, absorbance, lab, splits, n, 1, 10).min(axis=(0, 2))
                    for recipe in recipes
                ]
                for n in widths
            ],
            axis=0,
        )
        return [recipes[i] for i in np.unique(promise.argsort(axis=0)[: self.shortlisted])]
