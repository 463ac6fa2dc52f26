"""A whole model as Python objects: the reference that every exported graph must equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from nirmill_drivers.arrays import Floats
from nirmill_training.graph.builder import Signal, side_by_side, through
from nirmill_training.model_file.output_stage import OutputStage
from nirmill_training.validation.guards import Guard


class GuardedModel(BaseEstimator):  # type: ignore[misc]
    """Fitted predictors of one number each, the guard, and the stage that joins them."""

    def __init__(self, predictors: Sequence[Any], guard: Guard, stage: OutputStage) -> None:
        self.predictors = predictors
        self.guard = guard
        self.stage = stage

    def outputs(self, absorbance: Floats) -> dict[str, NDArray[Any]]:
        """Return the graph's named outputs for usable scans."""
        predicted = np.column_stack([model.predict(absorbance) for model in self.predictors])
        distances, scores = self.guard.measure(absorbance)
        return {**self.stage.apply(predicted, distances), "distances": distances, "scores": scores}

    def emit(self, signal: Signal) -> dict[str, str]:
        predicted = side_by_side([through(model, signal) for model in self.predictors])
        distances, scores = self.guard.emit(signal.graph, signal.tensor)
        return {**self.stage.emit(predicted, distances), "distances": distances, "scores": scores}
