"""The kinds of model. A new one is a `Kind` here, and an entry in the runtime's ``KINDS``."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import le
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model.card import Card, slot_of
from nirmill_agent.model.checks import Cover, checks_of, covers_of
from nirmill_agent.model.harvest import When
from nirmill_agent.model.prediction import (
    Authenticity,
    Identity,
    Prediction,
    Value,
    reasons_for,
    status_of,
    worst,
)
from nirmill_drivers.arrays import Floats


class Run(Protocol):
    def __call__(
        self, absorbance: Floats, names: Sequence[str], harvests: Sequence[str] | None = None
    ) -> list[NDArray[Any]]:
        """Return a graph's named outputs for all of the (scans, channels) that are judged."""


class Kind(ABC):
    """Turns the outputs of one model's graph into predictions."""

    name: ClassVar[str]
    #: The model file format that training writes: the oldest that can hold this kind.
    file_format: ClassVar[int] = 1
    #: Whether lab values train, check and correct it; if not, labelled scans do.
    uses_lab_values: ClassVar[bool] = False
    #: The graph outputs from which the output stage computes all the others.
    stage_inputs: ClassVar[tuple[str, ...]]

    def __init__(self, card: Card) -> None:
        self.card = card
        self.checks = checks_of(card)

    @property
    @abstractmethod
    def outputs(self) -> list[str]:
        """The names under which the answers appear in a result; none if the card is damaged."""

    @property
    def classes(self) -> list[str]:
        """What the answer can be, where it is not a number."""
        return []

    @property
    def stage_columns(self) -> list[str]:
        """A name for each column of the `stage_inputs`."""
        return list(self.stage_inputs)

    @property
    def spans_products(self) -> bool:
        """Whether it learns from the scans of several products."""
        return False

    @abstractmethod
    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        """Judge (scans, channels) on the model's own axis."""

    @abstractmethod
    def invalid(self, reasons: list[str]) -> Prediction:
        """Return the prediction for a scan that allows no answer."""


class RegressionKind(Kind):
    name = "regression"
    file_format = 2
    uses_lab_values = True
    stage_inputs = ("value",)

    @property
    def outputs(self) -> list[str]:
        return list(self.card["targets"])

    @property
    def stage_columns(self) -> list[str]:
        return self.outputs

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        covers = covers_of(self.checks, whens)
        names = ["value", "low", "high", "flags", *["distances"] * ("harvest_slots" in self.card)]
        outputs = run(absorbance, names, [cover.harvest for cover in covers])
        if any(cover.ended for cover in covers):
            # After its check has ended, a scan keeps the correction, but gets the interval and
            # the guard limits of an unchecked one.
            ended = np.array([[name in it.ended for name in self.outputs] for it in covers])
            value, low, high, flags = outputs[:4]
            middle, wide, other_flags = run(absorbance, ("value", "high", "flags"))
            added = ended * np.maximum((wide - middle) - (high - value), 0)
            outputs[1:4] = low - added, high + added, flags * ~(ended & (other_flags == 0))
        return list(map(self._prediction, covers, *(output.tolist() for output in outputs)))

    def invalid(self, reasons: list[str]) -> Prediction:
        blank = Value(None, None, None, "invalid")
        return Prediction("invalid", reasons, dict.fromkeys(self.outputs, blank))

    def _prediction(
        self,
        cover: Cover,
        values: list[float],
        lows: list[float],
        highs: list[float],
        flags: list[int],
        distances: Sequence[float] = (),
    ) -> Prediction:
        targets, statuses = self.card["targets"], list(map(status_of, flags))
        reasons = reasons_for(dict(zip(targets, flags, strict=True))) if any(flags) else []
        if "invalid" in statuses:
            return self.invalid(reasons)
        slots = self.card.get("harvest_slots")
        is_unchecked = [bool(slots) and name not in cover.checked for name in targets]
        answers = map(Value, values, lows, highs, statuses, is_unchecked)
        return Prediction(
            worst(statuses),
            reasons,
            dict(zip(targets, answers, strict=True)),
            is_ordinary=all(map(le, distances, slots["ordinary"][slot_of(slots, cover.harvest)]))
            if slots
            else None,
        )


def fakes_are_products(genuine: str | None) -> bool:
    """Whether the rule that names the genuine rows makes other products the known fakes."""
    return (genuine or "").casefold().startswith("product=")


class AuthenticityKind(Kind):
    name = "authenticity"
    stage_inputs = ("score",)

    @property
    def outputs(self) -> list[str]:
        entry = self.card.get("authenticity", {})
        return [entry["name"]] if "name" in entry else []

    @property
    def classes(self) -> list[str]:
        return ["genuine", "suspect"]

    @property
    def spans_products(self) -> bool:
        return fakes_are_products(self.card["authenticity"].get("genuine"))

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        scores, flags = run(absorbance, ("score", "flags"))
        return list(map(self._prediction, scores.ravel().tolist(), flags.ravel().tolist()))

    def invalid(self, reasons: list[str]) -> Prediction:
        return Prediction("invalid", reasons, {}, Authenticity(None, None))

    def _prediction(self, score: float, flags: int) -> Prediction:
        status, reasons = status_of(flags), reasons_for({"": flags})
        if status == "invalid":
            return self.invalid(reasons)
        verdict = Authenticity("genuine" if score <= 1 and not flags else "suspect", score)
        return Prediction(status, reasons, {}, verdict)


def class_key(label: str) -> str:
    """Labels that differ only in case, spacing or how a letter is encoded name one class."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


class IdentityKind(Kind):
    name = "identity"
    file_format = 2
    stage_inputs = ("probabilities", "class_distance")

    @property
    def outputs(self) -> list[str]:
        return [self.card["identity"]["name"]] if "identity" in self.card else []

    @property
    def classes(self) -> list[str]:
        return self.card["identity"]["classes"]

    @property
    def stage_columns(self) -> list[str]:
        return [*self.classes, "class_distance"]

    @property
    def spans_products(self) -> bool:
        return True

    def predict(self, run: Run, absorbance: Floats, whens: Sequence[When]) -> list[Prediction]:
        outputs = run(absorbance, ("probabilities", "candidates", "flags"))
        return list(map(self._prediction, *(output.tolist() for output in outputs)))

    def invalid(self, reasons: list[str]) -> Prediction:
        return Prediction("invalid", reasons, {}, identity=Identity(None, None, []))

    def _prediction(
        self, probabilities: list[float], is_candidate: list[int], flags: list[int]
    ) -> Prediction:
        status, reasons = status_of(flags[0]), reasons_for({"": flags[0]})
        if status == "invalid":
            return self.invalid(reasons)
        classes = self.classes
        ranked = sorted(range(len(classes)), key=probabilities.__getitem__, reverse=True)
        candidates = [classes[number] for number in ranked if is_candidate[number]]
        identity = Identity(classes[ranked[0]], probabilities[ranked[0]], candidates)
        return Prediction(
            status, reasons, {}, identity=identity if status == "ok" else identity.doubted()
        )
