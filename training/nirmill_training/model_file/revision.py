"""Changes the constants of a finished model file."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from nirmill_agent.model import Card, Model
from nirmill_agent.model.card import FORMAT_VERSION
from nirmill_drivers.arrays import Floats
from nirmill_training.model_file.instrument_stage import wrap
from nirmill_training.model_file.output_stage import (
    IdentityStage,
    OutputStage,
    RegressionStage,
    Stage,
)
from nirmill_training.model_file.writing import seal
from nirmill_training.validation.shapes import least_spread

_STAGES: dict[str, type[Stage]] = {
    "regression": RegressionStage,
    "authenticity": OutputStage,
    "identity": IdentityStage,
}


class StoredModel:
    """A running model, with the named constants of its graph."""

    def __init__(self, content: bytes, model: Model) -> None:
        self.model, self.card, self._content = model, model.card, content
        tensors = onnx.load_model_from_string(content).graph.initializer
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
        kind = _STAGES[self.card["kind"]]
        self.stage = kind(*(self.constants[f"head.{field.name}"] for field in fields(kind)))
        #: The few ordinary scans of its self-test.
        self.examples: Floats = np.array(self.card["self_test"]["absorbance"])

    def new_card(self) -> Card:
        return copy.deepcopy(self.card)

    def revised(self, card: Card, constants: Mapping[str, NDArray[Any]]) -> bytes:
        """Return the file with these ``constants`` replaced or added."""
        proto = onnx.load_model_from_string(self._content)
        graph, scans = proto.graph, self.examples
        if "fleet" in card and "fleet" not in self.card:
            wrap(graph, card["kind"], scans.shape[1], least_spread(scans))
            card["format"] = FORMAT_VERSION
        kept = [tensor for tensor in graph.initializer if tensor.name not in constants]
        graph.ClearField("initializer")
        graph.initializer.extend(kept)
        graph.initializer.extend(numpy_helper.from_array(it, key) for key, it in constants.items())
        return seal(proto, card, self.stage.limits, scans)
