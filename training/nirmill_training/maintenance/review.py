"""What new lab values say of a model, for each target and instrument."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nirmill_agent.csv_table import Cell
from nirmill_agent.model import Model
from nirmill_agent.model.harvest import SAMPLES_TO_CHECK
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import Dataset
from nirmill_training.maintenance.checks import (
    ALPHA,
    MIN_FOR_BIAS,
    Advice,
    Check,
    chart_alarms,
    difference_p,
)
from nirmill_training.maintenance.evidence import Evidence, gross
from nirmill_training.wording import figure, listing

FIGURES = (
    *("n", "rmsep", "bias", "bias_limit", "bias_p", "sep", "sep_limit", "sep_p"),
    *("slope", "slope_p", "rpd", "flagged"),
)
_MIN_SAMPLES = 3


@dataclass(frozen=True)
class Finding:
    """``instrument`` is empty for all samples together.

    ``new_harvests`` are those that the model is not checked on, and that these samples could check.
    """

    model: Model
    target: str
    instrument: str
    samples: list[str]
    nir: Floats
    lab: Floats
    check: Check
    is_foreign: bool
    unit_doubt: str | None
    new_harvests: list[str]

    @property
    def title(self) -> str:
        where = f" on {self.instrument}" if self.instrument else ""
        return f"{self.target}{where} ({self.model.name})"

    @property
    def advice(self) -> tuple[Advice, str]:
        """The figures count every sample, but one typo must not call for a new calibration."""
        if self.unit_doubt:
            return "check units", self.unit_doubt
        advice, why = self.check.advice
        mistyped = gross(self.nir - self.lab, self.check.expected)
        if mistyped.any() and (~mistyped).sum() >= _MIN_SAMPLES:
            card = self.model.card["targets"][self.target]
            rest = Check.of(self.nir[~mistyped], self.lab[~mistyped], card, self.check.flagged)
            samples = listing([self.samples[row] for row in np.flatnonzero(mistyped)])
            advice, why = rest.advice
            why = f"first check scan and lab value of {samples}, far off the rest; else {why}"
        if advice == "keep" and self.is_foreign:
            return "adjust", f"{why}, but the model gives no pass on this instrument until adjusted"
        if self.new_harvests and advice != "adjust":
            due = f"adjust the model, so that it learns harvest {listing(self.new_harvests)}"
            if advice == "recalibrate" and self.check.sep_p < ALPHA:
                return advice, f"{why}; until then, {due}"
            return "adjust", f"bias and SEP are within what chance allows, but {due}"
        return advice, why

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
    evidence = Evidence.gather(model, data)
    instruments = np.array(evidence.instruments)
    names, sizes = np.unique(instruments, return_counts=True)
    # Opposite biases on two instruments would hide each other.
    separate = names[(sizes >= MIN_FOR_BIAS) & (names != "")].tolist()
    findings = []
    for column, (target, card) in enumerate(model.card["targets"].items()):
        for instrument in ["", *(separate if len(separate) > 1 else [])]:
            has_value = np.isfinite(evidence.lab[:, column])
            rows = np.flatnonzero(has_value & ((instruments == instrument) | (not instrument)))
            if len(rows) >= _MIN_SAMPLES:
                nir, lab = evidence.nir[rows, column], evidence.lab[rows, column]
                check = Check.of(nir, lab, card, float(evidence.flagged[rows].mean()))
                samples = [evidence.samples[row] for row in rows]
                is_foreign = any(map(model.foreign_instrument, instruments[rows].tolist()))
                doubt = unsettled.get(target)
                counts = Counter(evidence.harvests[row] for row in rows)
                new = [
                    harvest
                    for harvest, n in sorted(counts.items())
                    if n >= SAMPLES_TO_CHECK and harvest not in card.get("harvests", counts)
                ]
                findings.append(
                    Finding(
                        model, target, instrument, samples, nir, lab, check, is_foreign, doubt, new
                    )
                )
    if not findings:
        raise InputError(
            f"{data.scans.origin}: fewer than {_MIN_SAMPLES} new samples have a lab value; "
            f"judging the bias takes {MIN_FOR_BIAS}"
        )
    return findings


def comparisons(findings: Sequence[Finding]) -> list[str]:
    """Say which of two models is the better for each target, if chance cannot explain it."""
    lines = []
    for pair in combinations([each for each in findings if not each.instrument], 2):
        if pair[0].target == pair[1].target:
            better, worse = sorted(pair, key=lambda each: each.check.rmsep)
            p = difference_p(better.nir - better.lab, worse.nir - worse.lab)
            verdict = f"{better.model.name} is better" if p < ALPHA else "neither is clearly better"
            lines.append(
                f"{better.target}: {verdict} (RMSEP {figure(better.check.rmsep)} for "
                f"{better.model.name}, {figure(worse.check.rmsep)} for {worse.model.name}; "
                f"p = {p:.2g})."
            )
    return lines
