"""A whole model as Python objects: the reference that every exported graph must equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from nirmill_drivers.arrays import Floats
from nirmill_training.graph.builder import Signal, side_by_side, through
from nirmill_training.model_file.output_stage import Head
from nirmill_training.validation.guards import Guard


class GuardedModel(BaseEstimator):  # type: ignore[misc]
    """Fitted predictors of one number each, the guard, and the head that joins them."""

    def __init__(self, predictors: Sequence[Any], guard: Guard, head: Head) -> None:
        self.predictors = predictors
        self.guard = guard
        self.head = head

    def outputs(self, absorbance: Floats) -> dict[str, NDArray[Any]]:
        """Return the graph's named outputs for usable scans."""
        predicted = np.column_stack([model.predict(absorbance) for model in self.predictors])
        distances, scores = self.guard.measure(absorbance)
        return {**self.head.apply(predicted, distances), "distances": distances, "scores": scores}

    def emit(self, signal: Signal) -> dict[str, str]:
        predicted = side_by_side([through(model, signal) for model in self.predictors])
        distances, scores = self.guard.emit(signal.graph, signal.tensor)
        return {**self.head.emit(predicted, distances), "distances": distances, "scores": scores}
