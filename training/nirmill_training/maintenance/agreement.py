"""Bias, SEP and slope with their significance tests, a control chart's alarms, and advice.

The formulas follow the usual reading of ISO 12099, at the 5% level; no conformity is claimed.
"""

from __future__ import annotations

from collections.abc import Iterator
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
MIN_FOR_SEP = 20
_RUN = 9

Advice = Literal["keep", "adjust", "recalibrate", "more samples", "check units", "check values"]


@dataclass(frozen=True)
class Agreement:
    """One target on independent samples. Errors are NIR minus lab; the slope is of lab on NIR.

    Attributes
    ----------
    n : physical samples, on however many instruments
    expected : the model's own held-out error
    bias_limit, sep_limit : what chance alone would stay within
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
    rpd: float
    flagged: float

    @classmethod
    def of(
        cls, nir: Floats, lab: Floats, card: TargetCard, n: int, flagged: float = 0.0
    ) -> Agreement:
        """Needs three samples or more, none blank."""
        errors, expected, freedom = nir - lab, card["rmsecv"], (n - 1, card["samples"] - 1)
        bias, sep = float(errors.mean()), float(errors.std() * np.sqrt(n / (n - 1))) + 1e-300
        slope = float(np.cov(nir, lab, bias=True)[0, 1] / (nir.var() + 1e-300))
        slope_t = abs(slope - 1) * nir.std() * np.sqrt(n - 2) / (np.std(lab - slope * nir) + 1e-300)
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
            slope_p=float(2 * scipy.special.stdtr(n - 2, -slope_t)),
            rpd=float(lab.std() * np.sqrt(n / (n - 1)) / sep),
            flagged=flagged,
        )

    def findings(self) -> Iterator[tuple[Advice, str]]:
        """Yield everything that chance does not explain, the gravest first."""
        scatter = (
            f"SEP is {figure(self.sep)}, above the {figure(self.sep_limit)} that chance allows"
        )
        if self.n < MIN_FOR_BIAS:
            yield "more samples", f"bias needs {MIN_FOR_BIAS} samples and SEP {MIN_FOR_SEP}"
            return
        if self.sep_p < ALPHA and self.n >= MIN_FOR_SEP:
            yield "recalibrate", f"{scatter}, so train again with these samples added"
        if self.bias_p < ALPHA:
            why = f"NIR reads {figure(abs(self.bias))} {'high' if self.bias > 0 else 'low'}"
            remedy = "rule out lab and instrument faults, and adjust the model"
            yield "adjust", f"{why}, more than chance allows, so {remedy}"
        if self.slope_p < ALPHA:
            freely = f" with {option('slope', True)}" * (self.n >= MIN_FOR_SEP)
            why = f"the slope is {figure(self.slope)}, further from 1 than chance allows"
            yield "adjust", f"{why}, so adjust the model{freely}"
        if self.sep_p < ALPHA and self.n < MIN_FOR_SEP:
            yield "more samples", f"{scatter}, but it takes {MIN_FOR_SEP} samples to judge it"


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
