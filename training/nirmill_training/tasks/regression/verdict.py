"""What a calibration is good for, in a manager's words. Report and terminal both give these.

Every error is on one scale: the distance from the lab within which 19 readings in 20 lie.
"""

from collections import Counter
from collections.abc import Iterator

from nirmill_agent.model.checks import SAMPLES_TO_CHECK
from nirmill_agent.model.harvest import harvest_columns
from nirmill_agent.model.prediction import COVERAGE_FACTOR
from nirmill_agent.model.rating import USES, use_for
from nirmill_agent.results.limits import Limit
from nirmill_drivers.audience import option
from nirmill_training.tasks.regression.assessment import TargetAssessment
from nirmill_training.validation.metrics import Figures
from nirmill_training.wording import figure, listing, percent

_WEAK_USES = ("rough sorting", "nothing yet")
# The fewest calibration samples that ASTM E1655 allows.
_FEW_SAMPLES = 24
_CLEARLY_WIDER = 1.25
# With a larger share of loads in doubt, the lab decides too many of them.
_MOST_INCONCLUSIVE = 0.2


class Verdict:
    def __init__(self, target: TargetAssessment) -> None:
        self._target = target
        self.name = target.target.name
        basis = target.target.moisture_basis
        low, high = target.lab_range
        self.scope = f"{figure(low)} to {self._amount(high)}"
        if basis is not None:
            self.scope += f", at {basis:g}% moisture" if basis else ", on dry matter"
        self.warnings = list(self._warnings())

    @property
    def rating(self) -> str:
        return f"Today it is fit for {self._target.fit_for}: {USES[self._target.fit_for].meaning}."

    @property
    def accuracies(self) -> list[tuple[str, str]]:
        """How close the readings are, and when; today's case first."""
        it = self._target
        checked = f"under a check ({listing(it.harvests, 6) or 'none yet'})"
        has_own_years = it.calibration.uncertainty.n_held_out > 0
        unchecked = "without a check" + ("" if has_own_years else " (estimated from other crops)")
        cases = [(it.half_width, checked), (it.new_harvest_half_width, unchecked)]
        (now, today), (other, otherwise) = cases if it.is_checked_today else cases[::-1]
        return [(self._within(now), f"today, {today}"), (self._within(other), otherwise)]

    @property
    def is_weak(self) -> bool:
        return self._target.fit_for in _WEAK_USES or bool(self.warnings)

    @property
    def next_step(self) -> str:
        it = self._target
        if use_for(it.lab_spread, it.half_width) in _WEAK_USES or it.n_samples < _FEW_SAMPLES:
            return (
                "Add samples, above all very high and very low ones, check the lab values, "
                "and train again."
            )
        check = f"have the lab measure {SAMPLES_TO_CHECK} selected samples, and adjust the model"
        if it.is_checked_today:
            return f"Use it. When its check ends or the next harvest comes in, {check} with them."
        unless = ", unless their product names one of those harvests" if it.harvests else ""
        return f"No check covers today's scans{unless}. So {check} with them."

    @property
    def payment(self) -> Iterator[str]:
        """Say how held-out scans would fare today, against the user's limit or tolerance."""
        it = self._target
        if it.limit:
            yield from _at_limit(it.limit, *it.outcomes_at(it.limit))
        if it.tolerance:
            demand = f"at a tolerance of {self._within(it.tolerance)}"
            yield _payment(it.share_beyond(it.tolerance), demand)
        elif not it.limit:
            yield (
                "Whether loads can be paid by it depends on the contract: "
                f"give {option('limits')} or {option('tolerance')}."
            )

    def lines(self) -> Iterator[str]:
        """Yield the verdict for a terminal."""
        yield f"{self.name} ({self.scope}): 19 readings in 20 are within"
        yield from (f"  {within} of the lab {when}." for within, when in self.accuracies)
        yield from (f"  {line}" for line in (self.rating, *self.warnings, *self.payment))
        yield f"  Next: {self.next_step}"

    def _warnings(self) -> Iterator[str]:
        it = self._target
        if not it.harvests:
            yield (
                f"These rows check nothing: that takes {SAMPLES_TO_CHECK} samples of a known "
                "harvest or date. If they are of the present harvest, "
                f"name it with {option('harvest')}."
            )
        # The interval without a check already allows for a new harvest.
        harvests = harvest_columns(it.conditions)
        for condition, figures in it.conditions.items():
            if condition not in harvests and self._is_clearly_worse(figures):
                within = self._within(max(COVERAGE_FACTOR * figures.rmse, it.within_today))
                yield (
                    f"On a new {condition}, expect {within}. Check each new "
                    f"{condition} against the lab before relying on it."
                )
        if it.test and self._is_clearly_worse(it.test):
            within = self._within(COVERAGE_FACTOR * it.test.rmse)
            yield f"The test samples were further from the lab: {within}."
        if it.n_samples < _FEW_SAMPLES:
            yield f"Only {it.n_samples} samples stand behind this, so every figure is rough."

    def _is_clearly_worse(self, figures: Figures) -> bool:
        """Whether these errors exceed both the held-out ones and a checked harvest's interval."""
        is_larger = figures.rmse > _CLEARLY_WIDER * self._target.held_out.rmse
        return is_larger and COVERAGE_FACTOR * figures.rmse > self._target.half_width

    def _within(self, distance: float) -> str:
        return f"±{self._amount(distance)}"

    def _amount(self, number: float) -> str:
        return f"{figure(number)} {self._target.target.unit or ''}".strip()


def _at_limit(limit: Limit, keeping: Counter[str], breaking: Counter[str]) -> Iterator[str]:
    ends = {"at least": limit.min, "at most": limit.max}
    words = " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)
    both = keeping + breaking
    yield _payment(both["inconclusive"] / both.total(), f"at the limit ({words})")
    for side, counts in (("keep", keeping), ("break", breaking)):
        if n := counts.total():
            yield (
                f"Of {n} scans of samples that {side} the limit, "
                f"{counts['inconclusive'] / n:.0%} are inconclusive, {counts['pass'] / n:.0%} pass "
                f"and {counts['fail'] / n:.0%} fail."
            )


def _payment(share: float, demand: str) -> str:
    verdict = "fit" if share <= _MOST_INCONCLUSIVE else "too coarse"
    return (
        f"{percent(share)} of loads like these would be inconclusive {demand}, and need the lab. "
        f"So it is {verdict} to pay by."
    )
