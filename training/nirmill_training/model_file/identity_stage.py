"""The last stage of an identity model's graph: candidates and flags."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from nirmill_agent.model import Flag
from nirmill_drivers.arrays import Floats
from nirmill_training.graph.builder import Affine
from nirmill_training.model_file.output_stage import OutputStage

_CAUTIOUS_PROBABILITY = 0.05
# From the 90% point of a few samples to a limit that nearly all keep.
_CLASS_LIMIT_ROOM = 1.5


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
