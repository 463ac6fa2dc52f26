"""What a calibration is fit for, and which of two is better, in words that all parts share."""

from typing import Literal, NamedTuple

import msgspec

from nirmill_agent.model.prediction import COVERAGE_FACTOR

Verdict = Literal["better", "worse", "unclear"]
# A few samples prove nothing, so an error this many times the old one is doubted unproven.
_DOUBTFUL_RATIO = 1.25


class Use(NamedTuple):
    """``least_rpd`` is the lab values' standard deviation over the error."""

    least_rpd: float
    meaning: str


#: The upper three bounds are those of AACC 39-00.
USES = {
    "process control": Use(8.0, "close enough to steer a process or a blend"),
    "quality control": Use(5.0, "follows the differences between loads closely"),
    "screening": Use(2.5, "sorts loads into high, middle and low; one near a limit needs the lab"),
    "rough sorting": Use(1.4, "tells only clearly high loads from clearly low ones"),
    "nothing yet": Use(0.0, "hardly better than guessing the average"),
}


def use_for(lab_spread: float, half_width: float) -> str:
    """Rate a model by the distance from the lab within which 19 of its readings in 20 lie."""
    error = half_width / COVERAGE_FACTOR
    return next(name for name, use in USES.items() if lab_spread >= use.least_rpd * error)


class Contest(msgspec.Struct):
    """``verdict`` is of the new model."""

    target: str
    samples: int
    old_rmsep: float
    new_rmsep: float
    old_bias: float
    new_bias: float
    verdict: Verdict

    @property
    def is_doubtful(self) -> bool:
        return self.verdict == "worse" or self.new_rmsep > _DOUBTFUL_RATIO * self.old_rmsep
