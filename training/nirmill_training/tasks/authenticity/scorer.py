"""Joins detectors into one score, whose limit of 1 comes from leave-sample-out distances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_training.estimators.one_class import Detector
from nirmill_training.estimators.recipes import Recipe
from nirmill_training.graph.builder import Affine, Signal, through
from nirmill_training.validation.intervals import exceedance_limit
from nirmill_training.validation.nested import in_row_order

_BOOST_WEIGHT = 1.5
_MOST_LOG_FACTOR = 3.0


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
