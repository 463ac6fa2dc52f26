"""From scans with a class each to a validated identity model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nirmill_agent.model.card import IdentityCard
from nirmill_drivers.arrays import Floats, Indices, Mask, Split
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.dataset import Dataset, Suspect, product_scans
from nirmill_training.data.screening import screen_scans
from nirmill_training.model_file.guarded import GuardedModel
from nirmill_training.model_file.writing import base_card
from nirmill_training.tasks.identity.classes import (
    class_dataset,
    class_folds,
    class_names,
    class_numbers,
    labelled_scans,
)
from nirmill_training.tasks.identity.limits import fit_stage
from nirmill_training.tasks.identity.methods import METHODS, PLSDA, IdentityMethod
from nirmill_training.tasks.identity.outcome import COLUMNS, Outcome
from nirmill_training.tasks.task import NoSkillError, Study, Summary, Task
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.guards import fit_guard
from nirmill_training.validation.nested import (
    GROUPED,
    MIN_GROUPS,
    UNGROUPED,
    Examples,
    run_trials,
    side_schemes,
)
from nirmill_training.wording import listing

#: As ``group``: every scan is a sample of its own.
EVERY_SCAN = "scan"
MAX_CLASSES = 200
#: With fewer independent samples, a class's hit rate is little more than a guess.
FEW_SAMPLES = 10
# Dropping more of the scans than this would answer another question than was asked.
_MOST_LEFT_OUT = 0.25
# In standard errors: luck does this well once in a hundred times.
_SKILL = 2.33
_MISLABELLED_PROBABILITY = 0.95


class MethodOutcome(NamedTuple):
    method: IdentityMethod
    model: GuardedModel
    held_out: Outcome
    tested: Outcome | None


class Comparison(NamedTuple):
    """``methods`` has the chosen one first; ``schemes`` has its results under other folds."""

    classes: Indices
    methods: list[MethodOutcome]
    schemes: dict[str, Outcome]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class IdentityTask(Task):
    """
    Attributes
    ----------
    name : of the answer in results
    label : the column that names each scan's class
    """

    name: str
    label: str

    METHODS = METHODS
    BASELINE = (PLSDA.name,)

    def relevant(self, scans: Spectra) -> Spectra:
        return labelled_scans(product_scans(scans, self.product, several=True), self.label)

    def dataset(self, scans: Spectra, wavelengths_nm: Floats, group: str | None) -> Dataset:
        if group != EVERY_SCAN:
            return class_dataset(scans, wavelengths_nm, self.label, group)
        copies = link(scan.tobytes() for scan in scans.values)
        return replace(Dataset.build(scans, wavelengths_nm), repeats=copies, groups=copies)

    def study(self, data: Dataset, test: Dataset | None) -> Study[Comparison]:
        data, suspects = self._screened(data)
        data, warnings = self._with_enough_samples(data)
        names = class_names(cells(data.scans, self.label))
        classes = self._classes(data, names)
        methods = [
            METHODS[name](data.wavelengths_nm, self.recipes_for(name), self.seed)
            for name in self.method_names
        ]
        n_folds = self.folds or (10 if data.n_samples <= 1000 else 5)
        folds = {GROUPED: class_folds(data.groups, classes, n_folds, self.seed)}
        plans = dict.fromkeys(methods, folds)
        plans[methods[0]] = folds | self._side_schemes(data, classes)
        trials = run_trials(Examples(data.absorbance, classes, data.groups, data.repeats), plans)
        guard, distances = fit_guard(data.absorbance, data.groups, self.seed)

        def outcome(model: GuardedModel, predicted: Floats) -> Outcome:
            rows = np.isfinite(predicted[:, 0])
            outputs = model.stage.apply(predicted[rows], distances[rows])
            return Outcome(names, classes[rows], data.repeats[rows], outputs)

        outcomes = []
        for trial in trials:
            held_out, tested = trial.held_out[GROUPED], None
            rows = np.isfinite(held_out[:, 0])
            stage = fit_stage(held_out[rows], distances[rows], classes[rows], data.groups[rows])
            model = GuardedModel([trial.fitted], guard, stage)
            if test is not None:
                outputs = model.outputs(test.absorbance)
                tested = Outcome(names, self._classes(test, names), test.repeats, outputs)
            outcomes.append(MethodOutcome(trial.method, model, outcome(model, held_out), tested))
        chosen = outcomes[0]
        self._require_skill(data, chosen.held_out)
        suspects += _mislabelled(data, names, classes, trials[0].held_out[GROUPED][:, :-1])
        schemes = {
            scheme: outcome(chosen.model, predicted)
            for scheme, predicted in trials[0].held_out.items()
            if scheme != GROUPED
        }
        details = Comparison(classes, outcomes, schemes, warnings)
        card = base_card("identity", data, self.method, suspects)
        card["identity"] = self._card_entry(details)
        sets = {"held out": chosen.held_out, "test": chosen.tested}
        table = [[name, *row] for name, each in sets.items() if each for row in each.rows()]
        summary = Summary(["set", *COLUMNS], table)
        notes = [*warnings, *map(_accuracy_note, outcomes)]
        return Study(data, chosen.model, card, suspects, summary, details, notes)

    def _classes(self, data: Dataset, names: Sequence[str]) -> Indices:
        return class_numbers(cells(data.scans, self.label), names)

    def _screened(self, data: Dataset) -> tuple[Dataset, list[Suspect]]:
        """Hold each scan against its own class: beside the others, a rare class looks corrupt."""
        data, suspects = data.without_unusable()
        names = class_names(cells(data.scans, self.label))
        if not 2 <= len(names) <= MAX_CLASSES:
            raise InputError(
                f"{data.scans.origin}: '{self.label}' names {len(names)} classes "
                f"({listing(names, 5)}), and an identity model takes 2 to {MAX_CLASSES}. For one "
                "class train an authenticity model, and for a number a calibration"
            )
        if joined := [name for name in names if ";" in name]:
            raise InputError(
                f"{data.scans.origin}: the class '{joined[0]}' has a semicolon, which separates "
                "the candidates in results; rename it"
            )
        classes, kept = self._classes(data, names), []
        for number in range(len(names)):
            own = data.take(classes == number)
            if n_groups(own.groups) >= FEW_SAMPLES:
                screened = screen_scans(own, self.seed)
                own = screened.data
                suspects += screened.suspects
            kept.append(own.rows)
        return data.take(np.isin(data.rows, np.concatenate(kept))), suspects

    def _with_enough_samples(self, data: Dataset) -> tuple[Dataset, list[str]]:
        names = np.array(class_names(cells(data.scans, self.label)))
        classes = self._classes(data, names.tolist())
        sizes = np.array([n_groups(data.groups[classes == n]) for n in range(len(names))])

        def those(which: Mask) -> str:
            return listing([f"{a} ({b})" for a, b in zip(names[which], sizes[which], strict=True)])

        too_few = sizes < MIN_GROUPS
        if (~too_few).sum() < 2 or too_few[classes].mean() > _MOST_LEFT_OUT:
            raise InputError(_too_few_message(data, those(too_few), sizes.max() == 1, self.group))
        warnings = []
        if too_few.any():
            warnings.append(
                f"Left out the classes with fewer than {MIN_GROUPS} independent samples, which is "
                f"too few to validate: {those(too_few)}. The model does not know them; add lots."
            )
        if (few := ~too_few & (sizes < FEW_SAMPLES)).any():
            warnings.append(
                f"These classes have too few independent samples for a dependable hit rate: "
                f"{those(few)}. Aim for {2 * FEW_SAMPLES} lots of each."
            )
        if self.group == EVERY_SCAN:
            warnings.append(
                "Every scan was counted as a sample of its own. The figures show how well these "
                "very lots are recognised, and nothing of other lots of the same classes."
            )
        return data.take(~too_few[classes]), warnings

    def _side_schemes(self, data: Dataset, classes: Indices) -> dict[str, list[Split]]:
        """Hold out whole years and the like, where the other years still have every class."""
        schemes = side_schemes(data.scans.columns, data.groups, self.seed)
        schemes.pop(UNGROUPED, None)
        complete = {
            name: [split for split in splits if _has_every_class(split[0], classes, data.groups)]
            for name, splits in schemes.items()
        }
        return {name: splits for name, splits in complete.items() if splits}

    def _require_skill(self, data: Dataset, held_out: Outcome) -> None:
        """Test the mean hit rate, which naming the largest class every time cannot raise."""
        rates = held_out.hit_rates().values()
        n = len(held_out.names)
        shares = np.bincount(held_out.named, minlength=n) / len(held_out.named)
        luck = np.sqrt(np.sum(shares * (1 - shares) / [rate.samples for rate in rates])) / n
        mean = np.mean([rate.rate for rate in rates])
        if mean <= 1 / n + _SKILL * luck:
            raise NoSkillError(
                f"{data.scans.origin}: the model has no skill for '{self.label}', so it was not "
                f"written: it names {mean:.0%} of a class's held-out samples rightly, not clearly "
                f"more than the {1 / n:.0%} of guessing. Check that the labels belong to these "
                "scans, or add samples"
            )

    def _card_entry(self, details: Comparison) -> IdentityCard:
        chosen = details.methods[0]
        return IdentityCard(
            name=self.name,
            label=self.label,
            classes=list(chosen.held_out.names),
            settings=chosen.model.predictors[0].settings,
            validation={
                **chosen.held_out.figures(),
                "accuracy_by_method": {
                    it.method.name: it.held_out.rates()["accuracy"].rate for it in details.methods
                },
                "accuracy_by_condition": {
                    name: it.rates()["accuracy"].rate for name, it in details.schemes.items()
                },
                "test": chosen.tested and chosen.tested.figures(),
                "warnings": details.warnings,
            },
        )


def _has_every_class(rows: Indices, classes: Indices, groups: Indices) -> bool:
    sizes = (n_groups(groups[rows][classes[rows] == n]) for n in range(classes.max() + 1))
    return min(sizes) >= MIN_GROUPS - 1


def _too_few_message(data: Dataset, classes: str, has_one_each: bool, group: str | None) -> str:
    problem = f"these classes have too few independent samples: {classes}"
    if has_one_each:
        problem = "each class has only one lot, so a model would learn the lots and not the classes"
    merged = group is None and n_groups(data.groups) < len(set(data.samples))
    return (
        f"{data.scans.origin}: {problem}. Scan at least {MIN_GROUPS} lots of each class, and "
        f"better {2 * FEW_SAMPLES}, each under its own sample id"
        + (f" (ids like X_1 and X_2 count once, but not with {option('group', 'sample')})" * merged)
        + f". To recognise only these very lots, pass {option('group', EVERY_SCAN)}"
    )


def _mislabelled(
    data: Dataset, names: Sequence[str], classes: Indices, held_out: Floats
) -> list[Suspect]:
    suspects = {}
    for row in np.flatnonzero(held_out.max(axis=1) > _MISLABELLED_PROBABILITY).tolist():
        if (named := held_out[row].argmax()) != classes[row]:
            reason = f"it is labelled {names[classes[row]]}, but looks like {names[named]}"
            suspects[data.repeats[row]] = Suspect(data.samples[row], reason, False)
    return list(suspects.values())


def _accuracy_note(outcome: MethodOutcome) -> str:
    rate = outcome.held_out.rates()["accuracy"].rate
    return f"{outcome.method.title}: {rate:.1%} of held-out samples are named rightly."
