"""From scans of a genuine product, and perhaps of fakes, to a validated authenticity model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.model.kinds import fakes_are_products
from nirmill_agent.model.operations import Authenticity
from nirmill_drivers.arrays import Mask
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.dataset import Dataset, product_scans
from nirmill_training.data.screening import screen_scans
from nirmill_training.estimators.preprocessing import SNV
from nirmill_training.estimators.spanning import kennard_stone
from nirmill_training.model_file.guarded import GuardedModel
from nirmill_training.model_file.output_stage import OutputStage
from nirmill_training.tasks.authenticity.methods import TITLES, OneClassMethod
from nirmill_training.tasks.authenticity.outcome import GenuineRule, Outcome
from nirmill_training.tasks.task import (
    MethodResult,
    Study,
    Task,
    held_out_table,
    repeats_count_once,
)
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guard_limits import limits_from
from nirmill_training.validation.intervals import samples_needed
from nirmill_training.validation.metrics import RATE_COLUMNS, group_means
from nirmill_training.validation.nested import MIN_SAMPLES, Examples, run_trials
from nirmill_training.wording import listing

# The score decides on authenticity, so the guards' limits are widened to catch gross faults only.
_GUARD_WIDENING = 20.0


class Comparison(NamedTuple):
    """``methods`` has the chosen one first, then those tried beside it."""

    rule: GenuineRule
    test: Dataset | None
    methods: list[MethodResult[Outcome]]


@dataclass(frozen=True, kw_only=True)
class AuthenticityTask(Authenticity, Task):
    KIND = "authenticity"
    METHODS = TITLES

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.components and self.method_names == ["auto"]:
            raise InputError(
                "components_with_auto",
                "{components_option} does not apply to {method_option}; name another method",
                components_option=option("components"),
                method_option=option("method", "auto"),
            )

    @property
    def rule(self) -> GenuineRule:
        return GenuineRule(self.genuine)

    def relevant(self, scans: Spectra) -> Spectra:
        several = fakes_are_products(self.genuine)
        return self.rule.labelled(product_scans(scans, self.product, several))

    def study(self, data: Dataset, test: Dataset | None) -> Study[Comparison]:
        rule, methods = self.rule, [self._method(name, data) for name in self.method_names]
        self._require_genuine(data)
        if self.kennard_stone:
            if test is not None:
                raise InputError(
                    "two_test_sets",
                    "{test_option} and {kennard_stone_option} each give a test set; "
                    "use one of them",
                    test_option=option("test"),
                    kennard_stone_option=option("kennard_stone"),
                )
            data, test = _split_kennard_stone(data, rule.is_genuine(data.scans), self.kennard_stone)
            self._require_genuine(data)
        is_genuine = rule.is_genuine(data.scans)
        screened = screen_scans(data.take(is_genuine), self.seed)
        data = data.take(np.isin(data.rows, screened.data.rows) | (~is_genuine & data.usable))
        self._require_genuine(data)

        is_genuine = rule.is_genuine(data.scans)
        folds = grouped_folds(data.groups, 10 if data.n_samples <= 150 else 5, self.seed)
        examples = Examples(data.absorbance, is_genuine, data.groups, data.repeats)
        stage = OutputStage(_GUARD_WIDENING * limits_from(screened.distances))
        results = []
        for trial in run_trials(examples, methods, folds):
            model, tested = GuardedModel([trial.fitted], screened.guard, stage), None
            if test is not None:
                outputs = model.outputs(test.absorbance)
                tested = Outcome.of(outputs, rule.is_genuine(test.scans), test.repeats)
            held_out = Outcome(trial.held_out, is_genuine, data.repeats)
            results.append(MethodResult(trial.method, model, held_out, tested))

        chosen = results[0]
        card = self.base_card(data, screened.suspects)
        card["instrument"] = screened.data.instruments
        card["authenticity"] = self._card_entry(chosen)
        scores, distances = chosen.held_out.scores, screened.guard.measure(data.absorbance)[0]
        distances[is_genuine] = screened.distances
        verdicts = np.where(scores <= 1, "genuine", "suspect")
        answers = {"is_genuine": is_genuine, "score": scores, "verdict": verdicts}
        return Study(
            data,
            chosen.model,
            card,
            screened.suspects,
            (["set", "figure", *RATE_COLUMNS], chosen.rows()),
            held_out_table(data, folds, answers, distances),
            Comparison(rule, test, results),
        )

    def _card_entry(self, chosen: MethodResult[Outcome]) -> dict[str, Any]:
        return {
            "name": self.name or self.KIND,
            "genuine": self.genuine,
            "false_reject_rate": self.false_reject,
            "settings": chosen.model.predictors[0].settings,
            **chosen.held_out.figures(),
            "test": chosen.tested and chosen.tested.figures(),
        }

    def _method(self, name: str, data: Dataset) -> OneClassMethod:
        size = str(self.components or (3 if name == "simca" else 2))
        if not (size.isdecimal() and int(size) > 0) and (size != "all" or name == "simca"):
            asked = option("components", self.components)
            raise InputError(
                "bad_components", "{asked}: give a number (or all, but not for simca)", asked=asked
            )
        n_components = None if size == "all" else int(size)
        axis, recipes = data.wavelengths_nm, self.recipes_for(name)
        return OneClassMethod(axis, recipes, self.seed, n_components, self.false_reject, name=name)

    def _require_genuine(self, data: Dataset) -> None:
        scans, rate = data.scans, self.false_reject
        genuine = data.take(self.rule.is_genuine(scans))
        if not len(genuine):
            values = listing(cells(scans, self.rule.column))
            raise InputError(
                "no_genuine_rows",
                "{origin}: no row has {genuine}; that column holds: {values}",
                origin=scans.origin,
                genuine=self.genuine,
                values=values,
            )
        n, needed = n_groups(genuine.groups), max(MIN_SAMPLES, samples_needed(rate))
        if n >= needed:
            return
        lowest_rate = float(np.ceil(100 / (n + 1)) / 100)
        higher = Problem(
            "higher_false_reject",
            ", or pass {false_reject_option}",
            false_reject_option=option("false_reject", lowest_rate),
        )
        raise InputError(
            "too_few_genuine",
            "{origin}: a false-reject rate of {percent:g}% needs at least {needed} independent "
            "genuine samples, and there are {n}{merged}; scan more samples{higher}",
            origin=scans.origin,
            percent=rate * 100,
            needed=needed,
            n=n,
            merged=repeats_count_once() if n < len(set(genuine.samples)) else "",
            higher=higher if n >= MIN_SAMPLES else "",
        )


def _split_kennard_stone(data: Dataset, is_genuine: Mask, n_train: int) -> tuple[Dataset, Dataset]:
    """Train on the ``n_train`` genuine samples that span the class; test on all other rows."""
    genuine = data.take(is_genuine).without_unusable()[0]
    spectra = group_means(SNV().fit_transform(genuine.absorbance), genuine.groups)
    chosen = np.unique(genuine.groups)[kennard_stone(spectra, n_train)]
    train = np.isin(data.groups, chosen) & is_genuine
    if not (test := ~train & data.usable).any():
        asked = option("kennard_stone", n_train)
        raise InputError(
            "nothing_left_to_test",
            "{asked} leaves no sample to test on; ask for fewer",
            asked=asked,
        )
    return data.take(train), data.take(test)
