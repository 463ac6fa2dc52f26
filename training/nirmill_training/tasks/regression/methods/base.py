"""What every calibration method is: a search that ends in one pipeline per target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.pls import combinations
from nirmill_training.estimators.recipes import SEARCHED, Recipe, choose_recipes
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.nested import MIN_GROUPS, Examples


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
class Method(ABC):
    """Everything that a method chooses, it chooses from the rows given to `learn`."""

    wavelengths_nm: Floats
    preprocess: tuple[str, ...] = ()
    seed: int = 0
    n_intervals: int = 20
    n_combined: int = 3

    name: ClassVar[str]
    title: ClassVar[str]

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

    def rehearse(self, data: Dataset) -> None:  # noqa: B027
        """Refuse a method whose model could not be exported, before any long work."""

    def learn(self, examples: Examples) -> Choices:
        """Fit every target on the rows that have its value. Equal blanks share one search."""
        choices: dict[int, Choice] = {}
        patterns, pattern_of = np.unique(np.isfinite(examples.answers), axis=1, return_inverse=True)
        for index, known in enumerate(patterns.T):
            rows, targets = examples.take(known), np.flatnonzero(pattern_of == index)
            if n_groups(rows.groups) >= MIN_GROUPS - 1:
                fitted = self.fit(
                    rows.absorbance, rows.answers[:, targets], rows.groups, rows.repeats
                )
                choices.update(zip(targets.tolist(), fitted, strict=True))
        return Choices(map(choices.get, range(examples.answers.shape[1])))

    @abstractmethod
    def fit(
        self, absorbance: Floats, lab: Floats, groups: Indices, repeats: Indices
    ) -> list[Choice]:
        """Search and fit each column of ``lab``, which has no blanks."""
