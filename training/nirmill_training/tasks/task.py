"""What every kind of model shares on the way from scans to a validated model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from msgspec import to_builtins
from numpy.typing import ArrayLike

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Card
from nirmill_agent.model.operations import SETTINGS, Product, Search
from nirmill_drivers.arrays import Floats, Split
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.keywords import keywords_of
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.axis import training_axis
from nirmill_training.data.dataset import Dataset, Suspect, product_scans
from nirmill_training.data.training_record import seen_in_training, training_record
from nirmill_training.model_file.fleet import InstrumentNoise, with_noise
from nirmill_training.model_file.guarded import GuardedModel, WholeModel, export
from nirmill_training.model_file.writing import base_card
from nirmill_training.validation.guard_limits import DISTANCES
from nirmill_training.validation.shapes import least_spread, usable

Details = TypeVar("Details")
Outcome = TypeVar("Outcome")
#: A table, column by column.
Columns = dict[str, ArrayLike]

#: The name of a method that is a user's estimator.
OWN = "own"
_MOST_SUSPECTS_NOTED = 12


class NoSkillError(InputError):
    """The spectra predict no better than a constant answer does."""


class MethodResult(NamedTuple, Generic[Outcome]):
    """A method's model that gives a verdict, and how it did on held-out and on test scans."""

    method: Any
    model: GuardedModel
    held_out: Outcome
    tested: Outcome | None

    def rows(self) -> list[list[Cell]]:
        sets: dict[str, Any] = {"held out": self.held_out, "test": self.tested}
        return [[name, *row] for name, outcome in sets.items() if outcome for row in outcome.rows()]


@dataclass(frozen=True)
class Study(Generic[Details]):
    """A validated model.

    Attributes
    ----------
    data : the rows that it learnt from
    summary : the header and rows that the command prints
    details : what the report of its kind shows
    notes : what the figures mean, for the terminal
    test_notes : which test scans the figures leave out or doubt, for the terminal and the report
    """

    data: Dataset
    model: WholeModel[Any]
    card: Card
    suspects: list[Suspect]
    summary: tuple[Sequence[str], Sequence[Sequence[Cell]]]
    held_out: Columns
    details: Details
    notes: Sequence[str] = ()
    test_notes: Sequence[str] = ()
    instruments: Mapping[str, InstrumentNoise] = field(default_factory=dict)

    def export(self) -> bytes:
        """Return the model file."""
        return with_noise(export(self.model, self.card, self.data.absorbance), self.instruments)


