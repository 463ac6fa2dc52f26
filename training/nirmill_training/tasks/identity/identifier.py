"""A fitted identity model: each class's probability, and the distance from the likeliest one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.pipeline import Pipeline

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.estimators.discriminants import Discriminant, class_means
from nirmill_training.estimators.one_class import Gauss
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.graph.builder import Affine, Signal, side_by_side, through, total

# Keeps the logarithm finite for a scan that is exactly its class's mean.
_LEAST_DISTANCE = 1e-6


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
