"""The calibration methods. A new one is a `RegressionMethod`, and an entry in `METHODS`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.gaussian_process.blend import GaussianProcessBlend, default_members
from nirmill_training.estimators.gaussian_process.member import Member
from nirmill_training.estimators.gaussian_process.views import View
from nirmill_training.estimators.network import Network
from nirmill_training.estimators.own import OwnModel, failures_named, steps_of, title_of
from nirmill_training.estimators.pls import PLS, SynergyIntervalPLS, channels_of, combinations
from nirmill_training.estimators.recipes import SEARCHED, Recipe, choose_recipes
from nirmill_training.validation.folds import equal_blanks, grouped_folds, n_groups
from nirmill_training.validation.nested import MIN_GROUPS, Examples, Method

INNER_FOLDS = 10
# The network's weight decays, and the folds that choose among them.
_DECAYS = (1.0, 0.1, 0.01, 0.001)
_DECAY_FOLDS = 4
# For a user's own method: the scans that its graph is compared on, and that a trial fit takes.
_EXAMPLES = 30
_REHEARSED_SCANS = 200
_SEARCH_FOLDS = 5
# The characters of each step's description in the card.
_MOST_DESCRIBED = 500


@dataclass(frozen=True)
class Choice:
    """The model that a search settled on for one target.

    Attributes
    ----------
    estimator : fitted on raw absorbance; has ``predict`` and can enter the graph
    settings : what was chosen, for the card; ``bands_nm`` where intervals were
    error_by_components : the search's own RMSECV, where there are components
    """

    estimator: Any
    recipe: Recipe
    settings: dict[str, Any]
    error_by_components: Floats | None = None


class Choices(list[Choice | None]):
    """One model for each target; None where too few of the rows had a lab value."""

    def predict(self, absorbance: Floats) -> Floats:
        blank = np.full(len(absorbance), np.nan)
        return np.column_stack([it.estimator.predict(absorbance) if it else blank for it in self])


@dataclass(frozen=True, eq=False)
class RegressionMethod(Method):
    """A search that ends in one pipeline for each target."""

    n_intervals: int = 20
    n_combined: int = 3

    @property
    def recipes(self) -> list[Recipe]:
        return choose_recipes(self.preprocess, SEARCHED, self.wavelengths_nm)

    def layout(self) -> tuple[int, int]:
        """Return the number of intervals to search, and how many of them one model uses."""
        return 1, 1

    def check(self) -> None:
        """Refuse settings that cannot work on this axis, before any long work."""
        for recipe in self.recipes:
            combinations(len(recipe.kept(self.wavelengths_nm)), *self.layout())

    def rehearse(self, data: Dataset) -> None:
        """Refuse a method whose model could not be exported, before any long work."""

    def learn(self, examples: Examples) -> Choices:
        """Fit every target on the rows that have its value. Those on equal rows share a search."""
        choices: dict[int, Choice] = {}
        for known, targets in equal_blanks(examples.answers):
            rows = examples.take(known)
            if n_groups(rows.groups) >= MIN_GROUPS - 1:
                fitted = self.fit(
                    rows.absorbance, rows.answers[:, targets], rows.groups, rows.repeats
                )
                choices.update(zip(targets, fitted, strict=True))
        return Choices(map(choices.get, range(examples.answers.shape[1])))

    @abstractmethod
    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        """Search and fit each column of ``lab``, which has no blanks."""


class GaussianProcesses(RegressionMethod):
    title = "Blend of Gaussian processes"

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        axis = self.wavelengths_nm
        members = [
            Member((text,), n_intervals) for text in self.preprocess for n_intervals in (1, 8, 20)
        ] or default_members(len(axis))
        choices = []
        views: dict[str, View] = {}
        for values in lab.T:
            blend = GaussianProcessBlend(members, axis, self.seed).fit(
                absorbance, values, groups, repeats, views
            )
            leading = members[int(np.argmax(blend.weights_))]
            described = [
                {"preprocess": member.recipes, "intervals": member.n_intervals, "share": share}
                for member, share in zip(members, blend.weights_.round(3).tolist(), strict=True)
            ]
            recipe = Recipe.parse(leading.recipes[-1], axis)
            choices.append(Choice(blend, recipe, {"members": described}))
        return choices


def search_intervals(
    spectra: Floats,
    lab: Floats,
    splits: Sequence[Split],
    n_intervals: int = 1,
    n_combined: int = 1,
    max_components: int = 20,
) -> SynergyIntervalPLS:
    """Cross-validate PLS on preprocessed spectra, by default with all of their channels."""
    # Samples that a fold holds, less one for the mean and one for the error.
    n_components = max(1, min(max_components, min(len(train) for train, _ in splits) - 2))
    search = SynergyIntervalPLS(n_intervals, n_combined, n_components, splits, n_combined > 1)
    return search.fit(spectra, lab)


class FullPLS(RegressionMethod):
    """Chooses the recipe, the intervals and the number of components by cross-validation."""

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
            search = search_intervals(
                spectra, lab[:, targets], splits, *self.layout(), self.max_components
            )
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
    title = "Interval PLS"
    max_components = 10

    def layout(self) -> tuple[int, int]:
        return self.n_intervals, 1


class SynergyPLS(FullPLS):
    """Searches all combinations, for each target's most promising recipes."""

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
            searches = [
                search_intervals(spectra, lab, splits, n, 1, self.max_components) for n in counts
            ]
            errors.append(np.min([it.rmsecv_.min(axis=(0, 2)) for it in searches], axis=0))
        best = np.argsort(errors, axis=0)[: self.shortlisted]
        return {recipes[i]: np.flatnonzero((best == i).any(axis=0)) for i in np.unique(best)}


