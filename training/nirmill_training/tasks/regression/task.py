"""Calibration against lab values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nirmill_agent.model.card import checked_on_all
from nirmill_agent.results.limits import Limit
from nirmill_drivers.arrays import Floats
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import Target, labelled
from nirmill_training.model_file.writing import base_card
from nirmill_training.tasks.regression.assessment import Assessment
from nirmill_training.tasks.regression.calibration import calibrate
from nirmill_training.tasks.regression.methods import METHODS, FullPLS
from nirmill_training.tasks.regression.verdict import Verdict
from nirmill_training.tasks.task import Study, Summary, Task


@dataclass(frozen=True, kw_only=True)
class RegressionTask(Task):
    """
    Attributes
    ----------
    limits, focus : the report adds how samples fare against these, and the errors in that range
    intervals, combine : how many intervals iPLS and siPLS search, and how many siPLS combines
    """

    targets: Sequence[Target]
    lab: LabSource = field(default_factory=LabSource)
    limits: Mapping[str, Limit] = field(default_factory=dict)
    focus: tuple[float, float] | None = None
    intervals: int = 20
    combine: int = 3

    METHODS = METHODS
    BASELINE = (FullPLS.name,)

    def dataset(self, scans: Spectra, wavelengths_nm: Floats, group: str | None) -> Dataset:
        return labelled(scans, wavelengths_nm, self.targets, self.lab, group)

    def study(self, data: Dataset, test: Dataset | None) -> Study[Assessment]:
        methods = [
            METHODS[name](
                data.wavelengths_nm,
                self.recipes_for(name),
                self.seed,
                self.intervals,
                self.combine,
            )
            for name in self.method_names
        ]
        for method in methods:
            method.check()
        calibration = calibrate(data, self.targets, methods, self.folds)
        assessment = Assessment(calibration, test, self.limits, self.focus)
        card = base_card("regression", calibration.data, self.method, calibration.suspects)
        card["targets"] = {each.target.name: each.card(self.method) for each in assessment.targets}
        card["harvests"] = checked_on_all(card["targets"])
        card["checked"] = datetime.now(UTC).date().isoformat()
        card["harvest_slots"] = calibration.model.harvests.card()
        summary = Summary(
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
        model, suspects = calibration.model, calibration.suspects
        notes = [line for each in assessment.targets for line in Verdict(each).lines()]
        notes += assessment.notes
        return Study(calibration.data, model, card, suspects, summary, assessment, notes)
