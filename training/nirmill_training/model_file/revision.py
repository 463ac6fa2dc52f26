"""Changes a finished model file: a new stage, and perhaps a map from another instrument."""

from __future__ import annotations

import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nirmill_agent.model import Card, Model
from nirmill_drivers.arrays import Floats
from nirmill_training.graph.converters import INPUT
from nirmill_training.model_file.identity_stage import IdentityStage
from nirmill_training.model_file.output_stage import OutputStage, RegressionStage
from nirmill_training.model_file.writing import seal
from nirmill_training.validation.shapes import least_spread

_MAPPED = "transfer.absorbance"
_STAGES: dict[str, type[OutputStage]] = {
    "regression": RegressionStage,
    "authenticity": OutputStage,
    "identity": IdentityStage,
}


@dataclass(frozen=True)
class InputMap:
    """Gives ``banded * keep + banded @ into @ back + offset``, with ``banded = scans @ matrix``."""

    matrix: Floats
    keep: float
    into: Floats
    back: Floats
    offset: Floats

    def apply(self, scans: Floats) -> Floats:
        banded = scans @ self.matrix
        return banded * self.keep + banded @ self.into @ self.back + self.offset

    def prepend_to(self, graph: onnx.GraphProto, least_spread: float) -> None:
        # The matrix has a few entries near its diagonal; stored whole it would take megabytes.
        n_taps = np.count_nonzero(self.matrix, axis=0).max()
        taps = np.argsort(self.matrix == 0, axis=0, kind="stable")[:n_taps]
        constants = {
            "taps": taps.astype(np.int64),
            "tap_weights": np.take_along_axis(self.matrix, taps, axis=0),
            "least": np.array(least_spread * np.sqrt(len(self.matrix))),
            "nan": np.array(np.nan),
            "axes": np.array([1], dtype=np.int64),
            **{
                name: np.asarray(getattr(self, name)) for name in ("keep", "into", "back", "offset")
            },
        }
        steps: list[tuple[str, list[str], str, dict[str, Any]]] = [
            # The offset would give a flat scan the shape of a good one, so it is caught here.
            ("ReduceMean", ["input"], "mean", {"axes": [1]}),
            ("Sub", ["input", "mean"], "centred", {}),
            ("ReduceL2", ["centred"], "length", {"axes": [1]}),
            ("Greater", ["length", "least"], "usable", {}),
            ("Where", ["usable", "input", "nan"], "checked", {}),
            ("Gather", ["checked", "taps"], "near", {"axis": 1}),
            ("Mul", ["near", "tap_weights"], "weighted", {}),
            ("ReduceSum", ["weighted", "axes"], "banded", {"keepdims": 0}),
            ("Mul", ["banded", "keep"], "kept", {}),
            ("Add", ["kept", "offset"], "shifted", {}),
            ("MatMul", ["banded", "into"], "amounts", {}),
            ("Gemm", ["amounts", "back", "shifted"], "absorbance", {}),
        ]
        nodes = [
            helper.make_node(
                operator,
                [INPUT if name == "input" else f"transfer.{name}" for name in inputs],
                [f"transfer.{output}"],
                **attributes,
            )
            for operator, inputs, output, attributes in steps
        ]
        for node in graph.node:
            node.input[:] = [_MAPPED if name == INPUT else name for name in node.input]
        for position, node in enumerate(nodes):
            graph.node.insert(position, node)
        graph.initializer.extend(
            numpy_helper.from_array(array, f"transfer.{name}") for name, array in constants.items()
        )
        graph.input[0].type.tensor_type.shape.dim[1].dim_value = len(self.matrix)


class StoredModel:
    """A model file, both running and opened up."""

    def __init__(self, content: bytes, model: Model) -> None:
        self.model = model
        self.card = self.model.card
        self._proto = onnx.load_model_from_string(content)
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in self._proto.graph.initializer
        }
        kind = _STAGES[self.card["kind"]]
        self.stage = kind(*(self.constants[f"head.{field.name}"] for field in fields(kind)))

    def new_card(self) -> Card:
        return copy.deepcopy(self.card)

    def stage_inputs(self, absorbance: Floats) -> tuple[Floats, Floats, Floats]:
        """Return what the stage predicts from, and the guard's distances and scores."""
        names = (*self.model.kind.stage_inputs, "distances", "scores")
        *predicted, distances, scores = self.model.run(absorbance, names)
        return np.hstack(predicted), distances, scores

    def revised(
        self, card: Card, stage: OutputStage, scans: Floats, input_map: InputMap | None = None
    ) -> bytes:
        """Return the new file, checked on the usable ``scans`` of its own axis.

        A regression ``stage``'s mixing and bias act on the values that the model reports now.
        """
        mapped = scans if input_map is None else input_map.apply(scans)
        predicted, distances, scores = self.stage_inputs(mapped)
        expected = {**stage.apply(predicted, distances), "distances": distances, "scores": scores}
        if isinstance(stage, RegressionStage) and isinstance(self.stage, RegressionStage):
            bias = self.stage.bias @ stage.mixing + stage.bias
            stage = replace(stage, mixing=self.stage.mixing @ stage.mixing, bias=bias)
        proto, constants = copy.deepcopy(self._proto), stage.constants()
        for tensor in proto.graph.initializer:
            if tensor.name in constants:
                tensor.CopyFrom(numpy_helper.from_array(constants[tensor.name], tensor.name))
        if input_map is not None:
            input_map.prepend_to(proto.graph, least_spread(scans))
        return seal(proto, card, stage.limits, scans, expected)