class NeuralNetwork(RegressionMethod):
    """Chooses the recipe and the weight decay by cross-validation."""

    title = "Neural network"

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        recipes = self.recipes
        # PLS ranks the recipes in a hundredth of the time that networks would take.
        splits = grouped_folds(groups, INNER_FOLDS, self.seed)
        searches = (search_intervals(each.apply(absorbance), lab, splits) for each in recipes)
        errors = [search.rmsecv_.min(axis=(0, 2)) for search in searches]
        splits = grouped_folds(groups, _DECAY_FOLDS, self.seed)
        return [
            self._fit_one(recipes[best], absorbance, values, splits)
            for best, values in zip(np.argmin(errors, axis=0), lab.T, strict=True)
        ]

    def _fit_one(
        self, recipe: Recipe, absorbance: Floats, values: Floats, splits: list[Split]
    ) -> Choice:
        errors = np.zeros(len(_DECAYS))
        for train, test in splits:
            spectra = recipe.apply(absorbance, train)
            for index, decay in enumerate(_DECAYS):
                net = Network(alpha=decay, n_starts=1, max_iter=200, random_state=self.seed)
                predicted = net.fit(spectra[train], values[train]).predict(spectra[test])
                errors[index] += np.sum((predicted - values[test]) ** 2)
        net = Network(alpha=_DECAYS[errors.argmin()], random_state=self.seed)
        settings = {"preprocess": recipe.text, "weight_decay": net.alpha, "starts": net.n_starts}
        return Choice(recipe.pipeline(net).fit(absorbance, values), recipe, settings)


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnMethod(RegressionMethod):
    """A user's scikit-learn regressor or pipeline. A clone is fitted for each target and fold."""

    estimator: Any

    @property
    def title(self) -> str:
        return title_of(self.estimator)

    @property
    def recipes(self) -> list[Recipe]:
        return [Recipe.parse(text, self.wavelengths_nm) for text in self.preprocess or ["raw"]]

    def check(self) -> None:
        is_estimator = not isinstance(self.estimator, type) and hasattr(
            self.estimator, "__sklearn_tags__"
        )
        if not (is_estimator and is_regressor(self.estimator)):
            raise InputError(
                "not_a_regressor",
                "a method is a name, or a scikit-learn regressor or a pipeline that ends in one, "
                "such as Ridge(); not {given:.80}",
                given=repr(self.estimator),
            )
        if len(self.recipes) > 1:
            raise InputError(
                "own_with_recipes",
                "a method of your own takes one recipe in {preprocess_option}; to search several, "
                "put them in its pipeline",
                preprocess_option=option("preprocess"),
            )

    def rehearse(self, data: Dataset) -> None:
        rows = np.flatnonzero(np.isfinite(data.lab[:, 0]))
        few = data.take(rows[:: len(rows) // _REHEARSED_SCANS + 1])
        [choice] = self.fit(few.absorbance, few.lab[:, :1], few.groups, few.repeats)
        choice.estimator.try_export()

    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        [recipe], choices = self.recipes, []
        examples = absorbance[:: len(absorbance) // _EXAMPLES + 1]
        for values in lab.T:
            pipeline = make_pipeline(recipe.pipeline(), self._prepared(groups))
            with failures_named(pipeline, len(values)):
                pipeline.fit(absorbance, values)
            steps = (" ".join(repr(it).split())[:_MOST_DESCRIBED] for it in steps_of(pipeline))
            settings = {"steps": "; ".join(steps)}
            choices.append(Choice(OwnModel(pipeline, examples), recipe, settings))
        return choices

    def _prepared(self, groups: Indices) -> Any:
        """Seed what is unseeded, and keep each sample's scans together in the searches' folds."""
        estimator = clone(self.estimator)
        unseeded = [
            name
            for name, it in estimator.get_params().items()
            if name.split("__")[-1] == "random_state" and it is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, self.seed))
        for search in (it for it in steps_of(estimator) if "cv" in it.get_params(deep=False)):
            if n_groups(groups) < len(groups) or "Group" in type(search.cv).__name__:
                n = search.cv if isinstance(search.cv, int) else getattr(search.cv, "n_splits", 0)
                search.set_params(cv=grouped_folds(groups, n or _SEARCH_FOLDS, self.seed))
        return estimator


METHODS: dict[str, type[RegressionMethod]] = {
    "auto": GaussianProcesses,
    "pls": FullPLS,
    "ipls": IntervalPLS,
    "sipls": SynergyPLS,
    "ann": NeuralNetwork,
}
