"""A whole model as Python objects: the reference that every exported graph must equal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import DoubleTensorType, Int64TensorType
from sklearn.base import BaseEstimator

from nirmill_agent.model import Card
from nirmill_agent.model.card import HARVEST_INPUT, OTHER_HARVESTS
from nirmill_agent.model.runtime import ROUNDING
from nirmill_drivers.arrays import Floats
from nirmill_training.graph import (
    INPUT,
    OPSET,
    Affine,
    Graph,
    Signal,
    side_by_side,
    through,
)
from nirmill_training.model_file.harvest_stage import WORKINGS, HarvestStage, features_of
from nirmill_training.model_file.output_stage import OutputStage, RegressionStage, Stage
from nirmill_training.model_file.writing import seal
from nirmill_training.validation.guards import Guard

AnyStage = TypeVar("AnyStage", bound=Stage)
_COMPARED_SCANS = 500


class WholeModel(BaseEstimator, ABC, Generic[AnyStage]):  # type: ignore[misc]
    """Fitted predictors, the guard, and the stage that joins them."""

    def __init__(self, predictors: Sequence[Any], guard: Guard, stage: AnyStage) -> None:
        self.predictors = predictors
        self.guard = guard
        self.stage = stage

    @abstractmethod
    def outputs(self, absorbance: Floats, harvest: str = OTHER_HARVESTS) -> dict[str, NDArray[Any]]:
        """Return the graph's named outputs for usable scans."""

    @abstractmethod
    def emit(self, signal: Signal) -> dict[str, str]:
        """Add the model's nodes to a graph, and return the tensor of each output."""

    def _predict(self, absorbance: Floats) -> Floats:
        return np.column_stack([model.predict(absorbance) for model in self.predictors])

    def _emit_predictions(self, signal: Signal) -> Affine:
        return side_by_side([through(model, signal) for model in self.predictors])


class GuardedModel(WholeModel[OutputStage]):
    """A model that gives a verdict."""

    def outputs(self, absorbance: Floats, harvest: str = OTHER_HARVESTS) -> dict[str, NDArray[Any]]:
        distances, scores = self.guard.measure(absorbance)
        answers = self.stage.apply(self._predict(absorbance), distances)
        return {**answers, "distances": distances, "scores": scores}

    def emit(self, signal: Signal) -> dict[str, str]:
        deviations = self.guard.emit_deviations(signal.graph, signal.tensor)
        distances, scores = self.guard.emit_distances(signal.graph, deviations)
        answers = self.stage.emit(self._emit_predictions(signal), distances)
        return {**answers, "distances": distances, "scores": scores}


class RegressionModel(WholeModel[RegressionStage]):
    """A model of lab values, whose answers depend on the harvest."""

    def __init__(
        self,
        predictors: Sequence[Any],
        guard: Guard,
        stage: RegressionStage,
        harvests: HarvestStage,
    ) -> None:
        super().__init__(predictors, guard, stage)
        self.harvests = harvests

    def outputs(self, absorbance: Floats, harvest: str = OTHER_HARVESTS) -> dict[str, NDArray[Any]]:
        slot, predicted = self.harvests.slot(harvest), self._predict(absorbance)
        deviations = self.guard.deviations(absorbance)
        features = features_of(deviations, predicted)
        distances, scores = self.guard.distances(slot.recentring.apply(deviations))
        corrected = predicted + features @ slot.correction
        answers = self.stage.apply(corrected, distances, slot.widths(features), slot.judging)
        return {**answers, "distances": distances, "scores": scores}

    def emit(self, signal: Signal) -> dict[str, str]:
        graph = signal.graph
        deviations = self.guard.emit_deviations(graph, signal.tensor)
        read = self.harvests.emit(graph, deviations, self._emit_predictions(signal).emit())
        distances, scores = self.guard.emit_distances(graph, read.deviations)
        answers = self.stage.emit(
            graph, read.predicted, distances, read.squared_widths, read.judging
        )
        return {**answers, "distances": distances, "scores": scores, **read.workings}


def to_onnx(model: WholeModel[Any], example: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """Convert a whole model as one operator, so that its parts can share and fold their steps."""

    def parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        operator = scope.declare_local_operator(f"Nirmill{type(model).__name__}", model)
        operator.inputs = inputs
        for name, output in example.items():
            kind = Int64TensorType if output.dtype == np.int64 else DoubleTensorType
            operator.outputs.append(
                scope.declare_local_variable(name, kind([None, output.shape[1]]))
            )
        for name in WORKINGS if isinstance(model, RegressionModel) else ():
            operator.outputs.append(
                scope.declare_local_variable(name, DoubleTensorType([None, None]))
            )
        return operator.outputs

    proto: onnx.ModelProto = convert_sklearn(
        model,
        name="nirmill",
        initial_types=[(INPUT, DoubleTensorType([None, len(model.guard.centre)]))],
        custom_parsers={type(model): parse},
        custom_shape_calculators={type(model): lambda operator: None},
        custom_conversion_functions={type(model): _convert_whole},
        target_opset=OPSET,
    )
    if isinstance(model, RegressionModel):
        # An input that is also a constant is optional, with that constant as its default.
        slot = onnx.helper.make_tensor_value_info(HARVEST_INPUT, onnx.TensorProto.INT64, [])
        proto.graph.input.append(slot)
    return proto


def _convert_whole(scope: Any, operator: Any, container: Any) -> None:
    graph = Graph(scope, container)
    tensors = operator.raw_operator.emit(Signal(graph, operator.inputs[0].full_name))
    for output in operator.outputs:
        graph.output(tensors[output.raw_name], output.full_name)


def export(model: WholeModel[Any], card: Card, absorbance: Floats) -> bytes:
    """Return the model file, checked on the (usable) scans given."""
    scans = absorbance[:: len(absorbance) // _COMPARED_SCANS + 1]
    # Training scans sit at zero distance from themselves; blends of two test the general case.
    scans = np.vstack([0.8 * scans + 0.2 * np.roll(scans, 1, axis=0), scans])
    graph = to_onnx(model, model.outputs(scans[:2]))
    tolerance = max(getattr(it, "TOLERANCE", ROUNDING) for it in model.predictors)
    return seal(graph, card, model.stage.limits, scans, partial(model.outputs, scans), tolerance)
