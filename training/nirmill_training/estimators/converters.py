"""skl2onnx converters. Each estimator describes its own graph, so one converter serves all."""

from typing import Any

import numpy as np
import onnx
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import guess_proto_type
from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes

from nirmill_training.graph import Graph, Signal


def register(*estimator_types: type) -> None:
    """Teach skl2onnx estimators that have ``to_graph``. They compute in float64 on any input."""
    for kind in estimator_types:
        is_transformer = hasattr(kind, "transform")
        shape = _transformed_shape if is_transformer else calculate_linear_regressor_output_shapes
        update_registered_converter(kind, f"Nirmill{kind.__name__}", shape, _convert)


def _transformed_shape(operator: Any) -> None:
    """Count the output's columns by transforming one made-up scan, which must not be flat."""
    estimator, given = operator.raw_operator, operator.inputs[0].type
    scan = np.sin(np.arange(1.0, estimator.n_features_in_ + 1))[None]
    operator.outputs[0].type = type(given)([given.shape[0], estimator.transform(scan).size])


def _convert(scope: Any, operator: Any, container: Any) -> None:
    graph, given = Graph(scope, container), operator.inputs[0]
    signal = Signal(graph, graph.op("Cast", given.full_name, to=onnx.TensorProto.DOUBLE))
    result = operator.raw_operator.to_graph(signal).emit()
    graph.output(
        graph.op("Cast", result, to=guess_proto_type(given.type)), operator.outputs[0].full_name
    )
