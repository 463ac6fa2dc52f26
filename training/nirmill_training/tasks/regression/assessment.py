"""What validation says about a calibration: the figures for its card and its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.model import TargetCard, Value
from nirmill_agent.model.checks import cover_today, covers_of
from nirmill_agent.model.prediction import COVERAGE_FACTOR, status_of
from nirmill_agent.model.rating import use_for
from nirmill_agent.results.limits import Limit
from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import reported
from nirmill_training.tasks.regression.calibration import Calibration
from nirmill_training.tasks.regression.methods import Choice
from nirmill_training.tasks.regression.uncertainty import HALVES
from nirmill_training.tasks.task import Columns, held_out_table
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guard_limits import harvest_judging
from nirmill_training.validation.metrics import Figures, figures, group_means
from nirmill_training.validation.nested import UNGROUPED

# One-sided 5% risks of a false alarm and of a miss: twice 1.645.
DETECTION_FACTOR = 3.3
_LEAST_REPEATS = 5
# Lab values from 0 to exactly 100 are a purity, and buyers care about its upper end.
_PURITY_FOCUS = (85.0, 100.0)


class Demands(NamedTuple):
    """What the user needs of each target, and the range of lab values that matters most."""

    limits: Mapping[str, Limit]
    tolerances: Mapping[str, float]
    focus: tuple[float, float] | None


class Assessment:
    """The figures of all reported targets. Each array is (rows, targets).

    Attributes
    ----------
    fitted_values : what the finished model reads for its own training scans
    checked_today : for each target, whether a check covers a scan made now
    outputs_today : the graph's outputs for the held-out predictions, were the scans made now
    test_lab, test_values : of the independent test scans, if there are any
    """

    def __init__(self, calibration: Calibration, test: Dataset | None, demands: Demands) -> None:
        self.calibration = calibration
        model, uncertainty = calibration.model, calibration.uncertainty
        self.fitted_values = model.outputs(calibration.data.absorbance)["value"]
        checked = cover_today(uncertainty.checks).checked
        self.checked_today = [target.name in checked for target in calibration.targets]
        widths = np.where(
            self.checked_today, uncertainty.checked_widths, uncertainty.new_harvest_widths
        )
        self.outputs_today = model.stage.apply(
            calibration.trials[0].held_out,
            calibration.distances,
            widths**2,
            harvest_judging(model.stage.limits, any(self.checked_today)),
        )
        self.test_lab = self.test_values = np.empty((0, len(calibration.targets)))
        self.test_notes: list[str] = []
        if test is not None:
            self._read_test(test)
        self.targets = [
            TargetAssessment(self, column, demands) for column in range(len(calibration.targets))
        ]

    def _read_test(self, test: Dataset) -> None:
        calibration = self.calibration
        self.test_lab = reported(calibration.targets, test.lab)
        self.test_values, flagged = np.empty_like(self.test_lab), 0
        covers = covers_of(calibration.uncertainty.checks, test.whens)
        harvests = np.array([cover.harvest for cover in covers])
        for harvest in np.unique(harvests):
            outputs = calibration.model.outputs(test.absorbance[harvests == harvest], harvest)
            self.test_values[harvests == harvest] = outputs["value"]
            flagged += outputs["flags"].any(axis=1).sum()
        if flagged:
            self.test_notes.append(f"RMSEP includes {flagged} test scans that the guards flag.")

    def held_out_table(self) -> Columns:
        """Give a checked harvest's intervals, since the other folds held each scan's harvest."""
        calibration, answers = self.calibration, Columns()
        noise, none = calibration.uncertainty.instruments, np.zeros(len(self.targets))
        added = [noise[it].squared_widths if noise else none for it in calibration.data.serials]
        widths = np.sqrt(calibration.uncertainty.checked_widths**2 + added)
        for each, width in zip(self.targets, widths.T, strict=True):
            name, value = each.target.name, each.values
            answers |= {f"{name}_lab": each.lab, name: value}
            answers |= {f"{name}_low": value - width, f"{name}_high": value + width}
        flags = np.bitwise_or.reduce(self.outputs_today["flags"], axis=1)
        answers["status"] = list(map(status_of, flags.tolist()))
        return held_out_table(calibration.data, calibration.folds, answers, calibration.distances)


class TargetAssessment:
    """The figures of one reported target.

    Attributes
    ----------
    lab, values : each training scan's lab value and held-out prediction
    choice : what the method chose; None for a difference of other targets
    fitted, held_out, test : give RMSEC, RMSECV and RMSEP
    conditions : with whole years, batches or instruments held out
    methods : the held-out figures of each method tried
    half_width : of a typical scan's interval on a checked harvest, which holds 19 readings in 20
    new_harvest_half_width : the same on any other harvest
    harvests : the checked ones
    """

    def __init__(self, assessment: Assessment, column: int, demands: Demands) -> None:
        self.calibration = calibration = assessment.calibration
        self.target = target = calibration.targets[column]
        trial, uncertainty = calibration.trials[0], calibration.uncertainty
        self.choice: Choice | None = None if target.difference else trial.fitted[column]

        def own(fitted_targets: Floats) -> Floats:
            return reported(calibration.targets, fitted_targets)[:, column]

        self.lab = lab = own(calibration.data.lab)
        self.values = own(trial.held_out)
        self.n_samples = n_groups(calibration.data.repeats[np.isfinite(lab)])
        self.lab_range = float(np.nanmin(lab)), float(np.nanmax(lab))
        self.lab_spread = float(np.nanstd(lab, ddof=1))

        self.fitted = figures(assessment.fitted_values[:, column], lab)
        self.test = figures(assessment.test_values[:, column], assessment.test_lab[:, column])
        self.methods = _figures(
            {it.method.name: own(it.held_out) for it in calibration.trials}, lab
        )
        self.held_out = self.methods[trial.method.name]
        by_scheme = {name: own(it) for name, it in trial.by_scheme.items() if name not in HALVES}
        self.conditions = _figures(by_scheme, lab)
        self.ungrouped = self.conditions.pop(UNGROUPED, None)
        is_purity = self.lab_range[1] == 100 and self.lab_range[0] >= 0
        self.focus = demands.focus or (_PURITY_FOCUS if is_purity else None)

        self.half_width = float(np.nanmedian(uncertainty.checked_widths[:, column]))
        self.new_harvest_half_width = float(np.nanmedian(uncertainty.new_harvest_widths[:, column]))
        self.harvests = [
            it for it, check in uncertainty.checks.items() if target.name in check["days"]
        ]
        self.is_checked_today = assessment.checked_today[column]
        self.limit = demands.limits.get(target.name)
        self.tolerance = demands.tolerances.get(target.name)
        self._today = {name: it[:, column] for name, it in assessment.outputs_today.items()}

    @property
    def in_focus(self) -> Figures | None:
        if self.focus is None:
            return None
        rows = (self.lab >= self.focus[0]) & (self.lab <= self.focus[1])
        return figures(self.values[rows], self.lab[rows])

    @property
    def within_today(self) -> float:
        """How close to the lab 19 readings in 20 are, for a scan made now."""
        interval = self.half_width if self.is_checked_today else self.new_harvest_half_width
        return max(interval, COVERAGE_FACTOR * self.test.rmse if self.test else 0)

    @property
    def fit_for(self) -> str:
        return use_for(self.lab_spread, self.within_today)

    @property
    def smallest_detectable(self) -> float:
        return DETECTION_FACTOR * (self.in_focus or self.held_out).rmse

    def outcomes_at(self, limit: Limit) -> tuple[Counter[str], Counter[str]]:
        """Count today's outcomes for held-out scans that truly keep the limit, and for others."""
        keeping, breaking = Counter[str](), Counter[str]()
        outputs = (self._today[name].tolist() for name in ("value", "low", "high", "flags"))
        for truth, value, low, high, flags in zip(self.lab.tolist(), *outputs, strict=True):
            if np.isfinite(truth + value):
                keeps = limit.outcome(Value(truth, truth, truth, "ok")) == "pass"
                outcome = limit.outcome(Value(value, low, high, status_of(flags)))
                (keeping if keeps else breaking)[outcome] += 1
        return keeping, breaking

    def share_beyond(self, tolerance: float) -> float:
        """Return the share of held-out scans that today's interval or guards leave in doubt."""
        value, high, flags = (self._today[name] for name in ("value", "high", "flags"))
        is_doubtful = (high - value > tolerance) | (flags != 0)
        return float(is_doubtful[np.isfinite(self.lab + value)].mean())

    def card(self) -> TargetCard:
        calibration = self.calibration
        error_model = calibration.uncertainty.models[self.target.name]
        validation: dict[str, Any] = {
            "fit_for": self.fit_for,
            "rmsec": self.fitted and self.fitted.rmse,
            "rmsep": self.test and self.test.rmse,
            **{
                name: getattr(self.held_out, name)
                for name in ("r", "r2", "mae", "bias", "sep", "rpd")
            },
            "lab_spread": self.lab_spread,
            "half_width": self.half_width,
            "new_harvest_half_width": self.new_harvest_half_width,
            "harvests_held_out": calibration.uncertainty.n_held_out,
            "smallest_detectable": self.smallest_detectable,
            "rmsecv_ungrouped": self.ungrouped and self.ungrouped.rmse,
            "rmsecv_by_condition": {name: each.rmse for name, each in self.conditions.items()},
            "rmsecv_by_method": {name: each.rmse for name, each in self.methods.items()},
            "focus": self.in_focus and {"range": self.focus, **asdict(self.in_focus)},
        }
        card = TargetCard(
            unit=self.target.unit,
            moisture_basis=self.target.moisture_basis,
            range=list(self.lab_range),
            method=calibration.method.name,
            settings=self.choice.settings
            if self.choice
            else {"difference": self.target.difference},
            rmsecv=self.held_out.rmse,
            samples=self.n_samples,
            validation=validation,
            error_model={
                "noise": error_model.noise,
                "reach": error_model.coverage_factor,
                "harvest_scale": error_model.harvest_scale,
                "lab_mean": float(np.nanmean(self.lab)),
            },
        )
        if (repeatability := _repeatability(self.values, calibration.data.repeats)) is not None:
            card["repeatability"] = repeatability
        return card


def _repeatability(predicted: Floats, repeats: Indices) -> float | None:
    """Return the standard deviation between scans of one sample, if there are enough repeats."""
    known = np.isfinite(predicted)
    sample_of = np.unique(repeats[known], return_inverse=True)[1]
    freedom = known.sum() - n_groups(sample_of)
    if freedom < _LEAST_REPEATS:
        return None
    scatter = predicted[known] - group_means(predicted[known], sample_of)[sample_of]
    return float(np.sqrt(scatter @ scatter / freedom))


def _figures(predictions: Mapping[str, Floats], lab: Floats) -> dict[str, Figures]:
    """Leave out the predictions that have no row in common with the lab values."""
    found = {name: figures(predicted, lab) for name, predicted in predictions.items()}
    return {name: each for name, each in found.items() if each}
