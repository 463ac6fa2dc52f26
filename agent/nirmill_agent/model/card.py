"""The card in a model file's metadata: all that is known about the model but its graph."""

import hashlib
import math
from collections.abc import Collection
from typing import Any, Literal, NotRequired, TypedDict

import msgspec
import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError

#: The newest format that this release reads.
FORMAT_VERSION = 3
METADATA_KEY = "nirmill"
#: The optional input of a regression graph that picks a harvest's slot.
HARVEST_INPUT = "harvest"
#: Stands for every harvest that has no slot of its own.
OTHER_HARVESTS = ""
#: The optional input of a graph for several instruments that picks one's row.
INSTRUMENT_INPUT = "instrument"
#: The value of that input for an instrument without a correction.
PLAIN_ROW = 0


class ModelError(InputError):
    """A model file is damaged, foreign or too new."""


class TargetCard(TypedDict):
    unit: str | None
    moisture_basis: float | None
    range: list[float]
    method: str
    settings: dict[str, Any]
    rmsecv: float
    samples: int
    validation: dict[str, Any]
    #: The harvests with enough lab values of this target; absent from format 1.
    harvests: NotRequired[list[str]]
    #: The standard deviation between scans of one sample, where training had repeats.
    repeatability: NotRequired[float]
    #: ``noise``, ``reach``, ``harvest_scale`` and ``lab_mean``, from which intervals are revised.
    error_model: NotRequired[dict[str, float]]


class HarvestSlots(TypedDict):
    #: The value of the graph's `HARVEST_INPUT` for each harvest, and for `OTHER_HARVESTS`.
    slot_of: dict[str, int]
    #: For each slot, the guard distances that nine scans in ten stay within.
    ordinary: list[list[float]]


class Check(TypedDict):
    """The lab values of one harvest that a model has learnt."""

    #: For each target with ten of them, the day from which the check's time runs.
    days: dict[str, str]
    #: None if the samples have no dates. Then ``days`` are those on which they were learnt.
    first_scanned: str | None
    #: Whether the harvest's name is only the year of the scans, so that New Year ends nothing.
    is_named_by_date: bool
    is_from_training: bool


class InstrumentCard(TypedDict):
    """One of the instruments that a model tells apart. Each list has an entry for each target."""

    #: The value of the graph's `INSTRUMENT_INPUT`.
    row: int
    known_by: Literal["training", "shared scans", "lab values"]
    samples: int
    #: The day of its correction, and the model's number of revisions by then.
    since: str
    revision: int
    #: The standard deviation that it adds to the model's error.
    errors: list[float]
    #: Names an unknown bias in its readings, as of the harvest whose lab values made it known.
    #: Instruments with the same anchor share that bias; ``anchor_errors`` is its likely size.
    anchor: str
    anchor_errors: list[float]
    #: How far corrections have moved its readings since it was first known.
    moved: list[float]


class IdentityCard(TypedDict):
    #: The key in results.
    name: str
    #: The column that named the classes in training.
    label: str
    #: In the order of the columns of ``probabilities``.
    classes: list[str]
    settings: dict[str, Any]
    validation: dict[str, Any]


class Source(TypedDict):
    """How the training files were written; settles files that do not say."""

    axis: str
    quantity: str


class Training(TypedDict):
    """Hashes that recognise the calibration rows: `spectrum_hash`, and `text_hash` of the id."""

    samples: int
    scans: int
    left_out: list[str]
    spectrum_hashes: list[str]
    sample_hashes: list[str]


class SelfTest(TypedDict):
    absorbance: list[list[float]]
    outputs: dict[str, list[Any]]
    #: The outputs for one harvest of each further slot.
    by_harvest: NotRequired[dict[str, dict[str, list[Any]]]]


class _Versioned(TypedDict):
    format: int


