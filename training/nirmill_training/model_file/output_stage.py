"""The last stage of every graph: corrections, intervals and flags.

Each field is a named constant in the file, so that ``adjust`` and ``transfer`` can change a
finished model without its training data.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from nirmill_agent.model import Flag
from nirmill_drivers.arrays import Floats
from nirmill_training.graph import Affine, Graph
from nirmill_training.validation.guard_limits import DISTANCES

#: In RMSECVs. A sample at the very end of the range must not read as beyond it.
RANGE_MARGIN = 3.0
_GUARD_BITS = np.array(list(DISTANCES.values()), dtype=np.float64)
_LARGEST = np.finfo(np.float64).max

_CAUTIOUS_PROBABILITY = 0.05
# From the 90% point of a few samples to a limit that nearly all keep.
_CLASS_LIMIT_ROOM = 1.5


@dataclass(frozen=True)
class Stage:
    """``limits`` has one for each of the guards' distances."""

    limits: Floats

    #: Changes in its inputs below this mean nothing.
    RESOLUTION: ClassVar = 1e-12

    def constants(self) -> dict[str, Floats]:
        return {f"head.{field.name}": getattr(self, field.name) for field in fields(self)}

    def _named(self, graph: Graph) -> dict[str, str]:
        return {
            name.removeprefix("head."): graph.constant(value, name)
            for name, value in self.constants().items()
        }

    def _guard_flags(self, distances: Floats) -> NDArray[np.int64]:
        return ((distances > self.limits) @ _GUARD_BITS[:, None]).astype(np.int64)


@dataclass(frozen=True)
class OutputStage(Stage):
    """For a model that gives a verdict. An authenticity model needs no more than this."""

    def apply(self, predicted: Floats, distances: Floats) -> dict[str, NDArray[Any]]:
        """Return the graph's outputs for usable scans."""
        return {"score": predicted, "flags": self._guard_flags(distances)}

    def emit(self, predicted: Affine, distances: str) -> dict[str, str]:
        graph = predicted.graph
        # An unusable scan has NaN distances, and zero times NaN is NaN.
        zeros = np.zeros((len(DISTANCES), len(predicted.bias)))
        score = (predicted + Affine(graph, {distances: zeros}, zeros[0])).emit()
        bounds = graph.op("Concat", self._named(graph)["limits"], [_LARGEST], axis=0)
        bits = np.append(_GUARD_BITS, Flag.UNUSABLE)[:, None]
        return {
            "score": score,
            "flags": _flags(graph, graph.concat(distances, score), bounds, bits),
        }

    def verdicts(self, predicted: Floats) -> NDArray[Any]:
        """Return what each scan is said to be."""
        return predicted > 1


@dataclass(frozen=True)
class RegressionStage(Stage):
    """Follows the `HarvestStage`. Format 1 has the same constants, and no stage before them.

    Attributes
    ----------
    mixing, bias : (fitted, reported) and (reported,), from predictions to values
    width_floor, width_slopes : (reported,) and (distances, reported). The floor, and the distances
        times the slopes, add to an interval's squared half width; in format 1 they are all of it.
    lowest, highest : the calibrated range with its margin
    """

    mixing: Floats
    bias: Floats
    width_floor: Floats
    width_slopes: Floats
    lowest: Floats
    highest: Floats

    def values(self, predicted: Floats) -> Floats:
        return predicted @ self.mixing + self.bias

    def apply(
        self, predicted: Floats, distances: Floats, squared_widths: Floats, judging: Floats
    ) -> dict[str, NDArray[Any]]:
        value = self.values(predicted)
        half_width = np.sqrt(squared_widths + self.width_floor + distances @ self.width_slopes)
        flags = (
            self._guard_flags(distances @ judging)
            + (value < self.lowest) * int(Flag.BELOW_RANGE)
            + (value > self.highest) * int(Flag.ABOVE_RANGE)
        )
        return {
            "value": value,
            "low": value - half_width,
            "high": value + half_width,
            "flags": flags,
        }

    def emit(
        self, graph: Graph, predicted: str, distances: str, squared_widths: str, judging: str
    ) -> dict[str, str]:
        """An unusable scan's features hold a NaN, so its ``predicted`` are NaN already."""
        op, named, n = graph.op, self._named(graph), len(self.bias)
        value = op("Gemm", predicted, named["mixing"], named["bias"])
        added = op("Gemm", distances, named["width_slopes"], named["width_floor"])
        half_width = op("Sqrt", op("Add", squared_widths, added))
        high = op("Add", value, half_width)
        measured = graph.concat(op("MatMul", distances, judging), op("Neg", value), value, high)
        ends = op("Neg", named["lowest"]), named["highest"], np.full(n, _LARGEST)
        bounds = op("Concat", named["limits"], *ends, axis=0)
        each = [Flag.BELOW_RANGE, Flag.ABOVE_RANGE, Flag.UNUSABLE]
        bits = np.vstack([np.outer(_GUARD_BITS, np.ones(n)), *(bit * np.eye(n) for bit in each)])
        flags = _flags(graph, measured, bounds, bits)
        return {"value": value, "low": op("Sub", value, half_width), "high": high, "flags": flags}


