"""A user's own scikit-learn regressor or pipeline as a method."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.pipeline import make_pipeline

from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.estimators.own import OwnModel, failures_named, steps_of, title_of
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.tasks.regression.methods.base import Choice, Method
from nirmill_training.validation.folds import grouped_folds, n_groups

_EXAMPLES = 30
_REHEARSED_SCANS = 200
_SEARCH_FOLDS = 5
_MOST_DESCRIBED = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class Own(Method):
    """It is fitted afresh for each target and fold. The ``estimator`` itself stays as it is."""

    estimator: Any
    name: str = field()  # type: ignore[misc]

    @property
    def title(self) -> str:  # type: ignore[override]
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
