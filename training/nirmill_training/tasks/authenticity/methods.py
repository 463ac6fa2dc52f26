"""The one-class methods: which detectors each tries, and how known fakes choose among them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_training.estimators.one_class import DDSIMCA, KNNDD, SVDD, Gauss
from nirmill_training.estimators.pls import PLS
from nirmill_training.estimators.recipes import Recipe, choose_recipes, fitting_windows
from nirmill_training.tasks.authenticity.scorer import (
    DiscriminantBoost,
    Part,
    Scorer,
    geometric_mean,
)
from nirmill_training.tasks.regression.methods import FullPLS
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.nested import Examples, Method, in_row_order

DETECTORS: dict[str, Any] = {"svdd": SVDD, "knndd": KNNDD, "gauss": Gauss, "simca": DDSIMCA}
TITLES = {
    "auto": "Blend of Gaussian models",
    "svdd": "SVDD",
    "knndd": "KNNDD",
    "gauss": "Gauss",
    "simca": "DD-SIMCA",
}
#: Each recipe with its ridge. They are blended, since without fakes none can be chosen.
_BLEND = {"d1:15": 0.3, "d2:25,snv": 0.3, "snv": 0.01}
# Known fakes choose among these. Without them the first is used, as in the rice paper.
_RECIPES = ("snv", "d1:15", "snv,d1:15", "d2:25")
_MIN_FAKES = 5


@dataclass(frozen=True, eq=False)
class OneClassMethod(Method):
    """``n_components`` None means all channels."""

    n_components: int | None = 2
    false_reject_rate: float = 0.05

    @property
    def title(self) -> str:
        return TITLES[self.name]

    def candidates(self, has_fakes: bool) -> list[list[Part]]:
        """Return the models to try, each as the parts that it blends."""
        axis = self.wavelengths_nm
        if self.name == "auto":
            ridges = dict.fromkeys(self.preprocess, 0.1) or {
                fitting_windows(text, len(axis)): ridge for text, ridge in _BLEND.items()
            }
            parts = [
                Part(Recipe.parse(text, axis), Gauss(ridge=ridge, autoscale=True))
                for text, ridge in ridges.items()
            ]
            return [parts]
        recipes = choose_recipes(self.preprocess, _RECIPES, axis)
        detector = DETECTORS[self.name](self.n_components)
        return [[Part(recipe, detector)] for recipe in (recipes if has_fakes else recipes[:1])]

    def learn(self, examples: Examples) -> Scorer:
        """Describe the genuine rows. The others only help to choose, and never move the limit."""
        absorbance, is_genuine, groups = examples.absorbance, examples.answers, examples.groups
        genuine, own_groups = absorbance[is_genuine], groups[is_genuine]
        has_fakes = n_groups(groups[~is_genuine]) >= _MIN_FAKES
        n = n_groups(own_groups)
        splits = grouped_folds(own_groups, n if n <= 60 else 20 if n <= 300 else 10, self.seed)
        tried = []
        for parts in self.candidates(has_fakes):
            pipelines = [part.fit(genuine, own_groups) for part in parts]
            scorer = Scorer(pipelines, _settings(parts, pipelines[0][-1]))
            held_out = geometric_mean(
                [part.held_out(genuine, own_groups, splits) for part in parts]
            )
            scorer.set_limit(held_out, own_groups, self.false_reject_rate)
            if not has_fakes:
                return scorer
            fakes = scorer.distances(absorbance[~is_genuine])
            tried.append((_share_caught(scorer.score(fakes)), scorer))
        if self.name == "auto":
            discriminant, fakeness = self._discriminant(absorbance, is_genuine, groups)
            boost = DiscriminantBoost.scaled(discriminant, fakeness[is_genuine], held_out)
            boosted = Scorer(scorer.pipelines, scorer.settings | {"discriminant": True}, boost)
            factors = boost.factor(fakeness)
            boosted.set_limit(held_out * factors[is_genuine], own_groups, self.false_reject_rate)
            caught = _share_caught(boosted.score(fakes * factors[~is_genuine]))
            tried.append((caught, boosted))
        return max(tried, key=lambda trial: trial[0])[1]

    def _discriminant(
        self, absorbance: Floats, is_genuine: Mask, groups: Indices
    ) -> tuple[Any, Floats]:
        """Return PLS towards the known fakes, and each row's held-out prediction."""
        labels = (~is_genuine).astype(float)
        recipes = self.preprocess or [
            fitting_windows(text, absorbance.shape[1]) for text in _RECIPES
        ]
        search = FullPLS(self.wavelengths_nm, tuple(recipes), self.seed)
        choice = search.fit(absorbance, labels[:, None], groups, groups)[0]
        model = choice.recipe.pipeline(PLS(choice.settings["components"]))
        # Other folds than those that chose the settings.
        splits = grouped_folds(groups, 10, self.seed + 1)
        fakeness = [
            model.fit(absorbance[train], labels[train]).predict(absorbance[test])
            for train, test in splits
        ]
        return choice.estimator, in_row_order(fakeness, splits, len(labels))


def _share_caught(fake_scores: Floats) -> float:
    """Return the share of fakes rejected, with those near the limit counting in part."""
    return float(np.mean(np.clip(2 * fake_scores - 1.5, 0, 1)))


def _settings(parts: list[Part], fitted: Any) -> dict[str, Any]:
    settings = {
        "preprocess": [part.recipe.text for part in parts],
        "components": parts[0].detector.n_components or "all channels",
    }
    return settings | {"kernel_width": fitted.width_} if isinstance(fitted, SVDD) else settings
