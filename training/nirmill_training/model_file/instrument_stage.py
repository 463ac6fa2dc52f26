"""The part of a graph that depends on the scan's instrument.

It is wrapped around a finished graph of any kind and format. The optional input ``instrument``
picks one row of its tables, which are named constants, so that a revision can add rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from nirmill_agent.model.card import HARVEST_INPUT, INSTRUMENT_INPUT
from nirmill_drivers.arrays import Floats
from nirmill_training.graph import INPUT
from nirmill_training.validation.guard_limits import DISTANCES

_PREFIX = "instruments."
# Over a channel and its two neighbours: the channel itself, its slope and its bend.
_FILTERS = np.array([[0.0, 1.0, 0.0], [-0.5, 0.0, 0.5], [1.0, -2.0, 1.0]])
#: The `Instrument.optics` that change nothing.
SAME_OPTICS = np.array([[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]])


@dataclass(frozen=True, eq=False)
class Instrument:
    """How one instrument's scans are read. A scan's terms are its scores, its values and a 1.

    Attributes
    ----------
    optics : (3, 2), the gain, wavelength shift and bandwidth, each with its trend along the axis
    damping : the share that is taken off whatever lies outside the calibration's variation
    offset : (channels,), added after both
    room : (distances,), divides the guards' distances
    class_room, least_probability : widen an identity model's outlier limits and its candidates
    margins : (targets,), added at both ends of the calibrated ranges
    correction : (terms, targets), added to the values
    widths : (terms * terms, targets); with the terms' products, adds to the squared half widths
    lab_bias, lab_widths : (targets,) and (harvest slots, targets), which add to values and squared
        half widths. Each adjustment works them out afresh.
    """

    optics: Floats
    damping: Floats
    offset: Floats
    room: Floats
    class_room: Floats
    least_probability: Floats
    margins: Floats
    correction: Floats
    widths: Floats
    lab_bias: Floats
    lab_widths: Floats

    @classmethod
    def plain(cls, n_channels: int, n_scores: int, n_targets: int, n_slots: int) -> Instrument:
        """Return one that changes nothing."""
        n_terms = n_scores + n_targets + 1
        return cls(
            optics=SAME_OPTICS,
            damping=np.array(0.0),
            offset=np.zeros(n_channels),
            room=np.ones(len(DISTANCES)),
            class_room=np.array(1.0),
            least_probability=np.array(1.0),
            margins=np.zeros(n_targets),
            correction=np.zeros((n_terms, n_targets)),
            widths=np.zeros((n_terms**2, n_targets)),
            lab_bias=np.zeros(n_targets),
            lab_widths=np.zeros((n_slots, n_targets)),
        )

    def standardised(self, absorbance: Floats, variation: Floats) -> Floats:
        """``variation`` has orthonormal columns that span the calibration's spectra."""
        aligned = np.tensordot(self.optics, optical_terms(absorbance), 2)
        outside = aligned - aligned @ variation @ variation.T
        return np.asarray(aligned - self.damping * outside + self.offset)

    def squared_widths(self, terms: Floats) -> Floats:
        return np.asarray(
            (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1) @ self.widths
        )


def optical_terms(absorbance: Floats) -> Floats:
    """Return (3, 2, scans, channels): what each number of `Instrument.optics` multiplies."""
    neighbours, trends = _stencil(absorbance.shape[1])
    filtered = (_FILTERS @ absorbance[:, neighbours]).swapaxes(0, 1)
    return np.asarray(filtered[:, None] * trends[:, None])


def _stencil(n_channels: int) -> tuple[NDArray[np.int64], Floats]:
    places = np.arange(n_channels, dtype=np.int64) + np.array([[-1], [0], [1]])
    trends = np.array([np.ones(n_channels), np.linspace(-1, 1, n_channels)])
    return np.clip(places, 0, n_channels - 1), trends


def read_rows(constants: Mapping[str, Floats]) -> list[Instrument]:
    tables = (constants[_PREFIX + field.name] for field in fields(Instrument))
    return [Instrument(*row) for row in zip(*tables, strict=True)]


def row_constants(
    rows: Sequence[Instrument], variation: Floats, default: int
) -> dict[str, NDArray[Any]]:
    """``default`` is the row that a program gets if it gives the graph no instrument."""
    names = (field.name for field in fields(Instrument))
    tables = {_PREFIX + name: np.array([getattr(it, name) for it in rows]) for name in names}
    return tables | {
        _PREFIX + "variation": variation,
        INSTRUMENT_INPUT: np.array(default, dtype=np.int64),
    }


