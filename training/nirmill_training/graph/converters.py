"""skl2onnx converters. Each estimator describes its own graph, so one converter serves all."""

from typing import Any

import numpy as np
import onnx
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import guess_proto_type

from nirmill_training.graph.builder import Graph, Signal


def register(*estimator_types: type) -> None:
    """Teach skl2onnx estimators that have ``to_graph``. They compute in float64 on any input."""
    for kind in estimator_types:
        update_registered_converter(kind, f"Nirmill{kind.__name__}", _shape, _convert)


def _shape(operator: Any) -> None:
    estimator, given = operator.raw_operator, operator.inputs[0].type
    probe = np.sin(np.arange(1.0, estimator.n_features_in_ + 1))[None]
    apply = estimator.transform if hasattr(estimator, "transform") else estimator.predict
    operator.outputs[0].type = type(given)(
        [given.shape[0], apply(getattr(estimator, "examples", probe)[:1]).size]
    )


def _convert(scope: Any, operator: Any, container: Any) -> None:
    graph, given = Graph(scope, container), operator.inputs[0]
    signal = Signal(graph, graph.op("Cast", given.full_name, to=onnx.TensorProto.DOUBLE))
    result = operator.raw_operator.to_graph(signal).emit()
    graph.output(
        graph.op("Cast", result, to=guess_proto_type(given.type)), operator.outputs[0].full_name
    )
