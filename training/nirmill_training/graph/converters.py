"""skl2onnx converters. Each estimator describes its own graph, so one converter serves all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from skl2onnx import convert_sklearn, update_registered_converter
from skl2onnx.common.data_types import DoubleTensorType, Int64TensorType, guess_proto_type

from nirmill_training.graph.builder import OPSET, Graph, Signal
from nirmill_training.model_file.guarded import GuardedModel

INPUT = "absorbance"


def register(*estimator_types: type) -> None:
    """Teach skl2onnx estimators that have ``to_graph``. They compute in float64 on any input."""
    for kind in estimator_types:
        update_registered_converter(kind, f"Nirmill{kind.__name__}", _shape, _convert)


def _shape(operator: Any) -> None:
    estimator, given = operator.raw_operator, operator.inputs[0].type
    probe = np.sin(np.arange(1.0, estimator.n_features_in_ + 1))[None]
    apply = estimator.transform if hasattr(estimator, "transform") else estimator.predict
    operator.outputs[0].type = type(given)([given.shape[0], apply(probe).size])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    graph, given = Graph(scope, container), operator.inputs[0]
    signal = Signal(graph, graph.op("Cast", given.full_name, to=onnx.TensorProto.DOUBLE))
    result = operator.raw_operator.to_graph(signal).emit()
    graph.output(
        graph.op("Cast", result, to=guess_proto_type(given.type)), operator.outputs[0].full_name
    )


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
