"""The part of a regression graph that depends on the scan's harvest.

The graph's optional input ``harvest`` picks one slot of a few tables. They are named constants, so
that ``adjust`` can add slots to a finished file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model.card import HARVEST_INPUT, OTHER_HARVESTS, HarvestSlots
from nirmill_drivers.arrays import Floats
from nirmill_training.graph import Graph
from nirmill_training.validation.leverage import Quadratic

#: Training writes these two slots, and later revisions keep them.
NEW_SLOT, CHECKED_SLOT = 0, 1
#: Graph outputs for ``adjust`` and ``select``. A squared half width is the squares of a scan's
#: features and projections, times the target's row of weights. Revisions change their sizes.
WORKINGS = ("features", "projections", "term_weights")
#: Hold the features and lab values of an adjusted model's samples. The graph does not use them.
CHECK_CONSTANTS = ("checks.features", "checks.lab")
# The guards take away up to this multiple of a harvest's mean deviation.
_MOST_RECENTRING = 1.5


class Recentring(NamedTuple):
    """Moves scans from a harvest's centre to the calibration's, before the guards measure them.

    Each moves only as far as it lies that way, so scans of either kind, or between, stay ordinary.

    Attributes
    ----------
    centre : the harvest's mean deviation
    gauge : its product with a deviation is 1 at that centre
    """

    centre: Floats
    gauge: Floats

    def apply(self, deviations: Floats) -> Floats:
        shares = np.clip(deviations @ self.gauge, 0, _MOST_RECENTRING)
        return deviations - np.outer(shares, self.centre)


@dataclass(frozen=True, eq=False)
class Slot:
    """How the scans of some harvests are read.

    Attributes
    ----------
    correction : (features, fitted targets), added to the predictions
    squared_widths : of each reported target's interval, from its middle
    judging : (distances, distances); the guards' limits apply to the distances times this
    ordinary : (distances,) that nine scans in ten stay within; only for the station's drift watch
    """

    correction: Floats
    squared_widths: Sequence[Quadratic]
    recentring: Recentring
    judging: Floats
    ordinary: Floats

    def widths(self, features: Floats) -> Floats:
        """Return the squared half widths, (scans, reported targets)."""
        return np.column_stack([each.variances(features) for each in self.squared_widths])


class Emitted(NamedTuple):
    """The tensors that the stage gives the rest of the graph."""

    workings: dict[str, str]
    predicted: str
    squared_widths: str
    deviations: str
    judging: str


@dataclass(frozen=True)
class HarvestStage:
    """``slot_of`` has the position in ``slots`` of each harvest, and of `OTHER_HARVESTS`."""

    slots: Sequence[Slot]
    slot_of: Mapping[str, int]

    def slot(self, harvest: str) -> Slot:
        return self.slots[self.slot_of.get(harvest, self.slot_of[OTHER_HARVESTS])]

    def card(self) -> HarvestSlots:
        ordinary = [slot.ordinary.tolist() for slot in self.slots]
        return HarvestSlots(slot_of=dict(self.slot_of), ordinary=ordinary)

    def constants(self) -> dict[str, NDArray[Any]]:
        """Return the tables. A column that several widths share is stored and computed once."""
        forms = [form for slot in self.slots for form in slot.squared_widths]
        places: dict[bytes, int] = {}
        for column in (column for form in forms for column in form.columns.T):
            places.setdefault(column.tobytes(), len(places))
        weights = np.zeros((len(forms), len(places)))
        for row, form in zip(weights, forms, strict=True):
            np.add.at(row, [places[column.tobytes()] for column in form.columns.T], form.weights)
        both = np.hstack([[form.diagonal for form in forms], weights])
        tables = {
            "columns": np.column_stack([np.frombuffer(column) for column in places]),
            "weights": both.reshape(len(self.slots), -1, both.shape[1]),
            "corrections": [slot.correction for slot in self.slots],
            "centres": [slot.recentring.centre for slot in self.slots],
            "gauges": [slot.recentring.gauge[:, None] for slot in self.slots],
            "judging": [slot.judging for slot in self.slots],
        }
        named = {f"harvest.{name}": np.array(table) for name, table in tables.items()}
        return named | {HARVEST_INPUT: np.array(self.slot_of[OTHER_HARVESTS], dtype=np.int64)}

    @classmethod
    def from_file(cls, constants: Mapping[str, Floats], card: HarvestSlots) -> HarvestStage:
        columns = constants["harvest.columns"]

        def form(row: Floats) -> Quadratic:
            diagonal, weights = np.split(row, [len(columns)])
            return Quadratic(diagonal, columns[:, weights != 0], weights[weights != 0])

        names = ("corrections", "weights", "centres", "gauges", "judging")
        tables = (constants[f"harvest.{name}"] for name in names)
        slots = [
            Slot(correction, list(map(form, rows)), Recentring(centre, gauge[:, 0]), judging, usual)
            for correction, rows, centre, gauge, judging, usual in zip(
                *tables, np.array(card["ordinary"]), strict=True
            )
        ]
        return cls(slots, card["slot_of"])

    def emit(self, graph: Graph, deviations: str, predicted: str) -> Emitted:
        op = graph.op
        named = {name: graph.constant(value, name) for name, value in self.constants().items()}

        def picked(table: str) -> str:
            return op("Gather", named[f"harvest.{table}"], HARVEST_INPUT)

        joined = graph.concat(deviations, predicted)
        features = op("Pad", joined, np.array([0, 0, 0, 1]), 1.0)
        projections = op("MatMul", features, named["harvest.columns"])
        terms = graph.concat(features, projections)
        shares = op("Clip", op("MatMul", deviations, picked("gauges")), 0.0, _MOST_RECENTRING)
        return Emitted(
            dict(zip(WORKINGS, (features, projections, picked("weights")), strict=True)),
            predicted=op("Gemm", features, picked("corrections"), predicted),
            squared_widths=op("Gemm", op("Mul", terms, terms), picked("weights"), transB=1),
            deviations=op("Sub", deviations, op("Mul", shares, picked("centres"))),
            judging=picked("judging"),
        )


def features_of(deviations: Floats, predicted: Floats) -> Floats:
    """Append the predictions and a 1, so that a linear correction has a slope and a bias."""
    return np.column_stack([deviations, predicted, np.ones(len(predicted))])