def _flags(graph: Graph, measured: str, bounds: str, bits: Floats) -> str:
    """Start with every bit raised and clear those within bounds, so that NaN clears none."""
    within = graph.op("Cast", graph.op("LessOrEqual", measured, bounds), to=TensorProto.DOUBLE)
    return graph.op("Cast", graph.op("Gemm", within, -bits, bits.sum(axis=0)), to=TensorProto.INT64)


@dataclass(frozen=True)
class IdentityStage(OutputStage):
    """It takes the probabilities, followed by the distance from the likeliest class.

    Attributes
    ----------
    least_probability : (1,); a class this likely is a candidate, as the likeliest always is
    class_limits : (classes,); a scan further than this from its likeliest class is an outlier
    """

    least_probability: Floats
    class_limits: Floats

    RESOLUTION = 0.02

    def apply(self, predicted: Floats, distances: Floats) -> dict[str, NDArray[Any]]:
        probabilities, class_distance = predicted[:, :-1], predicted[:, -1:]
        least = np.minimum(probabilities.max(axis=1, keepdims=True), self.least_probability)
        is_unknown = class_distance > self.class_limits[probabilities.argmax(axis=1), None]
        return {
            "probabilities": probabilities,
            "candidates": (probabilities >= least).astype(np.int64),
            "class_distance": class_distance,
            "flags": self._guard_flags(distances) + is_unknown * int(Flag.UNKNOWN_CLASS),
        }

    def emit(self, predicted: Affine, distances: str) -> dict[str, str]:
        graph, n = predicted.graph, len(self.class_limits)
        op, named = graph.op, self._named(graph)
        guarded = super().emit(predicted @ np.eye(n + 1)[:, n:], distances)
        # That is NaN for an unusable scan, and zero times NaN is NaN.
        class_distance = guarded["score"]
        blanks = Affine(graph, {class_distance: np.zeros((1, n))}, np.zeros(n))
        probabilities = (predicted @ np.eye(n + 1, n) + blanks).emit()
        least = op("Min", graph.reduce("ReduceMax", probabilities), named["least_probability"])
        limit = op("Gather", named["class_limits"], op("ArgMax", probabilities, axis=1))
        bits = np.array([Flag.UNKNOWN_CLASS, 0], dtype=np.int64)
        unknown = op("Where", op("Greater", class_distance, limit), *bits)
        is_candidate = op("GreaterOrEqual", probabilities, least)
        return {
            "probabilities": probabilities,
            "candidates": op("Cast", is_candidate, to=TensorProto.INT64),
            "class_distance": class_distance,
            "flags": op("Add", guarded["flags"], unknown),
        }

    def verdicts(self, predicted: Floats) -> NDArray[Any]:
        return np.asarray(predicted[:, :-1].argmax(axis=1))

    def room_for(self, predicted: Floats) -> tuple[float, float]:
        """Return what another instrument needs, on which known samples give ``predicted``.

        That is a factor on the ``class_limits``, and a ``least_probability`` that rules out less.
        """
        excess = predicted[:, -1] / self.class_limits[self.verdicts(predicted)]
        return max(1.0, _CLASS_LIMIT_ROOM * float(np.quantile(excess, 0.9))), _CAUTIOUS_PROBABILITY
