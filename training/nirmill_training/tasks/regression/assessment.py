"""What validation says about a calibration: the figures for its card and its report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.model import TargetCard, Value
from nirmill_agent.model.checks import cover_today, covers_of
from nirmill_agent.model.prediction import NORMAL_REACH, status_of
from nirmill_agent.model.rating import use_for
from nirmill_agent.results.limits import Limit
from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.data.dataset import Dataset
from nirmill_training.data.targets import Target, reported
from nirmill_training.tasks.regression.calibration import Calibration
from nirmill_training.tasks.regression.methods import Choice
from nirmill_training.tasks.regression.uncertainty import HALVES
from nirmill_training.validation.error_model import ErrorModel
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.guards import new_harvest_judging
from nirmill_training.validation.held_out import Columns, held_out_table
from nirmill_training.validation.metrics import Figures, figures, group_means
from nirmill_training.validation.nested import GROUPED, UNGROUPED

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


@dataclass(frozen=True)
class LimitCheck:
    """How held-out scans would fare today: outcome counts for truly good and bad samples."""

    limit: Limit
    good: Mapping[str, int]
    bad: Mapping[str, int]


@dataclass(frozen=True)
class TargetAssessment:
    """
    Attributes
    ----------
    fitted, held_out, test : give RMSEC, RMSECV and RMSEP
    conditions : with whole years, batches or instruments held out
    methods : the held-out figures of each method tried
    half_width : of a typical scan's interval on a checked harvest, which holds 19 readings in 20
    new_harvest_half_width : the same on any other harvest
    harvests : the checked ones
    is_checked_today : whether one of their checks covers a scan made now
    harvests_held_out : how many were left out in turn to set that width; with none it is the prior
    repeatability : the standard deviation between scans of one sample, if there are repeats
    beyond_tolerance : the share of held-out scans that today's interval or guards leave in doubt
    """

    target: Target
    choice: Choice | None
    n_samples: int
    lab_range: tuple[float, float]
    lab_spread: float
    fitted: Figures | None
    held_out: Figures
    test: Figures | None
    ungrouped: Figures | None
    conditions: Mapping[str, Figures]
    methods: Mapping[str, Figures]
    focus: tuple[float, float] | None
    in_focus: Figures | None
    half_width: float
    new_harvest_half_width: float
    harvests: list[str]
    is_checked_today: bool
    harvests_held_out: int
    error_model: ErrorModel
    lab_mean: float
    repeatability: float | None
    limit_check: LimitCheck | None
    tolerance: float | None
    beyond_tolerance: float

    @property
    def within_today(self) -> float:
        """How close to the lab 19 readings in 20 are, for a scan made now."""
        interval = self.half_width if self.is_checked_today else self.new_harvest_half_width
        return max(interval, NORMAL_REACH * self.test.rmse if self.test else 0)

    @property
    def fit_for(self) -> str:
        return use_for(self.lab_spread, self.within_today)

    @property
    def smallest_detectable(self) -> float:
        return DETECTION_FACTOR * (self.in_focus or self.held_out).rmse

    def card(self, method: str) -> TargetCard:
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
            "harvests_held_out": self.harvests_held_out,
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
            method=method,
            settings=self.choice.settings
            if self.choice
            else {"difference": self.target.difference},
            rmsecv=self.held_out.rmse,
            samples=self.n_samples,
            validation=validation,
            error_model={
                "noise": self.error_model.noise,
                "reach": self.error_model.reach,
                "harvest_scale": self.error_model.harvest_scale,
                "lab_mean": self.lab_mean,
            },
        )
        if self.repeatability is not None:
            card["repeatability"] = self.repeatability
        return card


class Assessment:
    def __init__(self, calibration: Calibration, test: Dataset | None, demands: Demands) -> None:
        self.calibration = calibration
        self.notes: list[str] = []
        self._demands = demands
        self._fitted = calibration.model.outputs(calibration.data.absorbance)["value"]
        uncertainty, limits = calibration.uncertainty, calibration.model.stage.limits
        self._checked_today = cover_today(uncertainty.checks).checked
        is_checked = [target.name in self._checked_today for target in calibration.targets]
        self._held_out = calibration.model.stage.apply(
            calibration.trials[0].held_out[GROUPED],
            calibration.distances,
            np.where(is_checked, uncertainty.checked_widths, uncertainty.new_harvest_widths) ** 2,
            judging=np.eye(len(limits)) if any(is_checked) else new_harvest_judging(limits),
        )
        #: (rows, reported targets), of the independent test scans.
        self.test_lab = self.test_values = np.empty((0, len(calibration.targets)))
        if test is not None:
            self.test_lab = reported(calibration.targets, test.lab)
            self.test_values, flagged = np.empty_like(self.test_lab), 0
            harvests = np.array([it.harvest for it in covers_of(uncertainty.checks, test.whens)])
            for harvest in np.unique(harvests):
                outputs = calibration.model.outputs(test.absorbance[harvests == harvest], harvest)
                self.test_values[harvests == harvest] = outputs["value"]
                flagged += outputs["flags"].any(axis=1).sum()
            if flagged:
                self.notes.append(f"RMSEP includes {flagged} test scans that the guards flag.")

    @cached_property
    def targets(self) -> list[TargetAssessment]:
        return [self._assess(*each) for each in enumerate(self.calibration.targets)]

    def held_out_table(self) -> Columns:
        """Its intervals are a checked harvest's, since the other folds had the scan's own."""
        calibration, answers = self.calibration, Columns()
        noise, values = calibration.uncertainty.instruments, calibration.held_out()
        none = np.zeros(len(calibration.targets))
        added = [noise[it].squared_widths if noise else none for it in calibration.data.serials]
        widths = np.sqrt(calibration.uncertainty.checked_widths**2 + added)
        for at, name in enumerate(target.name for target in calibration.targets):
            value, width = values[:, at], widths[:, at]
            answers |= {f"{name}_lab": calibration.lab[:, at], name: value}
            answers |= {f"{name}_low": value - width, f"{name}_high": value + width}
        flags = np.bitwise_or.reduce(self._held_out["flags"], axis=1)
        answers["status"] = list(map(status_of, flags.tolist()))
        samples = calibration.data.samples
        return held_out_table(samples, calibration.folds, answers, calibration.distances)

    def _assess(self, column: int, target: Target) -> TargetAssessment:
        calibration = self.calibration
        lab, trial = calibration.lab[:, column], calibration.trials[0]
        by_scheme = _known(
            {
                name: figures(calibration.held_out(name)[:, column], lab)
                for name in trial.held_out
                if name not in HALVES
            }
        )
        by_method = _known(
            {
                each.method.name: figures(calibration.held_out(trial=each)[:, column], lab)
                for each in calibration.trials
            }
        )
        is_purity = np.nanmax(lab) == 100 and np.nanmin(lab) >= 0
        focus = self._demands.focus or (_PURITY_FOCUS if is_purity else None)
        in_focus = np.where((lab >= focus[0]) & (lab <= focus[1]), lab, np.nan) if focus else None
        limit = self._demands.limits.get(target.name)
        tolerance = self._demands.tolerances.get(target.name)
        value, high, flags = (self._held_out[it][:, column] for it in ("value", "high", "flags"))
        is_doubtful = (high - value > (tolerance or 0)) | (flags != 0)
        uncertainty = calibration.uncertainty
        return TargetAssessment(
            target=target,
            choice=None if target.difference else trial.fitted[column],
            n_samples=n_groups(calibration.data.repeats[np.isfinite(lab)]),
            lab_range=(float(np.nanmin(lab)), float(np.nanmax(lab))),
            lab_spread=float(np.nanstd(lab, ddof=1)),
            fitted=figures(self._fitted[:, column], lab),
            held_out=by_scheme.pop(GROUPED),
            test=figures(self.test_values[:, column], self.test_lab[:, column]),
            ungrouped=by_scheme.pop(UNGROUPED, None),
            conditions=by_scheme,
            methods=by_method,
            focus=focus,
            in_focus=None
            if in_focus is None
            else figures(calibration.held_out()[:, column], in_focus),
            half_width=float(np.nanmedian(uncertainty.checked_widths[:, column])),
            new_harvest_half_width=float(np.nanmedian(uncertainty.new_harvest_widths[:, column])),
            harvests=[name for name, it in uncertainty.checks.items() if target.name in it["days"]],
            is_checked_today=target.name in self._checked_today,
            harvests_held_out=uncertainty.n_held_out,
            error_model=uncertainty.models[target.name],
            lab_mean=float(np.nanmean(lab)),
            repeatability=_repeatability(
                calibration.held_out()[:, column], calibration.data.repeats
            ),
            limit_check=self._check(limit, column, lab) if limit else None,
            tolerance=tolerance,
            beyond_tolerance=float(is_doubtful[np.isfinite(lab + value)].mean()),
        )

    def _check(self, limit: Limit, column: int, lab: Floats) -> LimitCheck:
        tallies = {
            truth: dict.fromkeys(("pass", "inconclusive", "fail"), 0) for truth in (True, False)
        }
        outputs = (
            self._held_out[name][:, column].tolist() for name in ("value", "low", "high", "flags")
        )
        for truth, value, low, high, flags in zip(lab.tolist(), *outputs, strict=True):
            if np.isfinite(truth + value):
                is_good = limit.outcome(Value(truth, truth, truth, "ok")) == "pass"
                tallies[is_good][limit.outcome(Value(value, low, high, status_of(flags)))] += 1
        return LimitCheck(limit, tallies[True], tallies[False])


def _repeatability(predicted: Floats, repeats: Indices) -> float | None:
    known = np.isfinite(predicted)
    sample_of = np.unique(repeats[known], return_inverse=True)[1]
    freedom = known.sum() - n_groups(sample_of)
    if freedom < _LEAST_REPEATS:
        return None
    scatter = predicted[known] - group_means(predicted[known], sample_of)[sample_of]
    return float(np.sqrt(scatter @ scatter / freedom))


def _known(estimates: Mapping[str, Figures | None]) -> dict[str, Figures]:
    return {name: estimate for name, estimate in estimates.items() if estimate}
