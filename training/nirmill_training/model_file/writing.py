"""Puts graph and card into one file, and refuses a file that differs from the Python model."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from nirmill_agent.model import Card, Flag, Model
from nirmill_agent.model.card import (
    METADATA_KEY,
    OTHER_HARVESTS,
)
from nirmill_agent.model.kinds import KINDS
from nirmill_agent.model.runtime import outputs_agree
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.training_record import training_record
from nirmill_training.validation.guards import DISTANCES

_SELF_TEST_SCANS = 3
_COMPARED_SCANS = 500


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


def thinned(scans: Floats) -> Floats:
    return scans[:: len(scans) // _COMPARED_SCANS + 1]


def further_harvests(card: Card) -> list[str]:
    """Name one harvest for each slot in use, other than the default one."""
    slot_of = card["harvest_slots"]["slot_of"] if "harvest_slots" in card else {}
    default = slot_of.get(OTHER_HARVESTS)
    return list({slot: name for name, slot in slot_of.items() if slot != default}.values())


def seal(
    graph: onnx.ModelProto,
    card: Card,
    limits: Floats,
    scans: Floats,
    expected: Mapping[str, Mapping[str, NDArray[Any]]],
) -> bytes:
    """Add the card, and compare the file with ``expected`` through the station's own runtime.

    That has the outputs for `OTHER_HARVESTS`, and for each of the `further_harvests`.
    """
    last = max((len(scans) - 1) // 2, _SELF_TEST_SCANS - 1)
    tested = np.linspace(0, last, _SELF_TEST_SCANS).astype(int)
    stored = {
        harvest: {name: output[tested].tolist() for name, output in outputs.items()}
        for harvest, outputs in expected.items()
    }
    card = card.copy()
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
    try:
        model = Model(content)
    except NirmillError as error:
        raise _refusal(Problem.of(error)) from error
    for harvest, outputs in expected.items():
        found = model.run(scans, list(outputs), [harvest] * len(scans))
        for name, output in zip(outputs, found, strict=True):
            if not outputs_agree(output, outputs[name]):
                raise _refusal(Problem("output_differs", "output '{name}' differs", name=name))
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
