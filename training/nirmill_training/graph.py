"""A small builder of float64 graphs that folds linear steps together and never repeats a node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nirmill_drivers.arrays import Floats

OPSET = 17
#: The name of every model graph's input.
INPUT = "absorbance"
_IDENTITY_ROWS = 512


class Graph:
    """Adds nodes to a skl2onnx container. A tensor is its name; anything else is a constant."""

    def __init__(self, scope: Any, container: Any) -> None:
        self._scope = scope
        self._container = container
        self._known: dict[Hashable, str] = {}

    def constant(self, value: ArrayLike, name: str | None = None) -> str:
        """Store an array. A named one can be replaced in the finished file."""
        array = np.asarray(value)
        key = name or (array.dtype.str, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = name or self._scope.get_unique_variable_name("constant")
            # Imported here, since workers that only fit should not wait a second for onnx.
            from onnx.numpy_helper import from_array

            # add_initializer would merge a named constant with any equal one.
            self._container.initializers.append(from_array(array, self._known[key]))
        return self._known[key]

    def op(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        key = (operator, *names, repr(attributes))
        if key not in self._known:
            self._known[key] = self._scope.get_unique_variable_name(operator.lower())
            self._add(operator, names, self._known[key], attributes)
        return self._known[key]

    def reduce(self, operator: str, tensor: str) -> str:
        """Reduce (scans, n) to (scans, 1)."""
        if operator == "ReduceSum":
            return self.op(operator, tensor, np.array([1]))
        return self.op(operator, tensor, axes=[1])

    def concat(self, *tensors: str) -> str:
        return tensors[0] if len(tensors) == 1 else self.op("Concat", *tensors, axis=1)

    def columns(self, tensor: str, start: int, stop: int) -> str:
        return self.op("Slice", tensor, np.array([start]), np.array([stop]), np.array([1]))

    def squared_distances(self, rows: str, points: Floats) -> str:
        """Return (scans, points) squared Euclidean distances."""
        partial = self.op("Gemm", rows, -2 * points.T, np.vecdot(points, points))
        return self.op("Abs", self.op("Add", partial, self.reduce("ReduceSumSquare", rows)))

    def geometric_mean(self, tensor: str) -> str:
        """Reduce (scans, n) to (scans, 1)."""
        return self.op("Exp", self.reduce("ReduceMean", self.op("Log", tensor)))

    def include(self, model: Any, tensor: str, kind: type, n_columns: int) -> str:
        """Pass a tensor through another ONNX model, which takes numbers of this ``kind``."""
        from onnx import TensorProto, compose

        prefix = self._scope.get_unique_variable_name("included") + "."
        inner = compose.add_prefix(model, prefix).graph
        given = TensorProto.DOUBLE if kind is np.float64 else TensorProto.FLOAT
        self._add("Cast", [tensor], inner.input[0].name, {"to": given})
        self._container.nodes.extend(inner.node)
        self._container.initializers.extend(inner.initializer)
        opsets = ((it.domain, it.version) for it in model.opset_import)
        self._container.node_domain_version_pair_sets.update(opsets)
        result = self.op("Cast", inner.output[0].name, to=TensorProto.DOUBLE)
        return self.op("Reshape", result, np.array([-1, n_columns]))

    def output(self, tensor: str, name: str) -> None:
        self._add("Identity", [tensor], name, {})

    def _add(self, operator: str, inputs: list[str], output: str, attributes: Any) -> None:
        name = self._scope.get_unique_operator_name(operator)
        self._container.add_node(
            operator, inputs, output, name=name, op_version=OPSET, **attributes
        )


@dataclass(frozen=True)
class LinearStep:
    """A linear map of spectra, in numpy and as explicit nodes."""

    n_inputs: int
    apply: Callable[[Floats], Floats]
    emit: Callable[[Graph, str], str]

    def times(self, weights: Floats) -> Floats:
        """Return this map's matrix times ``weights``, without holding all of the matrix."""
        return np.vstack([self.apply(rows) @ weights for rows in identity_rows(self.n_inputs)])


def identity_rows(size: int) -> Iterator[Floats]:
    """Yield the identity matrix in pieces, since for 10,000 channels the whole takes 800 MB."""
    for start in range(0, size, _IDENTITY_ROWS):
        yield np.eye(min(_IDENTITY_ROWS, size - start), size, start)


@dataclass(frozen=True)
class Signal:
    """Spectra in the graph: a tensor, and linear steps that may yet fold into a projection."""

    graph: Graph
    tensor: str
    pending: tuple[LinearStep, ...] = ()

    def then(self, step: LinearStep) -> Signal:
        return Signal(self.graph, self.tensor, (*self.pending, step))

    def emit(self) -> str:
        tensor = self.tensor
        for step in self.pending:
            tensor = step.emit(self.graph, tensor)
        return tensor

    def project(self, weights: Floats, bias: Floats) -> Affine:
        """Return ``spectra @ weights + bias``, with the pending steps folded in."""
        for step in reversed(self.pending):
            weights = step.times(weights)
        return Affine(self.graph, {self.tensor: weights}, bias)


@dataclass(frozen=True)
class Affine:
    """A sum of tensors times matrices, plus a bias. It costs one node per distinct tensor."""

    graph: Graph
    terms: Mapping[str, Floats]
    bias: Floats

    @classmethod
    def of(cls, graph: Graph, tensor: str, n_columns: int = 1) -> Affine:
        """Return a tensor as it is."""
        return cls(graph, {tensor: np.eye(n_columns)}, np.zeros(n_columns))

    def __add__(self, other: Affine) -> Affine:
        terms = dict(self.terms)
        for tensor, weights in other.terms.items():
            terms[tensor] = terms[tensor] + weights if tensor in terms else weights
        return Affine(self.graph, terms, self.bias + other.bias)

    def __matmul__(self, matrix: Floats) -> Affine:
        terms = {tensor: weights @ matrix for tensor, weights in self.terms.items()}
        return Affine(self.graph, terms, self.bias @ matrix)

    def emit(self) -> str:
        summed = self.graph.constant(self.bias)
        for tensor, weights in self.terms.items():
            summed = self.graph.op("Gemm", tensor, weights, summed)
        return summed


def total(parts: Sequence[Affine]) -> Affine:
    return sum(parts[1:], parts[0])


def side_by_side(parts: Sequence[Affine]) -> Affine:
    """Join the parts' columns."""
    widths = [len(part.bias) for part in parts]
    places = np.split(np.eye(sum(widths)), np.cumsum(widths)[:-1])
    return total([part @ place for part, place in zip(parts, places, strict=True)])


def through(estimator: Any, signal: Signal) -> Any:
    """Pass a signal through a fitted estimator or pipeline."""
    for _, step in getattr(estimator, "steps", [("", estimator)]):
        if step != "passthrough":
            signal = step.to_graph(signal)
    return signal


def emit_centred(graph: Graph, tensor: str) -> tuple[str, str, str]:
    """Return each scan's mean, the scan less its mean, and the length of that."""
    mean = graph.reduce("ReduceMean", tensor)
    centred = graph.op("Sub", tensor, mean)
    return mean, centred, graph.reduce("ReduceL2", centred)
