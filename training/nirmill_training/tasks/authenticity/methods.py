"""The one-class methods: which detectors each tries, and how they are joined into one score.

The score's limit of 1 comes from leave-sample-out distances. Known fakes choose among candidates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline

from nirmill_drivers.arrays import Floats, Indices, Mask, Split
from nirmill_training.estimators.one_class import DDSIMCA, KNNDD, SVDD, Detector, Gauss
from nirmill_training.estimators.pls import PLS
from nirmill_training.estimators.recipes import Recipe, choose_recipes, fitting_windows
from nirmill_training.graph import Affine, Signal, through
from nirmill_training.tasks.regression.methods import FullPLS
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.intervals import exceedance_limit
from nirmill_training.validation.nested import Examples, Method, in_row_order

# The discriminant's weight beside the distances, and the most that it adds to their logarithm.
_BOOST_WEIGHT = 1.5
_MOST_LOG_FACTOR = 3.0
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


class Part(NamedTuple):
    """An unfitted detector, and the preprocessing before it."""

    recipe: Recipe
    detector: Detector

    def fit(self, genuine: Floats, groups: Indices) -> Pipeline:
        pipeline = self.recipe.pipeline(clone(self.detector))
        return pipeline.fit(genuine, **{f"{pipeline.steps[-1][0]}__groups": groups})

    def held_out(self, genuine: Floats, groups: Indices, splits: Sequence[Split]) -> Floats:
        shared = None if self.recipe.learns else self.recipe.apply(genuine)
        detector, distances = clone(self.detector), []
        for train, test in splits:
            spectra = self.recipe.apply(genuine, train) if shared is None else shared
            distances.append(detector.learn(spectra[train], groups[train]).measure(spectra[test]))
        return in_row_order(distances, splits, len(genuine))


@dataclass(frozen=True)
class DiscriminantBoost:
    """Raises the score of a scan that leans towards known fakes, and never lowers one."""

    discriminant: Any
    middle: float
    rate: float

    @classmethod
    def scaled(cls, discriminant: Any, fakeness: Floats, distances: Floats) -> DiscriminantBoost:
        """Weigh it against the distances by how much each varies among held-out genuine scans."""
        middle, upper = np.quantile(fakeness, [0.5, 0.9]).tolist()
        rise = np.ptp(np.log(np.quantile(distances, [0.5, 0.9])))
        return cls(discriminant, middle, _BOOST_WEIGHT * float(rise) / (upper - middle + 1e-12))

    def factor(self, fakeness: Floats) -> Floats:
        return np.exp(np.clip((fakeness - self.middle) * self.rate, 0, _MOST_LOG_FACTOR))[:, None]

    def emit_factor(self, signal: Signal) -> str:
        graph = signal.graph
        centred = through(self.discriminant, signal) + Affine(graph, {}, np.array([-self.middle]))
        exponent = (centred @ np.array([[self.rate]])).emit()
        return graph.op("Exp", graph.op("Min", graph.op("Max", exponent, 0.0), _MOST_LOG_FACTOR))


@dataclass
class Scorer:
    """The score is the largest distance, each first brought to the first one's scale.

    One detector may give two distances; several detectors give their geometric mean.
    """

    pipelines: list[Pipeline]
    settings: dict[str, Any]
    boost: DiscriminantBoost | None = None
    slopes: Floats = field(default_factory=lambda: np.ones(1))
    offsets: Floats = field(default_factory=lambda: np.zeros(1))

    def set_limit(self, held_out: Floats, groups: Indices, false_reject_rate: float) -> None:
        """Scale so that this share of new genuine samples scores above 1."""
        middle, upper = np.quantile(held_out, [0.5, 0.9], axis=0)
        rise = upper - middle + 1e-3 * middle
        self.slopes = rise[0] / rise
        self.offsets = middle[0] - middle * self.slopes
        limit = exceedance_limit(self.score(held_out), groups, false_reject_rate)
        self.slopes, self.offsets = self.slopes / limit, self.offsets / limit

    def distances(self, absorbance: Floats) -> Floats:
        distances = geometric_mean([pipeline.transform(absorbance) for pipeline in self.pipelines])
        if self.boost is None:
            return distances
        return distances * self.boost.factor(self.boost.discriminant.predict(absorbance))

    def score(self, distances: Floats) -> Floats:
        return np.asarray((distances * self.slopes + self.offsets).max(axis=1))

    def predict(self, absorbance: Floats) -> Floats:
        return self.score(self.distances(absorbance))

    def to_graph(self, signal: Signal) -> Affine:
        graph = signal.graph
        distances = graph.concat(*(through(each, signal).emit() for each in self.pipelines))
        if len(self.pipelines) > 1:
            distances = graph.geometric_mean(distances)
        if self.boost is not None:
            distances = graph.op("Mul", distances, self.boost.emit_factor(signal))
        scaled = graph.op("Gemm", distances, np.diag(self.slopes), self.offsets)
        return Affine.of(graph, graph.reduce("ReduceMax", scaled))


def geometric_mean(distances: Sequence[Floats]) -> Floats:
    """Blend several detectors' distances. Those of a single one stay exactly as they are."""
    if len(distances) == 1:
        return distances[0]
    return np.asarray(np.exp(np.mean(np.log(distances), axis=0)))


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
            # Its only candidate is tried once more, with a boost towards the known fakes.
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
        return choice.estimator, cross_val_predict(model, absorbance, labels, cv=splits, n_jobs=1)


def _share_caught(fake_scores: Floats) -> float:
    """Return the share of fakes rejected, with those near the limit counting in part."""
    return float(np.mean(np.clip(2 * fake_scores - 1.5, 0, 1)))


def _settings(parts: list[Part], fitted: Any) -> dict[str, Any]:
    settings = {
        "preprocess": [part.recipe.text for part in parts],
        "components": parts[0].detector.n_components or "all channels",
    }
    return settings | {"kernel_width": fitted.width_} if isinstance(fitted, SVDD) else settings