class _Wrapper:
    """Adds nodes to a finished graph, and makes the original nodes read from them."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._own = graph, list(graph.node)

    def op(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [it if isinstance(it, str) else self._constant(it) for it in inputs]
        output = f"{_PREFIX}{operator.lower()}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def picked(self, table: str) -> str:
        return self.op("Gather", _PREFIX + table, INSTRUMENT_INPUT)

    def behind(self, output: str) -> str:
        """Return the inner tensor that the graph copies to this output."""
        return str(next(node.input[0] for node in self._own if node.output[0] == output))

    def replace(self, tensor: str, by: str) -> None:
        for node in self._own:
            node.input[:] = [by if name == tensor else name for name in node.input]

    def sort(self) -> None:
        makers = {name: at for at, node in enumerate(self._graph.node) for name in node.output}
        needs = {
            at: [makers[name] for name in node.input if name in makers]
            for at, node in enumerate(self._graph.node)
        }
        nodes = [self._graph.node[at] for at in TopologicalSorter(needs).static_order()]
        self._graph.ClearField("node")
        self._graph.node.extend(nodes)

    def _constant(self, value: ArrayLike) -> str:
        name = f"{_PREFIX}constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def wrap(graph: onnx.GraphProto, kind: str, n_channels: int, least_spread: float) -> None:
    """Add the stage's nodes. Its tables follow as constants."""
    it = _Wrapper(graph)
    op, picked = it.op, it.picked
    distances = it.behind("distances")
    it.replace(INPUT, _emit_standardised(it, n_channels, least_spread))
    it.replace(distances, op("Div", distances, picked("room")))
    if kind == "identity":
        it.replace("head.class_limits", op("Mul", "head.class_limits", picked("class_room")))
        least = op("Min", "head.least_probability", picked("least_probability"))
        it.replace("head.least_probability", least)
    if kind == "regression":
        it.replace("head.lowest", op("Sub", "head.lowest", picked("margins")))
        it.replace("head.highest", op("Add", "head.highest", picked("margins")))
        values = it.behind("value")
        # A bias by order must move all instruments alike.
        joined = op("Concat", it.behind("scores"), op("Sub", values, "head.bias"), axis=1)
        terms = op("Pad", joined, np.array([0, 0, 0, 1]), 1.0)
        biased = op("Add", values, picked("lab_bias"))
        it.replace(values, op("Gemm", terms, picked("correction"), biased))
        products = op("Mul", *(op("Unsqueeze", terms, np.array([axis])) for axis in (1, 2)))
        # Format 1 tells no harvests apart.
        has_slots = any(given.name == HARVEST_INPUT for given in graph.input)
        of_slot = op("Gather", picked("lab_widths"), HARVEST_INPUT if has_slots else np.int64(0))
        floor = op("Add", "head.width_floor", of_slot)
        it.replace("head.width_floor", op("Gemm", op("Flatten", products), picked("widths"), floor))
    it.sort()
    graph.input.append(helper.make_tensor_value_info(INSTRUMENT_INPUT, onnx.TensorProto.INT64, []))


def _emit_standardised(it: _Wrapper, n_channels: int, least_spread: float) -> str:
    op, picked, variation = it.op, it.picked, _PREFIX + "variation"
    # The offset would give a flat scan the shape of a good one, so it is caught here.
    length = op("ReduceL2", op("Sub", INPUT, op("ReduceMean", INPUT, axes=[1])), axes=[1])
    usable = op("Where", op("Greater", length, least_spread * np.sqrt(n_channels)), INPUT, np.nan)
    neighbours, trends = _stencil(n_channels)
    taps = op("MatMul", _FILTERS.T, op("MatMul", picked("optics"), trends))
    weighted = op("Mul", op("Gather", usable, neighbours, axis=1), taps)
    aligned = op("ReduceSum", weighted, np.array([1]), keepdims=0)
    amounts = op("MatMul", aligned, variation)
    outside = op("Gemm", amounts, variation, aligned, alpha=-1.0, transB=1)
    return op("Add", op("Sub", aligned, op("Mul", outside, picked("damping"))), picked("offset"))
