"""Puts graph and card into one file, and refuses a file that differs from the Python model."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from nirmill_agent.model import Card, Flag, Model
from nirmill_agent.model.card import (
    HARVEST_INPUT,
    INSTRUMENT_INPUT,
    METADATA_KEY,
    OTHER_HARVESTS,
    PLAIN_ROW,
    slot_of,
)
from nirmill_agent.model.runtime import KINDS, ROUNDING, graph_choices, open_session, outputs_agree
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.training_record import training_record
from nirmill_training.graph import INPUT
from nirmill_training.model_file.harvest_stage import WORKINGS
from nirmill_training.validation.guard_limits import DISTANCES

_SELF_TEST_SCANS = 3


class ExportError(NirmillError):
    """The graph does not compute what the Python model does."""


def base_card(kind: str, data: Dataset, method: str, suspects: Sequence[Suspect]) -> Card:
    """Return the part of the card that every kind of model has."""
    return Card(
        format=KINDS[kind].file_format,
        kind=kind,
        method=method,
        simulated=data.simulated,
        instrument=data.instruments,
        targets={},
        guards={},
        provenance=[],
        source={"axis": data.scans.unit, "quantity": data.scans.quantity},
        wavelengths_nm=data.wavelengths_nm.tolist(),
        training=training_record(data, suspects),
        self_test={"absorbance": [], "outputs": {}},
    )


def _tested_harvests(card: Card) -> list[str]:
    """Name one harvest for each slot in use."""
    slots = card["harvest_slots"]["slot_of"] if "harvest_slots" in card else {}
    default = slots.get(OTHER_HARVESTS)
    others = {slot: name for name, slot in slots.items() if slot != default}
    return [OTHER_HARVESTS, *others.values()]


def seal(
    graph: onnx.ModelProto,
    card: Card,
    limits: Floats,
    scans: Floats,
    expected: Callable[[str], Mapping[str, NDArray[Any]]] | None = None,
    tolerance: float = ROUNDING,
) -> bytes:
    """Add the card with its self-test, and load the file as a station would.

    ``expected`` takes a harvest, and returns what the Python model says of the ``scans`` in it.
    """
    last = max((len(scans) - 1) // 2, _SELF_TEST_SCANS - 1)
    tested = np.linspace(0, last, _SELF_TEST_SCANS).astype(int)
    card, stored = card.copy(), {}
    try:
        session = open_session(graph.SerializeToString())
        names = [it.name for it in session.get_outputs() if it.name not in WORKINGS]
        for harvest in _tested_harvests(card):
            choices = {INSTRUMENT_INPUT: PLAIN_ROW} if "fleet" in card else {}
            if "harvest_slots" in card:
                choices[HARVEST_INPUT] = slot_of(card["harvest_slots"], harvest)
            inputs = {INPUT: scans, **graph_choices(choices, choices.values())}
            found = dict(zip(names, session.run(names, inputs), strict=True))
            stored[harvest] = {name: output[tested].tolist() for name, output in found.items()}
            for name, output in expected(harvest).items() if expected else ():
                if not outputs_agree(found[name], output, tolerance):
                    raise NirmillError("output_differs", "output '{name}' differs", name=name)
        card["guards"] = dict(zip(DISTANCES, limits.tolist(), strict=True))
        card["self_test"] = {
            "absorbance": scans[tested].tolist(),
            "outputs": stored.pop(OTHER_HARVESTS),
        }
        if stored:
            card["self_test"]["by_harvest"] = stored
        text = json.dumps(card, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        onnx.helper.set_model_props(graph, {METADATA_KEY: text})
        graph.producer_name = "nirmill"
        content: bytes = graph.SerializeToString()
        model = Model(content)
    except NirmillError as error:
        raise _refusal(Problem.of(error)) from error
    bad_scans = np.array([np.full(scans.shape[1], 0.5), np.full(scans.shape[1], np.nan)])
    if not np.all(model.run(bad_scans, ["flags"])[0] & Flag.UNUSABLE):
        raise _refusal(Problem("accepts_flat_scan", "it accepts a flat scan"))
    return content


def _refusal(detail: str) -> ExportError:
    return ExportError(
        "export_differs",
        "the exported model does not equal the trained one ({detail}), so nothing was written; "
        "try another {method_option}, and please report this",
        detail=detail,
        method_option=option("method"),
    )