@dataclass(frozen=True, kw_only=True)
class Task(Search, Product, ABC):
    """A kind of model, with the user's options. Creating one checks those that need no data."""

    #: The user's estimators, by the names that stand for them in ``method`` and ``compare``.
    own: Mapping[str, Any] = field(default_factory=dict)

    KIND: ClassVar[str]
    METHODS: ClassVar[Mapping[str, Any]]
    #: The method that is always validated beside the chosen one.
    BASELINE: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if self.method == OWN and not self.own:
            raise InputError(
                "own_method_absent",
                "the model was trained with a method of your own, which only Python can be given; "
                "train it there, or choose another {method_option}",
                method_option=option("method"),
            )
        if unknown := [it for it in self.method_names if it not in (*self.METHODS, *self.own)]:
            raise InputError(
                "no_such_method",
                "there is no method '{method}'; choose from {known}",
                method=unknown[0],
                known=", ".join(self.METHODS),
            )

    @property
    def asked_methods(self) -> list[str]:
        """The chosen method, then those to compare it with."""
        return [
            self.method,
            *([*self.METHODS, *self.own] if "all" in self.compare else self.compare),
        ]

    @property
    def method_names(self) -> list[str]:
        return list(dict.fromkeys([*self.asked_methods, *self.BASELINE]))

    def recipes_for(self, method: str) -> tuple[str, ...]:
        """Return the user's recipes, but none for the baseline, which searches the usual ones."""
        return tuple(self.preprocess) if method in self.asked_methods else ()

    def run(self, scans: Spectra, test: Spectra | None = None) -> Study[Any]:
        """Screen, fit and validate; ``test`` holds independent samples to report on."""
        scans = self.relevant(scans)
        axis = training_axis(scans, self.range)
        data = self.dataset(scans, axis, self.group)
        test_data, left_out = None, list[str]()
        if test is not None:
            test_data, left_out = _independent(self.dataset(self.relevant(test), axis, None), data)
        note(f"Training on {len(data)} scans of {data.n_samples} samples.")
        study = self.study(data, test_data)
        study = replace(study, test_notes=[*left_out, *study.test_notes])
        _note_suspects(study.suspects)
        for line in (*study.test_notes, *study.notes):
            note(line)
        return study

    def relevant(self, scans: Spectra) -> Spectra:
        """Keep the scans that this kind of model can learn from."""
        return product_scans(scans, self.product)

    def base_card(self, data: Dataset, suspects: Sequence[Suspect]) -> Card:
        """Return the part of the card that every kind of model has."""
        options = {
            name: to_builtins(getattr(self, name))
            for name, it in keywords_of(SETTINGS[self.KIND]).items()
            if getattr(self, name) not in (it.default, None)
        }
        # No later training could find the estimators that it was only compared with.
        if compared := [it for it in options.pop("compare", ()) if it not in self.own]:
            options["compare"] = compared
        card = base_card(self.KIND, data, self.method, suspects)
        card["options"] = options
        return card

    def dataset(self, scans: Spectra, wavelengths_nm: Floats, group: str | None) -> Dataset:
        return Dataset.build(scans, wavelengths_nm, group=group)

    @abstractmethod
    def study(self, data: Dataset, test: Dataset | None) -> Study[Any]:
        """Fit and validate. ``test`` has only usable scans of samples that are not in ``data``."""


def held_out_table(
    data: Dataset, folds: Sequence[Split], answers: Mapping[str, ArrayLike], distances: Floats
) -> Columns:
    """Return what a method said of each training scan when it had not seen it.

    Folds count from 1. A scan that none of them tested has 0. A guard's column gets ``_distance``
    where a target has its name, as the pasting ``peak`` does.
    """
    fold_numbers = np.zeros(len(data), dtype=int)
    for number, (_, test) in enumerate(folds, 1):
        fold_numbers[test] = number
    names = [f"{name}_distance" if name in answers else name for name in DISTANCES]
    by_guard = dict(zip(names, distances.T, strict=True))
    return {"sample": data.samples, "fold": fold_numbers, **answers, **by_guard}


def repeats_count_once() -> Problem:
    """Return the remark for a user who has more ids than independent samples."""
    return Problem(
        "repeats_count_once",
        " (ids like X_1 and X_2 count once, but not with {group_option})",
        group_option=option("group", "sample"),
    )


def _independent(test: Dataset, training: Dataset) -> tuple[Dataset | None, list[str]]:
    learnt = training.with_lab_values() if training.targets else training
    seen = seen_in_training(training_record(learnt), test)
    unusable = ~usable(test.absorbance, least_spread(training.absorbance))
    notes = [
        f"The test leaves out {rows.sum()} test scans that {which}."
        for rows, which in ((seen, "are in the training data"), (unusable, "are unusable"))
        if rows.any()
    ]
    return None if (seen | unusable).all() else test.take(~(seen | unusable)), notes


def _note_suspects(suspects: Sequence[Suspect]) -> None:
    for suspect in sorted(suspects, key=lambda each: not each.left_out)[:_MOST_SUSPECTS_NOTED]:
        note(suspect.notice)
    if len(suspects) > _MOST_SUSPECTS_NOTED:
        note(f"The report lists {len(suspects) - _MOST_SUSPECTS_NOTED} more such rows.")
