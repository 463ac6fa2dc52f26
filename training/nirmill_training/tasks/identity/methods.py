"""The identity methods: which discriminants each tries, and how held-out samples weigh them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators import discriminants
from nirmill_training.estimators.discriminants import Discriminant
from nirmill_training.estimators.one_class import channel_spreads
from nirmill_training.estimators.recipes import Recipe, fitting_windows
from nirmill_training.estimators.spanning import principal_axes
from nirmill_training.tasks.identity.classes import class_folds
from nirmill_training.tasks.identity.identifier import (
    ClassDistance,
    Identifier,
    Softmax,
    WeightedDiscriminant,
)
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.nested import Examples, Method, in_row_order

#: Fits a path of discriminants to (points, classes).
Family: TypeAlias = Callable[[Floats, Indices], list[Discriminant]]

_INNER_FOLDS = 10
_MOST_AXES = 60
#: The recipes that measure how far a scan is from its class, each with its ridge.
_DISTANCE_RIDGES = {"d1:15": 0.01, "d2:25,snv": 0.01, "snv": 0.001}
# A mean spectrum that changes sign more often than this is a derivative. SNV alone seldom does.
_MOST_CROSSINGS = 3
# Multiples of the factor at which the two likeliest classes' scores typically differ by 1.
_SHARPNESS = 2.0 ** np.arange(-2, 6.1, 1)
_FINE_SHARPNESS = 2.0 ** np.arange(-1, 1.6, 0.125)
# Tuning on more rows than this changes nothing, and takes long.
_MOST_SCORED = 1000


class Candidate(NamedTuple):
    """The best setting of one family on one recipe.

    Attributes
    ----------
    held_out : (scored rows, classes), already multiplied by ``sharpness``
    """

    recipe: Recipe
    discriminant: Discriminant
    sharpness: float
    held_out: Floats
    loss: float
    settings: dict[str, Any]


class LogLoss:
    """Judges the held-out scores of its ``rows``. A sample counts once, however many its scans."""

    def __init__(self, examples: Examples, splits: Sequence[Split], with_priors: bool) -> None:
        self.n_groups = n_groups(examples.groups)
        _, sample_of, scans = np.unique(examples.repeats, return_inverse=True, return_counts=True)
        weights = 1 / scans[sample_of]
        log_priors = np.log(np.bincount(examples.answers, weights)) * with_priors
        self.softmax = Softmax(log_priors, doubt=1 / (self.n_groups + 2))
        tested = np.sort(np.concatenate([test for _, test in splits]))
        self.rows = tested[:: len(tested) // _MOST_SCORED + 1]
        self._classes = examples.answers[self.rows]
        self._weights = weights[self.rows] / weights[self.rows].sum()

    def __call__(self, scores: Floats) -> Floats:
        """Reduce (..., rows, classes) to (...)."""
        own = self.softmax.probabilities(scores)[..., np.arange(len(self.rows)), self._classes]
        return np.asarray(-np.log(own) @ self._weights)

    def sharpened(self, scores: Floats, factors: Floats) -> Floats:
        """Return the loss for each factor. Without the penalty, perfect scores would never stop."""
        penalties = np.log(factors) ** 2 / (8 * self.n_groups)
        return np.array([self(f * scores) + it for f, it in zip(factors, penalties, strict=True)])


class IdentityMethod(Method):
    """Tunes families of discriminants on each recipe, and blends them by their held-out loss."""

    #: With windows for 200 channels. The second are for spectra that are already derivatives.
    default_recipes: ClassVar[tuple[str, ...]]
    derivative_recipes: ClassVar[tuple[str, ...]]
    #: Whether channels are brought to unit variance, and whether scores lack the class sizes.
    autoscales: ClassVar[bool]
    needs_priors: ClassVar[bool]
    #: The setting that changes along a family's path, and its values.
    path: ClassVar[tuple[str, Sequence[float]]]

    @abstractmethod
    def families(self, n_classes: int) -> list[tuple[Family, dict[str, Any]]]:
        """Return what to try on each recipe, each with its settings for the card."""

    @abstractmethod
    def shares(self, losses: Floats, n_groups: int) -> Floats:
        """Return each candidate's share in the model."""

    def recipes(self, absorbance: Floats) -> list[Recipe]:
        crossings = np.count_nonzero(np.diff(absorbance.mean(axis=0) > 0))
        defaults = self.derivative_recipes if crossings > _MOST_CROSSINGS else self.default_recipes
        asked = [Recipe.parse(text, self.wavelengths_nm) for text in self.preprocess]
        return asked or [self._built_in(text) for text in defaults]

    def learn(self, examples: Examples) -> Identifier:
        absorbance, classes = examples.absorbance, examples.answers
        splits = class_folds(examples.groups, classes, _INNER_FOLDS, self.seed)
        loss = LogLoss(examples, splits, self.needs_priors)
        recipes = self.recipes(absorbance)
        candidates = [
            each for recipe in recipes for each in self._tune(recipe, examples, splits, loss)
        ]
        shares = self.shares(np.array([each.loss for each in candidates]), loss.n_groups)
        blend = np.tensordot(shares, [each.held_out for each in candidates], 1)
        sharpness = _FINE_SHARPNESS[loss.sharpened(blend, _FINE_SHARPNESS).argmin()]
        used = [(it, share) for it, share in zip(candidates, shares.tolist(), strict=True) if share]
        steps = {it.recipe: it.recipe.pipeline().fit(absorbance) for it, _ in used}
        return Identifier(
            [
                WeightedDiscriminant(
                    steps[it.recipe], it.discriminant, share * it.sharpness * sharpness
                )
                for it, share in used
            ],
            loss.softmax,
            [
                ClassDistance.fit(self._built_in(text), ridge, absorbance, classes)
                for text, ridge in _DISTANCE_RIDGES.items()
            ],
            {"members": [it.settings | {"share": round(share, 3)} for it, share in used]},
        )

    def _built_in(self, text: str) -> Recipe:
        return Recipe.parse(fitting_windows(text, len(self.wavelengths_nm)), self.wavelengths_nm)

    def _tune(
        self, recipe: Recipe, examples: Examples, splits: Sequence[Split], loss: LogLoss
    ) -> list[Candidate]:
        spectra, classes = recipe.apply(examples.absorbance), examples.answers
        centre = spectra.mean(axis=0)
        spread = channel_spreads(spectra) if self.autoscales else np.ones(len(centre))
        axes = principal_axes((spectra - centre) / spread, _MOST_AXES)[0] / spread[:, None]
        points = (spectra - centre) @ axes
        candidates = []
        for family, settings in self.families(n_groups(classes)):
            paths = [(family(points[train], classes[train]), test) for train, test in splits]
            by_fold = [
                np.stack([it.scores(points[test]) for it in path], 1) for path, test in paths
            ]
            scores = in_row_order(by_fold, splits, len(points))[loss.rows].swapaxes(0, 1)
            # At these factors, the two likeliest classes' scores typically differ by 1.
            leading = np.sort(scores)[..., -2:]
            units = 1 / (np.median(leading[..., 1] - leading[..., 0], axis=1) + 1e-100)
            losses = loss.sharpened(scores * units[:, None, None], _SHARPNESS)
            factor, step = divmod(int(losses.argmin()), losses.shape[1])
            sharpness = float(_SHARPNESS[factor] * units[step])
            chosen = {"preprocess": recipe.text, **settings, self.path[0]: self.path[1][step]}
            discriminant = family(points, classes)[step].after(centre, axes)
            held_out = sharpness * scores[step]
            candidates.append(
                Candidate(recipe, discriminant, sharpness, held_out, losses.min(), chosen)
            )
        return candidates


