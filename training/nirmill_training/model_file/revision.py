"""Changes a finished model file: a new stage, and perhaps a map from another instrument."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from nirmill_agent.model import Card, Model
from nirmill_agent.model.card import HARVEST_INPUT, OTHER_HARVESTS
from nirmill_agent.model.runtime import open_session
from nirmill_drivers.arrays import Floats
from nirmill_training.graph.builder import INPUT
from nirmill_training.model_file.constants import read_constants
from nirmill_training.model_file.identity_stage import IdentityStage
from nirmill_training.model_file.output_stage import OutputStage, RegressionStage, Stage
from nirmill_training.model_file.writing import further_harvests, seal, thinned
from nirmill_training.validation.shapes import least_spread

_MAPPED = "transfer.absorbance"
_STAGES: dict[str, type[Stage]] = {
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
        self._content = content
        self.constants = read_constants(content)
        kind = _STAGES[self.card["kind"]]
        self.stage = kind(*(self.constants[f"head.{field.name}"] for field in fields(kind)))

    def new_card(self) -> Card:
        return copy.deepcopy(self.card)

    def stage_inputs(
        self, absorbance: Floats, harvests: Sequence[str] | None = None
    ) -> tuple[Floats, Floats]:
        """Return what the model answers from, and the guard's distances."""
        names = (*self.model.kind.stage_inputs, "distances")
        *predicted, distances = self.model.run(absorbance, names, harvests)
        return np.hstack(predicted), distances

    def revised(
        self,
        card: Card,
        constants: Mapping[str, NDArray[Any] | None],
        scans: Floats | None = None,
        input_map: InputMap | None = None,
    ) -> bytes:
        """Return the file with these ``constants`` replaced, added or (for None) removed.

        It is checked on usable ``scans`` of its own axis, by default those of its self-test.
        """
        proto = onnx.load_model_from_string(self._content)
        tensors = proto.graph.initializer
        for position in reversed(range(len(tensors))):
            if tensors[position].name in constants:
                del tensors[position]
        tensors.extend(
            numpy_helper.from_array(array, name)
            for name, array in constants.items()
            if array is not None
        )
        scans = np.array(self.card["self_test"]["absorbance"]) if scans is None else thinned(scans)
        inputs = {INPUT: scans if input_map is None else input_map.apply(scans)}
        session, names = (
            open_session(proto.SerializeToString()),
            list(self.card["self_test"]["outputs"]),
        )
        expected = {OTHER_HARVESTS: dict(zip(names, session.run(names, inputs), strict=True))}
        for harvest in further_harvests(card):
            slot = {HARVEST_INPUT: np.array(card["harvest_slots"]["slot_of"][harvest], np.int64)}
            expected[harvest] = dict(zip(names, session.run(names, inputs | slot), strict=True))
        if input_map is not None:
            input_map.prepend_to(proto.graph, least_spread(scans))
        limits = constants.get("head.limits")
        return seal(proto, card, self.stage.limits if limits is None else limits, scans, expected)
