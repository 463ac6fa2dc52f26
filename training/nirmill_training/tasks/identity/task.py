"""From scans with a class each to a validated identity model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.model.card import IdentityCard
from nirmill_agent.model.operations import Identity
from nirmill_agent.model.prediction import status_of
from nirmill_drivers.arrays import Floats, Indices, Mask, Split
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.dataset import Dataset, Suspect, product_scans
from nirmill_training.data.screening import screen_scans
from nirmill_training.model_file.guarded import GuardedModel
from nirmill_training.tasks.identity.classes import (
    class_folds,
    class_numbers,
    class_sizes,
    classes_in,
    labelled_scans,
)
from nirmill_training.tasks.identity.identifier import fit_stage
from nirmill_training.tasks.identity.methods import METHODS
from nirmill_training.tasks.identity.outcome import COLUMNS, Outcome
from nirmill_training.tasks.task import (
    Columns,
    MethodResult,
    NoSkillError,
    Study,
    Task,
    held_out_table,
    repeats_count_once,
)
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.guards import fit_guard
from nirmill_training.validation.nested import (
    MIN_GROUPS,
    UNGROUPED,
    Examples,
    run_trials,
    side_schemes,
)
from nirmill_training.wording import listing

# In standard errors: luck does this well once in a hundred times.
_SKILL = 2.33
_MISLABELLED_PROBABILITY = 0.95
#: As ``group``: every scan is a sample of its own.
EVERY_SCAN = "scan"
MAX_CLASSES = 200
#: With fewer independent samples, a class's hit rate is little more than a guess.
FEW_SAMPLES = 10
# Dropping more of the scans than this would answer another question than was asked.
_MOST_LEFT_OUT = 0.25


class Comparison(NamedTuple):
    """``methods`` has the chosen one first; ``schemes`` has its results under other folds."""

    classes: Indices
    methods: list[MethodResult[Outcome]]
    schemes: dict[str, Outcome]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class IdentityTask(Identity, Task):
    label: str = field()

    KIND = "identity"
    METHODS = METHODS
    BASELINE = ("plsda",)

    def relevant(self, scans: Spectra) -> Spectra:
        return labelled_scans(product_scans(scans, self.product, several=True), self.label)

    def dataset(self, scans: Spectra, wavelengths_nm: Floats, group: str | None) -> Dataset:
        if group != EVERY_SCAN:
            return Dataset.build(scans, wavelengths_nm, group=group, label=self.label)
        copies = link(scan.tobytes() for scan in scans.values)
        return replace(Dataset.build(scans, wavelengths_nm), repeats=copies, groups=copies)

    def study(self, data: Dataset, test: Dataset | None) -> Study[Comparison]:
        data, suspects = _screen_classes(data, self.label, self.seed)
        data, warnings = _with_enough_samples(data, self.label, self.group)
        names, classes = classes_in(data.scans, self.label)
        methods = [
            METHODS[name](data.wavelengths_nm, self.recipes_for(name), self.seed, name=name)
            for name in self.method_names
        ]
        n_folds = self.folds or (10 if data.n_samples <= 1000 else 5)
        folds = class_folds(data.groups, classes, n_folds, self.seed)
        _require_tested(names, classes, folds)
        examples = Examples(data.absorbance, classes, data.groups, data.repeats)
        trials = run_trials(examples, methods, folds, self._side_schemes(data, classes))
        guard, distances = fit_guard(data.absorbance, data.groups, self.seed)

        def outcome(model: GuardedModel, predicted: Floats) -> Outcome:
            rows = np.isfinite(predicted[:, 0])
            outputs = model.stage.apply(predicted[rows], distances[rows])
            return Outcome(names, classes[rows], data.repeats[rows], outputs)

        results = []
        for method, fitted, held_out, _ in trials:
            rows, tested = np.isfinite(held_out[:, 0]), None
            stage = fit_stage(held_out[rows], distances[rows], classes[rows], data.groups[rows])
            model = GuardedModel([fitted], guard, stage)
            if test is not None:
                truth = class_numbers(cells(test.scans, self.label), names)
                tested = Outcome(names, truth, test.repeats, model.outputs(test.absorbance))
            results.append(MethodResult(method, model, outcome(model, held_out), tested))

        chosen, predicted = results[0], trials[0].held_out
        self._require_skill(data, chosen.held_out)
        suspects += _mislabelled(data, names, classes, predicted[:, :-1])
        schemes = {name: outcome(chosen.model, it) for name, it in trials[0].by_scheme.items()}
        details = Comparison(classes, results, schemes, warnings)
        card = self.base_card(data, suspects)
        card["identity"] = self._card_entry(details)
        answers = _answers(names, classes, chosen.model.stage.apply(predicted, distances))
        return Study(
            data,
            chosen.model,
            card,
            suspects,
            (["set", *COLUMNS], chosen.rows()),
            held_out_table(data, folds, answers, distances),
            details,
            notes=[*warnings, *map(_accuracy_note, results)],
        )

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
                "no_skill_for_classes",
                "{origin}: the model has no skill for '{label}', so it was not written: it names "
                "{mean:.0%} of a class's held-out samples rightly, not clearly more than the "
                "{chance:.0%} of guessing. Check that the labels belong to these scans, or add "
                "samples",
                origin=data.scans.origin,
                label=self.label,
                mean=mean,
                chance=1 / n,
            )

    def _card_entry(self, details: Comparison) -> IdentityCard:
        chosen = details.methods[0]
        return IdentityCard(
            name=self.name or self.KIND,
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


def _require_tested(names: Sequence[str], classes: Indices, folds: Sequence[Split]) -> None:
    """Where groups hold several classes, all groups of a small class may fall into one fold."""
    tested = {number for _, test in folds for number in classes[test].tolist()}
    if untested := [name for number, name in enumerate(names) if number not in tested]:
        raise InputError(
            "class_in_one_fold",
            "all groups of {classes} fall into one fold, so none can be held out; "
            "ask for more {folds_option}, or another {seed_option}",
            classes=listing(untested),
            folds_option=option("folds"),
            seed_option=option("seed"),
        )


def _has_every_class(rows: Indices, classes: Indices, groups: Indices) -> bool:
    """Whether these rows have enough groups of each class for the inner folds."""
    sizes = (n_groups(groups[rows][classes[rows] == n]) for n in range(classes.max() + 1))
    return min(sizes) >= MIN_GROUPS - 1


def _answers(names: Sequence[str], classes: Indices, outputs: Mapping[str, Any]) -> Columns:
    """Return the held-out table's own columns, with the candidates likeliest first."""
    probabilities, named = outputs["probabilities"], np.array(names, dtype=object)
    ranks = np.argsort(-probabilities, axis=1)
    is_candidate = np.take_along_axis(outputs["candidates"], ranks, axis=1) > 0
    candidates = [compress(*each) for each in zip(named[ranks], is_candidate, strict=True)]
    return {
        "label": named[classes],
        "identity": np.where(np.isfinite(probabilities[:, 0]), named[ranks[:, 0]], ""),
        "probability": probabilities.max(axis=1),
        "candidates": [";".join(each) for each in candidates],
        "status": list(map(status_of, outputs["flags"][:, 0].tolist())),
    }


