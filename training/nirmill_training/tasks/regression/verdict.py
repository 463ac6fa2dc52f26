"""What a calibration is good for, in a manager's words. Report and terminal both give these.

Every error is on one scale: the distance from the lab within which 19 readings in 20 lie.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nirmill_agent.model.harvest import SAMPLES_TO_CHECK, harvest_column, harvest_of
from nirmill_agent.model.prediction import NORMAL_REACH
from nirmill_training.tasks.regression.assessment import TargetAssessment
from nirmill_training.validation.metrics import use_for
from nirmill_training.wording import figure, listing, percent

MEANINGS = {
    "process control": "close enough to steer a process or a blend",
    "quality control": "close enough to accept, grade and pay for loads",
    "screening": "sorts loads into high, middle and low; one near a limit needs the lab",
    "rough sorting": "tells only clearly high loads from clearly low ones",
    "nothing yet": "hardly better than guessing the average",
}
_WEAK_USES = ("rough sorting", "nothing yet")
# The fewest calibration samples that ASTM E1655 allows.
_FEW_SAMPLES = 24
_CLEARLY_WIDER = 1.25


class Reach(NamedTuple):
    """How close the readings are in one situation, and what that is fit for."""

    situation: str
    within: str
    use: str

    @property
    def meaning(self) -> str:
        return MEANINGS[self.use]


class Verdict:
    def __init__(self, target: TargetAssessment) -> None:
        self._it = target
        self.name = target.target.name
        basis = target.target.moisture_basis
        low, high = target.lab_range
        self.scope = f"{figure(low)} to {self._amount(high)}"
        if basis is not None:
            self.scope += f", at {basis:g}% moisture" if basis else ", on dry matter"
        harvest = harvest_column(dict.fromkeys(target.conditions, ()))
        self._conditions = {name: it for name, it in target.conditions.items() if name != harvest}
        self.warnings = list(self._warnings())

    @property
    def reaches(self) -> list[Reach]:
        it = self._it
        checked = f"a checked harvest ({listing(it.harvests, 6) or 'none yet'})"
        new = (
            "a new harvest"
            if it.harvests_held_out
            else "a new harvest (estimated from other crops)"
        )
        return [
            Reach(checked, self._within(it.half_width), self._checked_use),
            Reach(new, self._within(it.new_harvest_half_width), it.fit_for_on_new_harvest),
        ]

    @property
    def is_weak(self) -> bool:
        return self._checked_use in _WEAK_USES or bool(self.warnings)

    @property
    def next_step(self) -> str:
        if self._checked_use in _WEAK_USES or self._it.n_samples < _FEW_SAMPLES:
            return (
                "Add samples, above all very high and very low ones, check the lab values, "
                "and train again."
            )
        check = f"have the lab measure {SAMPLES_TO_CHECK} selected samples, and adjust the model"
        if (present := harvest_of()) in self._it.harvests:
            return f"Use it. When the next harvest comes in, {check} with them."
        return f"It has not been checked on the {present} harvest, so {check} with them."

    @property
    def limit_outcomes(self) -> Iterator[str]:
        """Say how held-out scans of good and of bad samples fared against the limit."""
        check = self._it.limit_check
        for side, tally in (("keep", check.good), ("break", check.bad)) if check else ():
            if n_scans := sum(tally.values()):
                shares = {outcome: percent(n / n_scans) for outcome, n in tally.items()}
                yield (
                    f"Of {n_scans} scans of samples that {side} the limit ({self._limit}), "
                    f"{shares['inconclusive']} are inconclusive, {shares['pass']} pass "
                    f"and {shares['fail']} fail."
                )

    def lines(self) -> Iterator[str]:
        """Yield the verdict for a terminal."""
        yield f"{self.name} ({self.scope}): 19 readings in 20 are within"
        for reach in self.reaches:
            yield f"  {reach.within} of the lab on {reach.situation}: {reach.meaning}."
        yield from (f"  {line}" for line in (*self.warnings, *self.limit_outcomes))
        yield f"  Next: {self.next_step}"

    @property
    def _checked_use(self) -> str:
        """By the worst of the estimates that do not hold a whole harvest out."""
        it = self._it
        worst = max(
            each.rmse for each in (it.held_out, it.test, *self._conditions.values()) if each
        )
        return use_for(it.lab_spread, worst * it.allowance)

    def _warnings(self) -> Iterator[str]:
        it = self._it
        for condition, figures in self._conditions.items():
            reach = NORMAL_REACH * figures.rmse
            if figures.rmse > _CLEARLY_WIDER * it.held_out.rmse and reach > it.half_width:
                yield (
                    f"On a new {condition}, expect {self._within(reach)}. Check each new "
                    f"{condition} against the lab before relying on it."
                )
        if it.test and it.test.rmse > _CLEARLY_WIDER * it.held_out.rmse:
            reach = NORMAL_REACH * it.test.rmse
            if reach > it.half_width:
                yield f"The test samples were further from the lab: {self._within(reach)}."
        if it.n_samples < _FEW_SAMPLES:
            yield f"Only {it.n_samples} samples stand behind this, so every figure is rough."
        good = it.limit_check.good if it.limit_check else {}
        if 2 * good.get("inconclusive", 0) > sum(good.values()):
            yield "It is too coarse to certify its limit: most good samples are inconclusive."

    @property
    def _limit(self) -> str:
        limit = self._it.limit_check and self._it.limit_check.limit
        ends = {"at least": limit.min, "at most": limit.max} if limit else {}
        return " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)

    def _within(self, distance: float) -> str:
        return f"±{self._amount(distance)}"

    def _amount(self, number: float) -> str:
        return f"{figure(number)} {self._it.target.unit or ''}".strip()
