"""What a model says about one scan."""

from collections.abc import Iterable
from enum import IntFlag
from functools import reduce
from operator import or_
from typing import Literal, NamedTuple

from nirmill_drivers.problems import Problem

Status = Literal["ok", "outlier", "invalid"]
STATUSES: tuple[Status, ...] = ("ok", "outlier", "invalid")
#: The half width of a 95% interval for normal errors, in standard deviations.
COVERAGE_FACTOR = 1.96


class Flag(IntFlag):
    """The bits of a model's ``flags`` output. Any but the first makes an outlier."""

    UNUSABLE = 1
    GH = 2
    NH = 4
    RESIDUAL = 8
    BELOW_RANGE = 16
    ABOVE_RANGE = 32
    ARTEFACT = 64
    LEVEL = 128
    UNKNOWN_CLASS = 256


_UNUSABLE = Problem(
    "unusable_scan", "the scan is flat or has missing values; check the lamp and the sample cup"
)
_SPECTRUM_REASONS = {
    Flag.GH: Problem("gh", "the sample is far from the centre of the calibration samples (GH)"),
    Flag.NH: Problem("nh", "no calibration sample is close to this one (NH)"),
    Flag.RESIDUAL: Problem(
        "residual", "the spectrum has features that the calibration samples lack (residual)"
    ),
    Flag.ARTEFACT: Problem(
        "artefact", "part of the spectrum is far off, as from a spike or a step; scan again"
    ),
    Flag.LEVEL: Problem(
        "level", "the absorbance level is unlike the calibration's; check cup and white reference"
    ),
    Flag.UNKNOWN_CLASS: Problem(
        "unknown_class", "the sample is unlike every class that the model knows"
    ),
}


class Value(NamedTuple):
    """A predicted value with its 95% interval; None where the scan is invalid.

    ``new_harvest`` says that no check covers the scan, so the interval is the wider one.
    """

    value: float | None
    low: float | None
    high: float | None
    status: Status
    new_harvest: bool = False


class Authenticity(NamedTuple):
    """A score above 1 is beyond the model's limit. A scan in doubt has no verdict."""

    verdict: Literal["genuine", "suspect"] | None
    score: float | None


class Identity(NamedTuple):
    """The likeliest class. ``candidates``, likeliest first, hold the true one 19 times in 20."""

    name: str | None
    probability: float | None
    candidates: list[str]

    def doubted(self) -> "Identity":
        """Keep the nearest class only: probabilities assume a sound scan of a known class."""
        return Identity(self.name, None, [])


class Prediction(NamedTuple):
    """``is_ordinary`` says whether the spectrum is as near the calibration as most known ones are.

    One scan that is not means nothing; many show drift. None where the model cannot tell.
    """

    status: Status
    reasons: list[str]
    values: dict[str, Value]
    authenticity: Authenticity | None = None
    identity: Identity | None = None
    is_ordinary: bool | None = None

    def doubted(self, *objections: str | None) -> "Prediction":
        """If there is any objection, keep the numbers, but neither pass nor accuse the sample."""
        doubts = list(filter(None, objections))
        if self.status == "invalid" or not doubts:
            return self
        values = {name: value._replace(status="outlier") for name, value in self.values.items()}
        return self._replace(
            status="outlier",
            reasons=self.reasons + doubts,
            values=values,
            authenticity=self.authenticity and self.authenticity._replace(verdict=None),
            identity=self.identity and self.identity.doubted(),
        )


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=STATUSES.index, default="ok")


def status_of(flags: int) -> Status:
    return "ok" if not flags else "invalid" if flags & Flag.UNUSABLE else "outlier"


def reasons_for(flags_by_target: dict[str, int]) -> list[str]:
    """Put the raised flags into plain words, each once."""
    raised = reduce(or_, flags_by_target.values(), 0)
    if raised & Flag.UNUSABLE:
        return [_UNUSABLE]
    below, above = (
        [target for target, flags in flags_by_target.items() if flags & end]
        for end in (Flag.BELOW_RANGE, Flag.ABOVE_RANGE)
    )
    return [
        *(reason for flag, reason in _SPECTRUM_REASONS.items() if raised & flag),
        *(Problem("below_range", "{name} is below the calibrated range", name=it) for it in below),
        *(Problem("above_range", "{name} is above the calibrated range", name=it) for it in above),
    ]
