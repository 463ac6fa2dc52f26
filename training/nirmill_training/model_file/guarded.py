"""A whole model as Python objects: the reference that every exported graph must equal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from skl2onnx import convert_sklearn, update_registered_converter
from skl2onnx.common.data_types import DoubleTensorType, Int64TensorType
from sklearn.base import BaseEstimator

from nirmill_drivers.arrays import Floats
from nirmill_training.graph.builder import OPSET, Graph, Signal, side_by_side, through
from nirmill_training.graph.converters import INPUT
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


def to_onnx(model: GuardedModel, example: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """Convert a whole model as one operator, so that its parts can share and fold their steps."""

    def parse(scope: Any, model: GuardedModel, inputs: Any, custom_parsers: Any = None) -> Any:
        operator = scope.declare_local_operator("NirmillGuardedModel", model)
        operator.inputs = inputs
        for name, output in example.items():
            kind = Int64TensorType if output.dtype == np.int64 else DoubleTensorType
            operator.outputs.append(
                scope.declare_local_variable(name, kind([None, output.shape[1]]))
            )
        return operator.outputs

    return convert_sklearn(  # type: ignore[no-any-return]
        model,
        name="nirmill",
        initial_types=[(INPUT, DoubleTensorType([None, len(model.guard.centre)]))],
        custom_parsers={GuardedModel: parse},
        target_opset=OPSET,
    )


def _convert_whole(scope: Any, operator: Any, container: Any) -> None:
    graph = Graph(scope, container)
    tensors = operator.raw_operator.emit(Signal(graph, operator.inputs[0].full_name))
    for output in operator.outputs:
        graph.output(tensors[output.raw_name], output.full_name)


update_registered_converter(GuardedModel, "NirmillGuardedModel", lambda _: None, _convert_whole)
