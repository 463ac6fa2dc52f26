"""Calibration against lab values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from nirmill_agent.model.card import record_checks
from nirmill_agent.model.harvest import today
from nirmill_agent.model.operations import Regression
from nirmill_agent.results.limits import parse_limits
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.source import LabSource, numbers_per_target
from nirmill_training.data.targets import Target, labelled
from nirmill_training.estimators.recipes import parse_range
from nirmill_training.tasks.regression.assessment import Assessment, Demands
from nirmill_training.tasks.regression.calibration import calibrate
from nirmill_training.tasks.regression.methods import METHODS, OwnMethod, RegressionMethod
from nirmill_training.tasks.regression.verdict import Verdict
from nirmill_training.tasks.task import Study, Task


@dataclass(frozen=True, kw_only=True)
class RegressionTask(Regression, Task):
    targets: Sequence[Target]
    lab: LabSource = field(default_factory=LabSource)

    KIND = "regression"
    METHODS = METHODS
    BASELINE = ("pls",)

    def dataset(self, scans: Spectra, wavelengths_nm: Floats, group: str | None) -> Dataset:
        return labelled(scans, wavelengths_nm, self.targets, self.lab, group)

    def study(self, data: Dataset, test: Dataset | None) -> Study[Assessment]:
        methods = [self._method(name, data.wavelengths_nm) for name in self.method_names]
        for method in methods:
            method.check()
        demands = self._demands()
        calibration = calibrate(data, self.targets, methods, self.folds)
        assessment = Assessment(calibration, test, demands)
        card = self.base_card(calibration.data, calibration.suspects)
        card["targets"] = {each.target.name: each.card() for each in assessment.targets}
        record_checks(card, calibration.uncertainty.checks)
        card["checked"] = today().isoformat()
        card["harvest_slots"] = calibration.model.harvests.card()
        summary = (
            ["target", "method", "samples", "rmsecv", "r2", "rpd", "rmsep", "fit_for"],
            [
                [
                    *(each.target.name, self.method, each.n_samples),
                    *(each.held_out.rmse, each.held_out.r2, each.held_out.rpd),
                    each.test.rmse if each.test else None,
                    each.fit_for,
                ]
                for each in assessment.targets
            ],
        )
        return Study(
            calibration.data,
            calibration.model,
            card,
            calibration.suspects,
            summary,
            assessment.held_out_table(),
            assessment,
            notes=["\n".join(Verdict(each).lines()) for each in assessment.targets],
            test_notes=assessment.test_notes,
            instruments=calibration.uncertainty.instruments,
        )

    def _method(self, name: str, axis: Floats) -> RegressionMethod:
        kind = METHODS.get(name) or partial(OwnMethod, estimator=self.own[name])
        recipes = self.recipes_for(name)
        return kind(axis, recipes, self.seed, self.intervals, self.combine, name=name)

    def _demands(self) -> Demands:
        names = [target.name for target in self.targets]
        tolerances = numbers_per_target("tolerance", self.tolerance, names)
        if not all(0 < it < float("inf") for it in tolerances.values()):
            raise InputError(
                "bad_tolerance",
                "{tolerance_option} takes a number above 0",
                tolerance_option=option("tolerance"),
            )
        focus = parse_range(self.focus) if self.focus else None
        return Demands(parse_limits(self.limits, names), tolerances, focus)