def _mislabelled(
    data: Dataset, names: Sequence[str], classes: Indices, held_out: Floats
) -> list[Suspect]:
    suspects = {}
    for row in np.flatnonzero(held_out.max(axis=1) > _MISLABELLED_PROBABILITY).tolist():
        if (named := held_out[row].argmax()) != classes[row]:
            reason = f"it is labelled {names[classes[row]]}, but looks like {names[named]}"
            suspects[data.repeats[row]] = Suspect(data.samples[row], reason, False)
    return list(suspects.values())


def _accuracy_note(result: MethodResult[Outcome]) -> str:
    rate = result.held_out.rates()["accuracy"].rate
    return f"{result.method.title}: {rate:.1%} of held-out samples are named rightly."


def _screen_classes(data: Dataset, label: str, seed: int) -> tuple[Dataset, list[Suspect]]:
    """Screen each class by itself, since beside the others a rare class would look corrupt."""
    data, suspects = data.without_unusable()
    names, classes = classes_in(data.scans, label)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise InputError(
            "class_count",
            "{origin}: '{label}' names {n_names} classes ({names}), and an identity model takes "
            "2 to {max_classes}. For one class train an authenticity model, and for a number a "
            "calibration",
            origin=data.scans.origin,
            label=label,
            n_names=len(names),
            names=listing(names, 5),
            max_classes=MAX_CLASSES,
        )
    if joined := [name for name in names if ";" in name]:
        raise InputError(
            "class_with_semicolon",
            "{origin}: the class '{name}' has a semicolon, which separates the candidates in "
            "results; rename it",
            origin=data.scans.origin,
            name=joined[0],
        )
    kept = []
    for number in range(len(names)):
        own = data.take(classes == number)
        if n_groups(own.groups) >= FEW_SAMPLES:
            screened = screen_scans(own, seed)
            own = screened.data
            suspects += screened.suspects
        kept.append(own.rows)
    return data.take(np.isin(data.rows, np.concatenate(kept))), suspects


def _with_enough_samples(data: Dataset, label: str, group: str | None) -> tuple[Dataset, list[str]]:
    """Leave out the classes that are too small to validate. Return the rest, and warnings."""
    names, classes = classes_in(data.scans, label)
    sizes = class_sizes(classes, data.groups)

    def those(which: Mask) -> str:
        return listing([f"{names[number]} ({sizes[number]})" for number in np.flatnonzero(which)])

    too_few = sizes < MIN_GROUPS
    if (~too_few).sum() < 2 or too_few[classes].mean() > _MOST_LEFT_OUT:
        raise InputError(_too_few_message(data, those(too_few), sizes.max() == 1, group))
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
    if group == EVERY_SCAN:
        warnings.append(
            "Every scan was counted as a sample of its own. The figures show how well these "
            "very lots are recognised, and nothing of other lots of the same classes."
        )
    return data.take(~too_few[classes]), warnings


def _too_few_message(data: Dataset, classes: str, has_one_each: bool, group: str | None) -> str:
    problem = f"these classes have too few independent samples: {classes}"
    if has_one_each:
        problem = "each class has only one lot, so a model would learn the lots and not the classes"
    merged = group is None and n_groups(data.groups) < len(set(data.samples))
    return Problem(
        "too_few_lots",
        "{origin}: {problem}. Scan at least {least} lots of each class, and better {better}, each "
        "under its own sample id{once}. To recognise only these very lots, pass {group_option}",
        origin=data.scans.origin,
        problem=problem,
        least=MIN_GROUPS,
        better=2 * FEW_SAMPLES,
        once=repeats_count_once() if merged else "",
        group_option=option("group", EVERY_SCAN),
    )