def _with_subclasses(n_clusters: int, points: Floats, classes: Indices) -> list[Discriminant]:
    subclasses = classes
    if n_clusters:
        subclasses = discriminants.find_subclasses(points, classes, n_clusters)
    return discriminants.ridge_lda(points, classes, subclasses)


class RidgeBlend(IdentityMethod):
    title = "Blend of ridge discriminants"
    default_recipes = ("raw", "d1:7", "snv,d1:15", "d2:25")
    # Further derivatives bury the broad bands under noise; integrals bring those bands back.
    derivative_recipes = ("raw", "d1:7", "integral,snv", "integral,integral")
    autoscales = needs_priors = True
    path = ("ridge", discriminants.RIDGES.tolist())

    def families(self, n_classes: int) -> list[tuple[Family, dict[str, Any]]]:
        counts = (0, n_classes, 3 * n_classes // 2 + 2)
        return [(partial(_with_subclasses, n), {"clusters": n or None}) for n in counts]

    def shares(self, losses: Floats, n_groups: int) -> Floats:
        # A loss is known to about 1/sqrt(n), so candidates within that of the best count alike.
        weights = np.exp((losses.min() - losses) * np.sqrt(n_groups))
        weights[weights < 0.05] = 0
        return np.asarray(weights / weights.sum())


class PLSDA(IdentityMethod):
    title = "PLS-DA"
    default_recipes = derivative_recipes = (*RidgeBlend.default_recipes, "snv", "d1:15")
    autoscales = needs_priors = False
    path = ("components", range(1, discriminants.MAX_COMPONENTS + 1))

    def families(self, n_classes: int) -> list[tuple[Family, dict[str, Any]]]:
        return [(discriminants.pls_da, {})]

    def shares(self, losses: Floats, n_groups: int) -> Floats:
        return np.asarray(np.eye(len(losses))[losses.argmin()])


METHODS: dict[str, type[IdentityMethod]] = {"auto": RidgeBlend, "plsda": PLSDA}
