"""The named arrays in a model file."""

from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper


def read_constants(content: bytes) -> dict[str, NDArray[Any]]:
    tensors = onnx.load_model_from_string(content).graph.initializer
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
