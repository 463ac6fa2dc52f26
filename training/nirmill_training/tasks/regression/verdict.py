"""What a calibration is good for, in a manager's words. Report and terminal both give these.

Every error is on one scale: the distance from the lab within which 19 readings in 20 lie.
"""

from collections.abc import Iterator

from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.harvest import harvest_columns
from nirmill_agent.model.prediction import NORMAL_REACH
from nirmill_agent.model.rating import USES, use_for
from nirmill_drivers.audience import option
from nirmill_training.tasks.regression.assessment import TargetAssessment
from nirmill_training.wording import figure, listing, percent

_WEAK_USES = ("rough sorting", "nothing yet")
# The fewest calibration samples that ASTM E1655 allows.
_FEW_SAMPLES = 24
_CLEARLY_WIDER = 1.25
# With a larger share of loads in doubt, the lab decides too many of them.
_MOST_INCONCLUSIVE = 0.2


class Verdict:
    def __init__(self, target: TargetAssessment) -> None:
        self._it = target
        self.name = target.target.name
        basis = target.target.moisture_basis
        low, high = target.lab_range
        self.scope = f"{figure(low)} to {self._amount(high)}"
        if basis is not None:
            self.scope += f", at {basis:g}% moisture" if basis else ", on dry matter"
        harvests = harvest_columns(target.conditions)
        self._conditions = {
            name: it for name, it in target.conditions.items() if name not in harvests
        }
        self.warnings = list(self._warnings())

    @property
    def rating(self) -> str:
        return f"Today it is fit for {self._it.fit_for}: {USES[self._it.fit_for].meaning}."

    @property
    def reaches(self) -> list[tuple[str, str]]:
        """How close the readings are, and when; today's case first."""
        it = self._it
        checked = f"under a check ({listing(it.harvests, 6) or 'none yet'})"
        unchecked = "without a check" + " (estimated from other crops)" * (not it.harvests_held_out)
        cases = [(it.half_width, checked), (it.new_harvest_half_width, unchecked)]
        (now, today), (other, otherwise) = cases if it.is_checked_today else cases[::-1]
        return [(self._within(now), f"today, {today}"), (self._within(other), otherwise)]

    @property
    def is_weak(self) -> bool:
        return self._it.fit_for in _WEAK_USES or bool(self.warnings)

    @property
    def next_step(self) -> str:
        it = self._it
        if use_for(it.lab_spread, it.half_width) in _WEAK_USES or it.n_samples < _FEW_SAMPLES:
            return (
                "Add samples, above all very high and very low ones, check the lab values, "
                "and train again."
            )
        check = f"have the lab measure {SAMPLES_TO_CHECK} selected samples, and adjust the model"
        if it.is_checked_today:
            return f"Use it. When its check ends or the next harvest comes in, {check} with them."
        unless = ", unless their product names one of those harvests" * bool(it.harvests)
        return f"No check covers today's scans{unless}. So {check} with them."

    @property
    def payment(self) -> Iterator[str]:
        """Say how held-out scans would fare today, against the user's limit or tolerance."""
        it = self._it
        if check := it.limit_check:
            n_scans = sum(check.good.values()) + sum(check.bad.values())
            share = (check.good["inconclusive"] + check.bad["inconclusive"]) / n_scans
            yield _payment(share, f"at the limit ({self._limit})")
            for side, tally in (("keep", check.good), ("break", check.bad)):
                if n_scans := sum(tally.values()):
                    shares = {outcome: percent(n / n_scans) for outcome, n in tally.items()}
                    yield (
                        f"Of {n_scans} scans of samples that {side} the limit, "
                        f"{shares['inconclusive']} are inconclusive, {shares['pass']} pass "
                        f"and {shares['fail']} fail."
                    )
        if it.tolerance:
            yield _payment(it.beyond_tolerance, f"at a tolerance of {self._within(it.tolerance)}")
        elif not check:
            yield (
                "Whether loads can be paid by it depends on the contract: "
                f"give {option('limits')} or {option('tolerance')}."
            )

    def lines(self) -> Iterator[str]:
        """Yield the verdict for a terminal."""
        yield f"{self.name} ({self.scope}): 19 readings in 20 are within"
        yield from (f"  {within} of the lab {when}." for within, when in self.reaches)
        yield from (f"  {line}" for line in (self.rating, *self.warnings, *self.payment))
        yield f"  Next: {self.next_step}"

    def _warnings(self) -> Iterator[str]:
        it = self._it
        if not it.harvests:
            yield (
                f"These rows check nothing: that takes {SAMPLES_TO_CHECK} samples of a known "
                "harvest or date. If they are of the present harvest, "
                f"name it with {option('harvest')}."
            )
        for condition, figures in self._conditions.items():
            reach = NORMAL_REACH * figures.rmse
            if figures.rmse > _CLEARLY_WIDER * it.held_out.rmse and reach > it.half_width:
                within = self._within(max(reach, it.within_today))
                yield (
                    f"On a new {condition}, expect {within}. Check each new "
                    f"{condition} against the lab before relying on it."
                )
        if it.test and it.test.rmse > _CLEARLY_WIDER * it.held_out.rmse:
            reach = NORMAL_REACH * it.test.rmse
            if reach > it.half_width:
                yield f"The test samples were further from the lab: {self._within(reach)}."
        if it.n_samples < _FEW_SAMPLES:
            yield f"Only {it.n_samples} samples stand behind this, so every figure is rough."

    @property
    def _limit(self) -> str:
        limit = self._it.limit_check and self._it.limit_check.limit
        ends = {"at least": limit.min, "at most": limit.max} if limit else {}
        return " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)

    def _within(self, distance: float) -> str:
        return f"±{self._amount(distance)}"

    def _amount(self, number: float) -> str:
        return f"{figure(number)} {self._it.target.unit or ''}".strip()


def _payment(share: float, demand: str) -> str:
    verdict = "fit" if share <= _MOST_INCONCLUSIVE else "too coarse"
    return (
        f"{percent(share)} of loads like these would be inconclusive {demand}, and need the lab. "
        f"So it is {verdict} to pay by."
    )
