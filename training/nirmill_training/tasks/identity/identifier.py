"""A fitted identity model, and the limits that its held-out predictions set."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.discriminants import Discriminant, class_means
from nirmill_training.estimators.one_class import Gauss
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.graph import Affine, Signal, side_by_side, through, total
from nirmill_training.model_file.output_stage import IdentityStage
from nirmill_training.tasks.identity.classes import class_sizes
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guard_limits import limits_from, tail_spreads
from nirmill_training.validation.intervals import LEVEL, exceedance_limit, samples_needed

# Keeps the logarithm finite for a scan that is exactly its class's mean.
_LEAST_DISTANCE = 1e-6
# The distance from a class decides what is unknown, so the guards only catch gross faults.
_GUARD_WIDENING = 3.0
# A class's own distances count as much as all classes' do once it has this many samples.
_SAMPLES_FOR_OWN_MIDDLE = 1
_SAMPLES_FOR_OWN_SPREAD = 20
# However accurate a model is on average, a class this likely is never ruled out.
_ALWAYS_A_CANDIDATE = 1 / 3


class Softmax(NamedTuple):
    """Turns scores into probabilities.

    Attributes
    ----------
    log_priors : (classes,)
    doubt : the share that is spread evenly, since n samples cannot prove an error rate below 1/n
    """

    log_priors: Floats
    doubt: float

    def probabilities(self, scores: Floats) -> Floats:
        sure = special.softmax(scores + self.log_priors, axis=-1)
        return np.asarray((1 - self.doubt) * sure + self.doubt / len(self.log_priors))

    def emit(self, scores: Affine) -> Affine:
        graph, n = scores.graph, len(self.log_priors)
        sure = graph.op("Softmax", (scores + Affine(graph, {}, self.log_priors)).emit(), axis=1)
        return Affine(graph, {sure: (1 - self.doubt) * np.eye(n)}, np.full(n, self.doubt / n))


class WeightedDiscriminant(NamedTuple):
    steps: Pipeline
    discriminant: Discriminant
    weight: float


class ClassDistance(NamedTuple):
    """The Mahalanobis distance from a class's mean, by the covariance within all classes.

    It takes in the whole spectrum, not only the directions that tell the known classes apart.
    """

    steps: Pipeline
    means: Floats
    gauss: Gauss

    @classmethod
    def fit(
        cls, recipe: Recipe, ridge: float, absorbance: Floats, classes: Indices
    ) -> ClassDistance:
        steps = recipe.pipeline().fit(absorbance)
        spectra = steps.transform(absorbance)
        means = class_means(spectra, classes)
        return cls(steps, means, Gauss(ridge=ridge, autoscale=True).fit(spectra - means[classes]))

    def measure(self, absorbance: Floats, classes: Indices) -> Floats:
        return self.gauss.measure(self.steps.transform(absorbance) - self.means[classes])

    def emit(self, signal: Signal, classes: str) -> str:
        graph = signal.graph
        spectra = through(self.steps, signal).emit()
        left = graph.op("Sub", spectra, graph.op("Gather", self.means, classes))
        return self.gauss.to_graph(Signal(graph, left)).emit()


@dataclass(frozen=True)
class Identifier:
    """Gives each class's probability, and the distance from the likeliest class."""

    members: list[WeightedDiscriminant]
    softmax: Softmax
    distances: list[ClassDistance]
    settings: dict[str, Any]

    def predict(self, absorbance: Floats) -> Floats:
        """Return (scans, classes + 1): the probabilities, then the distances' geometric mean."""
        spectra = {it.steps: it.steps.transform(absorbance) for it in self.members}
        scores = [it.weight * it.discriminant.scores(spectra[it.steps]) for it in self.members]
        probabilities = self.softmax.probabilities(np.sum(scores, axis=0))
        likeliest = probabilities.argmax(axis=1)
        distances = np.hstack([each.measure(absorbance, likeliest) for each in self.distances])
        mean = np.exp(np.log(distances + _LEAST_DISTANCE).mean(axis=1))
        return np.column_stack([probabilities, mean])

    def to_graph(self, signal: Signal) -> Affine:
        graph, unit = signal.graph, np.eye(len(self.softmax.log_priors))
        parts = [
            it.discriminant.to_graph(through(it.steps, signal)) @ (it.weight * unit)
            for it in self.members
        ]
        probabilities = self.softmax.emit(total(parts))
        likeliest = graph.op("ArgMax", probabilities.emit(), axis=1, keepdims=0)
        distances = graph.concat(*(each.emit(signal, likeliest) for each in self.distances))
        mean = graph.geometric_mean(graph.op("Add", distances, _LEAST_DISTANCE))
        return side_by_side([probabilities, Affine.of(graph, mean)])


def fit_stage(
    held_out: Floats, guard_distances: Floats, classes: Indices, groups: Indices
) -> IdentityStage:
    """Set the limits from held-out (rows, classes + 1) predictions and guard distances."""
    members = [classes == number for number in range(held_out.shape[1] - 1)]
    # A small class may lie far from the centre of all, and is no outlier for that.
    typical = np.max([np.median(guard_distances[rows], axis=0) for rows in members], axis=0)
    stage = IdentityStage(
        _GUARD_WIDENING * np.maximum(limits_from(guard_distances), 2 * typical),
        np.ones(1),
        _class_limits(held_out[:, -1], classes, groups),
    )
    is_ok = stage.apply(held_out, guard_distances)["flags"][:, 0] == 0
    # Outliers have no candidates, so they use up part of the share that may be missed.
    may_miss = max(is_ok.mean() - LEVEL, (1 - LEVEL) / 2)
    least = _least_probability(held_out[is_ok, :-1], classes[is_ok], groups[is_ok], may_miss)
    return replace(stage, least_probability=np.array([least]))


def _class_limits(distances: Floats, classes: Indices, groups: Indices) -> Floats:
    """Extend the bulk of each class's distances to a limit. Small classes lean on the others."""
    logs, numbers = np.log(distances), range(classes.max() + 1)
    sizes = class_sizes(classes, groups)
    middles, uppers = np.transpose([np.quantile(logs[classes == n], [0.5, 0.9]) for n in numbers])

    def pooled(own: Floats, overall: float, n_alike: int) -> Floats:
        return np.asarray((sizes * own + n_alike * overall) / (sizes + n_alike))

    usual_rise = float(np.quantile(logs - middles[classes], 0.9))
    spreads = pooled(uppers - middles, usual_rise, _SAMPLES_FOR_OWN_SPREAD) / special.ndtri(0.9)
    middles = np.maximum(middles, pooled(middles, np.median(middles), _SAMPLES_FOR_OWN_MIDDLE))
    n_spreads = tail_spreads(sizes.sum()) * np.sqrt(1 + 1 / sizes)
    return np.asarray(np.exp(middles + n_spreads * np.maximum(spreads, 0.1)))


def _least_probability(
    probabilities: Floats, classes: Indices, groups: Indices, may_miss: float
) -> float:
    """Split conformal prediction: Sadinle, Lei and Wasserman, JASA 114:223."""
    own = probabilities[np.arange(len(classes)), classes]
    surprise = np.where(probabilities.argmax(axis=1) == classes, 1, 1 / own)
    least = 1 / exceedance_limit(surprise, groups, may_miss)
    has_enough = n_groups(groups) >= samples_needed(may_miss)
    return min(least, _ALWAYS_A_CANDIDATE if has_enough else 1 - LEVEL)
