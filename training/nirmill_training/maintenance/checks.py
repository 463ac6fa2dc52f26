"""Bias, SEP and slope with their significance tests, a control chart's alarms, and advice.

The formulas follow the usual reading of ISO 12099, at the 5% level; no conformity is claimed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from nirmill_agent.model import TargetCard
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_training.validation.metrics import rms
from nirmill_training.wording import figure

ALPHA = 0.05
MIN_FOR_BIAS = 10
MIN_FOR_SLOPE = 20
_RUN = 9
# Among many samples even a harmless slope is significant.
_WORTH_A_SLOPE = 0.9

Advice = Literal["keep", "adjust", "recalibrate", "more samples", "check units"]


@dataclass(frozen=True)
class Check:
    """One target on independent samples. Errors are NIR minus lab; lab = intercept + slope NIR.

    Attributes
    ----------
    expected : the model's own held-out error
    bias_limit, sep_limit : what chance alone would stay within
    sep_after_slope : the scatter around the fitted line
    """

    n: int
    expected: float
    rmsep: float
    bias: float
    bias_limit: float
    bias_p: float
    sep: float
    sep_limit: float
    sep_p: float
    slope: float
    slope_p: float
    intercept: float
    sep_after_slope: float
    rpd: float
    flagged: float

    @classmethod
    def of(cls, nir: Floats, lab: Floats, card: TargetCard, flagged: float = 0.0) -> Check:
        """Needs three samples or more, none blank."""
        errors, n, expected = nir - lab, len(lab), card["rmsecv"]
        bias, sep = float(errors.mean()), float(errors.std(ddof=1)) + 1e-300
        freedom = (n - 1, card["samples"] - 1)
        sum_of_squares = n * nir.var() + 1e-300
        slope = float((nir - nir.mean()) @ (lab - lab.mean()) / sum_of_squares)
        intercept = float(lab.mean() - slope * nir.mean())
        scatter = float(np.sqrt(np.sum((lab - intercept - slope * nir) ** 2) / (n - 2))) + 1e-300
        return cls(
            n=n,
            expected=expected,
            rmsep=rms(errors),
            bias=bias,
            bias_limit=float(scipy.special.stdtrit(n - 1, 1 - ALPHA / 2) * sep / np.sqrt(n)),
            bias_p=float(2 * scipy.special.stdtr(n - 1, -abs(bias) * np.sqrt(n) / sep)),
            sep=sep,
            sep_limit=float(expected * np.sqrt(scipy.special.fdtri(*freedom, 1 - ALPHA))),
            sep_p=float(scipy.special.fdtrc(*freedom, (sep / expected) ** 2)),
            slope=slope,
            slope_p=float(
                2 * scipy.special.stdtr(n - 2, -abs(slope - 1) * np.sqrt(sum_of_squares) / scatter)
            ),
            intercept=intercept,
            sep_after_slope=scatter,
            rpd=float(lab.std(ddof=1) / sep),
            flagged=flagged,
        )

    @property
    def has_bias(self) -> bool:
        return self.n >= MIN_FOR_BIAS and self.bias_p < ALPHA

    @property
    def has_slope(self) -> bool:
        return self.n >= MIN_FOR_SLOPE and self.slope_p < ALPHA

    @property
    def advice(self) -> tuple[Advice, str]:
        if self.n < MIN_FOR_BIAS:
            return "more samples", f"bias needs {MIN_FOR_BIAS} samples and SEP {MIN_FOR_SLOPE}"
        if self.sep_p < ALPHA:
            why = (
                f"SEP is {figure(self.sep)}, above the {figure(self.sep_limit)} that chance allows"
            )
            if self.has_slope and self.sep_after_slope <= self.sep_limit:
                why += f", from a slope of {figure(self.slope)} (an adjustment can bridge the wait)"
            return "recalibrate", f"{why}; train again with these samples added"
        if self.has_slope and self.sep_after_slope < _WORTH_A_SLOPE * self.sep:
            return "adjust", (
                f"the slope is {figure(self.slope)}, further from 1 than chance allows; "
                f"adjust the model with {option('slope', True)}, and plan to recalibrate"
            )
        if self.has_bias:
            side = "high" if self.bias > 0 else "low"
            return "adjust", (
                f"NIR reads {figure(abs(self.bias))} {side}, more than chance allows; "
                "rule out lab and instrument faults, then adjust the model"
            )
        if self.flagged > 0.5:
            return "recalibrate", (
                "the values agree, but the guards flag most scans; train again with these "
                "samples added, or transfer the model if the instrument is new"
            )
        return "keep", "bias and SEP are within what chance allows"


def chart_alarms(errors: Floats, sep: float) -> dict[int, str]:
    """Return the alarm raised at each position of a control chart with limits at 2 and 3 SEP."""
    alarms = {}
    rules = (
        (0, _RUN, _RUN, f"{_RUN} in a row on one side of zero"),
        (2, 2, 3, "two of three beyond the same warning limit"),
        (3, 1, 1, "beyond the action limit"),
    )
    for limit, needed, window, words in rules:
        for side in (1, -1):
            beyond = side * errors > limit * sep
            recent = sliding_window_view(np.pad(beyond, (window - 1, 0)), window).sum(axis=1)
            alarms.update(
                dict.fromkeys(np.flatnonzero(beyond & (recent >= needed)).tolist(), words)
            )
    return dict(sorted(alarms.items()))


def difference_p(errors: Floats, other_errors: Floats) -> float:
    """Return the chance that two equally good models differ this much on the same samples."""
    gains = errors**2 - other_errors**2
    return float(scipy.stats.wilcoxon(gains).pvalue) if gains.any() else 1.0
