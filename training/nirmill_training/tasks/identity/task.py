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
from nirmill_drivers.arrays import Floats, Indices, Split
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.dataset import Dataset, Suspect, product_scans
from nirmill_training.model_file.guarded import GuardedModel
from nirmill_training.tasks.identity.classes import (
    class_folds,
    class_numbers,
    classes_in,
    labelled_scans,
)
from nirmill_training.tasks.identity.limits import fit_stage
from nirmill_training.tasks.identity.methods import METHODS
from nirmill_training.tasks.identity.outcome import COLUMNS, Outcome
from nirmill_training.tasks.identity.screening import (
    EVERY_SCAN,
    screen_classes,
    with_enough_samples,
)
from nirmill_training.tasks.task import (
    Columns,
    MethodResult,
    NoSkillError,
    Study,
    Task,
    held_out_table,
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

# In standard errors: luck does this well once in a hundred times.
_SKILL = 2.33
_MISLABELLED_PROBABILITY = 0.95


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
        data, suspects = screen_classes(data, self.label, self.seed)
        data, warnings = with_enough_samples(data, self.label, self.group)
        names, classes = classes_in(data.scans, self.label)
        methods = [
            METHODS[name](data.wavelengths_nm, self.recipes_for(name), self.seed, name=name)
            for name in self.method_names
        ]
        n_folds = self.folds or (10 if data.n_samples <= 1000 else 5)
        folds = class_folds(data.groups, classes, n_folds, self.seed)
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


def _has_every_class(rows: Indices, classes: Indices, groups: Indices) -> bool:
    sizes = (n_groups(groups[rows][classes[rows] == n]) for n in range(classes.max() + 1))
    return min(sizes) >= MIN_GROUPS - 1


def _answers(names: Sequence[str], classes: Indices, outputs: Mapping[str, Any]) -> Columns:
    probabilities, named = outputs["probabilities"], np.array(names, dtype=object)
    ranks = np.argsort(-probabilities, axis=1)
    is_candidate = np.take_along_axis(outputs["candidates"], ranks, axis=1) > 0
    return {
        "label": named[classes],
        "identity": np.where(np.isfinite(probabilities[:, 0]), named[ranks[:, 0]], ""),
        "probability": probabilities.max(axis=1),
        "candidates": list(map(";".join, map(compress, named[ranks], is_candidate))),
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
