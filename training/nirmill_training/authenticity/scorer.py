"""Joins detectors into one score, whose limit of 1 comes from leave-sample-out distances."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.authenticity.detectors import Detector
from nirmill_training.export.graph import Affine, Signal, side_by_side, through
from nirmill_training.folds import Split
from nirmill_training.intervals import exceedance_limit
from nirmill_training.recipes import Recipe


class Part(NamedTuple):
    recipe: Recipe
    detector: Detector

    def fit(self, genuine: Floats, groups: Indices) -> Pipeline:
        detector = clone(self.detector)
        pipeline = self.recipe.pipeline(detector)
        return pipeline.fit(genuine, **{f"{pipeline.steps[-1][0]}__groups": groups})

    def held_out(self, genuine: Floats, groups: Indices, splits: Sequence[Split]) -> Floats:
        shared = None if self.recipe.learns else self.recipe.apply(genuine)
        distances = []
        for train, test in splits:
            spectra = self.recipe.apply(genuine, train) if shared is None else shared
            detector = clone(self.detector).fit(spectra[train], groups=groups[train])
            distances.append(detector.transform(spectra[test]))
        return in_row_order(distances, splits)


def in_row_order(results: Sequence[Floats], splits: Sequence[Split]) -> Floats:
    """Stack each fold's results for its test rows, and undo the shuffle."""
    return np.concatenate(results)[np.argsort(np.concatenate([test for _, test in splits]))]


@dataclass
class Scorer:
    """The score is the largest of its measures, each first brought to the first one's scale.

    The measures are the detectors' distances (their geometric mean, if there are several
    detectors) and, where fakes were known, a discriminant towards them.
    """

    pipelines: list[Pipeline]
    discriminant: Any = None
    slopes: Floats = field(default_factory=lambda: np.ones(1))
    offsets: Floats = field(default_factory=lambda: np.zeros(1))

    def set_limit(self, held_out: Floats, groups: Indices, false_reject_rate: float) -> Floats:
        """Scale so that this share of new genuine samples scores above 1; return their scores."""
        middle, upper = np.quantile(held_out, [0.5, 0.9], axis=0)
        reach = upper - middle + 1e-100
        slopes = reach[0] / reach
        offsets = middle[0] - middle * slopes
        scores: Floats = (held_out * slopes + offsets).max(axis=1)
        limit = exceedance_limit(scores, groups, false_reject_rate)
        self.slopes, self.offsets = slopes / limit, offsets / limit
        return scores / limit

    def predict(self, absorbance: Floats) -> Floats:
        measures = [blend([pipeline.transform(absorbance) for pipeline in self.pipelines])]
        if self.discriminant is not None:
            measures.append(self.discriminant.predict(absorbance))
        return self.score(np.column_stack(measures))

    def score(self, measures: Floats) -> Floats:
        return np.asarray((measures * self.slopes + self.offsets).max(axis=1))

    def to_graph(self, signal: Signal) -> Affine:
        graph = signal.graph
        distances = graph.concat(*(through(each, signal).emit() for each in self.pipelines))
        if len(self.pipelines) > 1:
            distances = graph.op("Exp", graph.reduce("ReduceMean", graph.op("Log", distances)))
        width = len(self.slopes) - (self.discriminant is not None)
        measures = [Affine(graph, {distances: np.eye(width)}, np.zeros(width))]
        if self.discriminant is not None:
            measures.append(through(self.discriminant, signal))
        scaled = side_by_side(measures) @ np.diag(self.slopes) + Affine(graph, {}, self.offsets)
        return Affine(graph, {graph.reduce("ReduceMax", scaled.emit()): np.eye(1)}, np.zeros(1))


def blend(distances: Sequence[Floats]) -> Floats:
    if len(distances) == 1:
        return distances[0]
    return np.asarray(np.exp(np.mean(np.log(distances), axis=0)))
