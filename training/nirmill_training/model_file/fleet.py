"""The instruments of a model that is being revised, and how it reads scans from each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model import Card, Model
from nirmill_agent.model.card import INSTRUMENT_INPUT, PLAIN_ROW, InstrumentCard
from nirmill_agent.model.harvest import today
from nirmill_drivers.arrays import Floats
from nirmill_training.data.dataset import Dataset
from nirmill_training.model_file.harvest_stage import features_of
from nirmill_training.model_file.instrument_stage import Instrument, read_rows, row_constants
from nirmill_training.model_file.revision import StoredModel


class Reading(NamedTuple):
    """One row for each scan.

    Attributes
    ----------
    standardised : the absorbance as the calibration's instrument would have given it
    answers : what the model answers from: its values, its score or its probabilities
    terms : see `Instrument`
    corrections : the part of the values that the instrument's ``correction`` has added
    """

    standardised: Floats
    answers: Floats
    distances: Floats
    terms: Floats
    corrections: Floats


class InstrumentNoise(NamedTuple):
    """What an instrument of the training adds to each target's error and squared half width."""

    samples: int
    errors: Floats
    squared_widths: Floats


class Fleet:
    """Does in numpy what the graph's instrument stage does, to try a row without a new file.

    Attributes
    ----------
    names : the instruments on which the model may pass a sample; if none, it may on all
    cards, rows : by name, those that it tells apart
    plain : the row for any other
    blank : a row that changes nothing
    """

    def __init__(self, stored: StoredModel) -> None:
        self.stored, card = stored, stored.new_card()
        self.names, self.cards = card["instrument"], card.get("fleet", {})
        slots = card["harvest_slots"]["ordinary"] if "harvest_slots" in card else [()]
        n_scores = len(card["self_test"]["outputs"]["scores"][0])
        self.blank = Instrument.plain(
            len(card["wavelengths_nm"]), n_scores, len(card["targets"]), len(slots)
        )
        rows = read_rows(stored.constants) if self.cards else [self.blank]
        self.plain = rows[PLAIN_ROW]
        self.rows = {name: rows[it["row"]] for name, it in self.cards.items()}
        self._default = int(stored.constants.get(INSTRUMENT_INPUT, PLAIN_ROW))

    @cached_property
    def calibration(self) -> tuple[Floats, Floats]:
        """The calibration's mean spectrum, and orthonormal columns that span its variation."""
        constants, examples = self.stored.constants, self.stored.examples
        # In a file that release 0.2.0 transferred, the guard is that of the former instrument.
        if "transfer.taps" in constants:
            return examples.mean(axis=0), np.zeros((examples.shape[1], 1))
        (level, log_length), shape = constants["guard.level_centre"], constants["guard.centre"]
        ways = [*(constants["guard.loadings"] / constants["guard.weights"]), shape, shape**0]
        return level + shape * np.exp(log_length), np.linalg.qr(np.transpose(ways))[0]

    @property
    def corrected(self) -> list[str]:
        """The instruments that have been corrected in this revision."""
        revision = len(self.stored.card["provenance"]) + 1
        return [name for name, it in self.cards.items() if it["revision"] == revision]

    def row(self, name: str) -> Instrument:
        return self.rows.get(name if self.names else "", self.plain)

    def card(self, name: str) -> InstrumentCard:
        """Return a copy of its card, or that of an instrument that needs no correction."""
        n = len(self.stored.model.targets)
        if known := self.cards.get(name if self.names else ""):
            return known.copy()
        return InstrumentCard(
            row=PLAIN_ROW,
            known_by="training",
            samples=self.stored.card["training"]["samples"],
            since="",
            revision=0,
            errors=[0.0] * n,
            anchor="",
            anchor_errors=[0.0] * n,
            moved=[0.0] * n,
        )

    def put(self, name: str, row: Instrument, card: InstrumentCard) -> None:
        self.rows[name], self.cards[name] = row, card
        self.names = sorted({*self.names, name} - {""})

    def correct(self, name: str, row: Instrument, card: InstrumentCard, biases: Floats) -> None:
        """Put in force a correction that removes these ``biases``, and make it the default row."""
        if card["moved"] and (name in self.names or name in self.cards):
            # Its stored lab scans are read without its lab bias, which may have hidden the move.
            move = np.maximum(np.abs(biases), np.abs(biases - self.row(name).lab_bias))
            card["moved"] = np.hypot(card["moved"], move).tolist()
        card["since"], card["revision"] = str(today()), len(self.stored.card["provenance"]) + 1
        self.put(name, row, card)
        self._default = list(self.rows).index(name) + 1

    def adopt(self, names: Iterable[str]) -> None:
        """Give each a row of its own that reads as it does now."""
        was_open, found = not self.names, {it: (self.row(it), self.card(it)) for it in names}
        if was_open and found and "" not in found and "" in self.cards:
            del self.cards[""], self.rows[""]
        for name, (row, card) in found.items():
            self.put(name, row, card)

    def read(
        self, absorbance: Floats, row: Instrument, harvests: Sequence[str] | None = None
    ) -> Reading:
        """Read scans as those of one instrument. ``harvests`` has that of each scan's cover."""
        return self._read(absorbance, [row] * len(absorbance), harvests)

    def read_each(self, data: Dataset, harvests: Sequence[str]) -> Reading:
        """Read each scan with the row of its own instrument."""
        return self._read(data.absorbance, list(map(self.row, data.serials)), harvests)

    def standardised(self, absorbance: Floats, rows: Sequence[Instrument]) -> Floats:
        """``rows`` has each scan's instrument."""
        found = np.empty_like(absorbance)
        for row in set(rows):
            is_own = np.array([it is row for it in rows])
            found[is_own] = row.standardised(absorbance[is_own], self.calibration[1])
        return found

    def _read(
        self, absorbance: Floats, rows: Sequence[Instrument], harvests: Sequence[str] | None
    ) -> Reading:
        model, standardised = self.stored.model, self.standardised(absorbance, rows)
        names = (*model.kind.stage_inputs, "distances", "scores")
        *inputs, distances, scores = model.run(standardised, names, harvests)
        answers, n = np.hstack(inputs), len(model.targets)
        terms = features_of(scores, answers[:, :n] - self.stored.constants.get("head.bias", 0))
        corrections = np.array([it @ row.correction for it, row in zip(terms, rows, strict=True)])
        answers[:, :n] = answers[:, :n] + corrections + [row.lab_bias for row in rows]
        distances /= [row.room for row in rows]
        return Reading(standardised, answers, distances, terms, corrections)

    def record(self, card: Card) -> dict[str, NDArray[Any]]:
        """Put the instruments on the card, and return their constants."""
        card["instrument"] = self.names
        is_one = len(self.cards) < 2 and all(not it["since"] for it in self.cards.values())
        if is_one and "fleet" not in card:
            return {}
        card["fleet"] = {
            name: self.cards[name] | {"row": row} for row, name in enumerate(self.rows, 1)
        }
        rows = [self.plain, *self.rows.values()]
        variation = self.calibration[1]
        if not any(row.damping for row in rows):
            variation = np.zeros((len(variation), 1))
        return row_constants(rows, variation, min(self._default, len(self.rows)))


def with_noise(content: bytes, instruments: Mapping[str, InstrumentNoise]) -> bytes:
    """Widen a new model's intervals on its noisier instruments, and on any that is not named."""
    if not any(it.errors.any() for it in instruments.values()):
        return content
    fleet = Fleet(StoredModel(content, Model(content)))

    def widened(squared_widths: Floats) -> Instrument:
        return replace(fleet.blank, widths=np.vstack([fleet.blank.widths[1:], squared_widths]))

    fleet.plain = widened(np.max([it.squared_widths for it in instruments.values()], axis=0))
    for name, it in instruments.items():
        entry = fleet.card(name)
        entry["samples"], entry["errors"] = it.samples, it.errors.tolist()
        fleet.put(name, widened(it.squared_widths), entry)
    card = fleet.stored.new_card()
    return fleet.stored.revised(card, fleet.record(card))
