"""What new lab values say of a model: bias, SEP and slope, a control chart's alarms, and advice.

The formulas follow the usual reading of ISO 12099, at the 5% level; no conformity is claimed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model, TargetCard
from nirmill_agent.model.card import usual_error
from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.rating import Contest, Verdict
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.evidence import Evidence, with_values
from nirmill_training.validation.folds import n_groups
from nirmill_training.validation.metrics import group_means, rms
from nirmill_training.wording import figure, listing

ALPHA = 0.05
MIN_FOR_BIAS = 10
MIN_FOR_SEP = 20
_RUN = 9

Advice = Literal["keep", "adjust", "recalibrate", "more samples", "check units", "check values"]
FIGURES = (
    *("n", "rmsep", "bias", "bias_limit", "bias_p", "sep", "sep_limit", "sep_p"),
    *("slope", "slope_p", "rpd", "flagged"),
)
_MIN_SAMPLES = 3
_URGENCY = ("recalibrate", "adjust", "more samples", "keep")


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


@dataclass(frozen=True)
class Finding:
    """One target on one ``instrument``, or on all if that is empty. Rows are in the order scanned.

    Attributes
    ----------
    is_left_out : the mistyped values, which the chart shows and the figures do not count
    doubts : what is wrong with the lab's values as a whole, which comes before any figure
    needs : what the model needs whatever the figures say
    """

    model: Model
    target: str
    instrument: str
    samples: list[str]
    keys: Indices
    nir: Floats
    lab: Floats
    is_left_out: Mask
    check: Agreement
    doubts: list[tuple[Advice, str]]
    needs: list[tuple[Advice, str]]

    @property
    def title(self) -> str:
        where = f" on {self.instrument}" if self.instrument else ""
        return f"{self.target}{where} ({self.model.name})"

    @cached_property
    def advice(self) -> tuple[Advice, str]:
        """The most pressing advice, with every reason, so that it agrees with each figure."""
        if self.doubts:
            return self.doubts[0]
        found = list(self.check.findings()) or [
            ("keep", "bias, SEP and slope are within what chance allows")
        ]
        found += self.needs if self.check.n >= MIN_FOR_BIAS else []
        reasons = [why for _, why in found]
        if values := with_values(self.samples, self.lab, self.is_left_out):
            far = f"check scan and lab value of {values}, far off the rest and not counted"
            reasons[0] = f"{far}; otherwise {reasons[0]}"
        return min((advice for advice, _ in found), key=_URGENCY.index), "; ".join(reasons)

    @property
    def alarms(self) -> dict[int, str]:
        return chart_alarms(self.nir - self.lab, self.check.expected)

    @property
    def alarms_by_rule(self) -> dict[str, list[str]]:
        samples: dict[str, list[str]] = {}
        for position, rule in self.alarms.items():
            samples.setdefault(rule, []).append(self.samples[position])
        return samples

    def row(self) -> list[Cell]:
        figures = [getattr(self.check, name) for name in FIGURES]
        names = [self.target, self.model.id, self.instrument]
        return [*names, *figures, len(self.alarms), self.advice[0]]


def review(model: Model, data: Dataset, unsettled: Mapping[str, str]) -> list[Finding]:
    """``unsettled`` says, for some targets, why their unit or basis is in doubt."""
    evidence, flagged, is_checked = Evidence.gather(model, data.in_time_order())
    instruments = evidence.instruments
    # Opposite biases on two instruments would hide each other.
    separate = sorted(
        it for it, n in Counter(instruments.tolist()).items() if it and n >= MIN_FOR_BIAS
    )
    findings = []
    for column, (target, card) in enumerate(model.card["targets"].items()):
        nir, lab = evidence.nir[:, column], evidence.entered[:, column]
        doubts = list(_doubts(evidence, card["settings"].get("difference") or [target], unsettled))
        is_sound = np.isfinite(evidence.lab[:, column])
        for instrument in ["", *separate * (len(separate) > 1)]:
            rows = np.isfinite(lab) & ((instruments == instrument) | (not instrument))
            if (n := n_groups(evidence.keys[kept := rows & is_sound])) >= _MIN_SAMPLES:
                usual = rms(
                    np.array([usual_error(model.card, target, it) for it in instruments[kept]])
                )
                share = float(flagged[kept].mean())
                check = Agreement.of(nir[kept], lab[kept], card | {"rmsecv": usual}, n, share)
                needs = _needs(model, evidence, kept, kept & ~is_checked[:, column], check)
                findings.append(
                    Finding(
                        model=model,
                        target=target,
                        instrument=instrument,
                        samples=evidence.samples[rows].tolist(),
                        keys=evidence.keys[rows],
                        nir=nir[rows],
                        lab=lab[rows],
                        is_left_out=~is_sound[rows],
                        check=check,
                        doubts=doubts,
                        needs=needs,
                    )
                )
    if not findings:
        raise InputError(
            "too_few_new_samples",
            "{origin}: fewer than {min_samples} new samples have a sound lab value; "
            "judging the bias takes {min_for_bias}",
            origin=data.scans.origin,
            min_samples=_MIN_SAMPLES,
            min_for_bias=MIN_FOR_BIAS,
        )
    return findings


def _doubts(
    evidence: Evidence, fitted: Sequence[str], unsettled: Mapping[str, str]
) -> Iterator[tuple[Advice, str]]:
    yield from (("check units", unsettled[name]) for name in fitted if name in unsettled)
    yield from (
        ("check values", why) for name in fitted if (why := evidence.screenings[name].doubt)
    )


def _needs(
    model: Model, evidence: Evidence, rows: Mask, unchecked: Mask, check: Agreement
) -> list[tuple[Advice, str]]:
    """Return the advice that holds whatever the errors are."""
    samples = set(zip(evidence.keys[unchecked], evidence.harvests[unchecked], strict=True))
    counts = Counter(harvest for _, harvest in samples if harvest)
    due = sorted(harvest for harvest, n in counts.items() if n >= SAMPLES_TO_CHECK)
    if any(map(model.foreign_instrument, evidence.instruments[rows])):
        return [("adjust", "the model gives no pass on this instrument until it is adjusted")]
    if due and "harvests" in model.card:
        return [("adjust", f"no check covers harvest {listing(due)} until the model is adjusted")]
    if check.flagged > 0.5 and check.bias_p >= ALPHA:
        remedy = "train again with these samples added, or transfer it if the instrument is new"
        return [("recalibrate", f"the model's guards flag most scans, so {remedy}")]
    return []


def contests(findings: Sequence[Finding]) -> list[Contest]:
    """Compare the first model's findings with the second's."""
    found = []
    for old, new in combinations([each for each in findings if not each.instrument], 2):
        # A value that only one model doubts still counts, since that model may be the one at fault.
        if old.target == new.target and not (old.doubts and new.doubts):
            kept = ~(old.is_left_out & new.is_left_out)
            before, after = (old.nir - old.lab)[kept], (new.nir - new.lab)[kept]
            gains = group_means(before**2 - after**2, old.keys[kept])
            is_clear = gains.any() and scipy.stats.wilcoxon(gains).pvalue < ALPHA
            figures = rms(before), rms(after), float(before.mean()), float(after.mean())
            change: Verdict = "better" if figures[1] < figures[0] else "worse"
            found.append(
                Contest(old.target, len(gains), *figures, change if is_clear else "unclear")
            )
    return found


def comparison(it: Contest, old: Model, new: Model) -> str:
    winner = {"better": new.name, "worse": old.name, "unclear": "neither"}[it.verdict]
    return (
        f"{it.target}: {winner} is {'clearly ' * (it.verdict == 'unclear')}better "
        f"on {it.samples} samples (RMSEP {figure(it.old_rmsep)} for {old.name}, "
        f"{figure(it.new_rmsep)} for {new.name})."
    )