class Card(_Versioned):
    kind: str
    method: str
    #: The keywords that it was trained with, where they differ from their defaults.
    options: NotRequired[dict[str, Any]]
    wavelengths_nm: list[float]
    source: Source
    #: Serial numbers or names of the instruments that the model is valid for; empty if unknown.
    instrument: list[str]
    #: By name, where it tells them apart. The empty name is that of scans that state none.
    fleet: NotRequired[dict[str, InstrumentCard]]
    simulated: bool
    #: In the order of the columns of ``value``; empty for other kinds than regression.
    targets: dict[str, TargetCard]
    #: ``name`` (the key in results), ``false_reject_rate`` and the validation figures.
    authenticity: NotRequired[dict[str, Any]]
    identity: NotRequired[IdentityCard]
    #: The harvests on which every target has been checked; absent if the model tells none apart.
    harvests: NotRequired[list[str]]
    #: The day on which it last learnt from lab values, as YYYY-MM-DD; absent from format 1.
    checked: NotRequired[str]
    #: By harvest, the latest last.
    checks: NotRequired[dict[str, Check]]
    harvest_slots: NotRequired[HarvestSlots]
    #: What ``adjust`` remembers of its lab samples, so that it can be repeated.
    lab_checks: NotRequired[dict[str, Any]]
    #: The limit of each guard distance.
    guards: dict[str, float]
    training: Training
    #: Recognises the samples of adjustments and transfers, which cannot judge the model either.
    revised_on: NotRequired[Training]
    #: Adjustments and transfers since training, oldest first; ``kind`` says which.
    provenance: list[dict[str, Any]]
    self_test: SelfTest


def parse_card(text: str | None) -> Card:
    if text is None:
        raise ModelError(
            "no_card", "this ONNX file has no nirmill card; make models with nirmill train"
        )
    try:
        version = msgspec.json.decode(text, type=_Versioned)["format"]
        if version > FORMAT_VERSION:
            raise ModelError(
                "model_too_new",
                "the model has format {version}, newer than this nirmill reads "
                "({format_version}); upgrade nirmill",
                version=version,
                format_version=FORMAT_VERSION,
            )
        return msgspec.json.decode(text, type=Card)
    except msgspec.DecodeError as error:
        raise ModelError(
            "card_damaged",
            "the model's card is damaged ({error}); copy the file again",
            error=error,
        ) from None


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def spectrum_hash(absorbance: Floats) -> str:
    """Identify one scan on the model's axis, ignoring digits beyond 1e-5 AU."""
    return hashlib.sha256((np.round(absorbance, 5) + 0.0).astype("<f8").tobytes()).hexdigest()[:12]


def slot_of(slots: HarvestSlots, harvest: str) -> int:
    return slots["slot_of"].get(harvest, slots["slot_of"][OTHER_HARVESTS])


def instrument_of(card: Card, serial: str | None) -> InstrumentCard | None:
    """Return the instrument's entry, if any. A model that names none has one entry for all."""
    return card.get("fleet", {}).get((serial or "") if card["instrument"] else "")


def needs_name(card: Card) -> bool:
    """Whether a scan that names no instrument could be meant for any of several corrections."""
    fleet = card.get("fleet", {})
    return "" not in fleet and any(it["known_by"] != "training" for it in fleet.values())


def passes_on(serial: str | None, instruments: Collection[str], must_be_named: bool) -> bool:
    """Whether a model for these ``instruments`` may pass a scan. With none, it is for all."""
    return (not instruments or serial in instruments) if serial else not must_be_named


def row_of(card: Card, serial: str | None) -> int:
    return it["row"] if (it := instrument_of(card, serial)) else PLAIN_ROW


def usual_error(card: Card, target: str, serial: str | None) -> float:
    it, column = instrument_of(card, serial), list(card["targets"]).index(target)
    return math.hypot(card["targets"][target]["rmsecv"], it["errors"][column] if it else 0)


def record_checks(card: Card, checks: dict[str, Check]) -> None:
    """Put the checks on the card, with the harvests that they name for each target and for all."""
    card["checks"], targets = checks, card["targets"]
    for name, target in targets.items():
        target["harvests"] = sorted(it for it, check in checks.items() if name in check["days"])
    card["harvests"] = sorted(set.intersection(*(set(it["harvests"]) for it in targets.values())))


def is_share(target: TargetCard) -> bool:
    """Whether it is a percentage of a whole. Without a unit, only a calibration up to 100 is."""
    low, high = target["range"]
    return low >= 0 and (
        high <= 100 if target["unit"] == "%" else (high, target["unit"]) == (100, None)
    )
