"""A result, and the spectrum behind it."""

from typing import Literal, NotRequired, TypedDict

from nirmill_agent.protocol.wire import Name, Origin, Place

ScanStatus = Literal["ok", "outlier", "invalid"]
Scan = list[float | None]


class Bounds(TypedDict):
    min: NotRequired[float]
    max: NotRequired[float]
    decide: NotRequired[Literal["interval", "value"]]


class LimitCheck(Bounds):
    outcome: Literal["pass", "fail", "inconclusive"]


class Measurement(TypedDict):
    """A predicted value with its 95% interval; null where the scan is invalid."""

    value: float | None
    low: float | None
    high: float | None
    unit: str | None
    moisture_basis: NotRequired[float]
    status: ScanStatus
    limit: NotRequired[LimitCheck]
    model: Name


class Verdict(TypedDict):
    """A score above 1 is beyond the model's limit; null where the scan is invalid."""

    verdict: Literal["genuine", "suspect"] | None
    score: float | None
    model: Name


class Instrument(TypedDict):
    driver: str
    serial: str | None


class Result(Origin, Place):
    """One sample or, with kind "check", one scan of the check cell.

    "was" gives the place that the result had before a restored card was noticed.
    """

    clock_synced: bool
    simulated: bool
    instrument: Instrument
    reference: str | None
    replayed: bool
    kind: NotRequired[Literal["sample", "check"]]
    product: str | None
    sample: str | None
    status: ScanStatus
    reasons: list[str]
    values: dict[str, Measurement]
    authenticity: dict[str, Verdict]
    was: NotRequired[Place]


class Spectrum(Origin, Place):
    """The scan behind a result, on ascending wavelengths: the mean of "repeats", if any."""

    replayed: bool
    wavelengths_nm: list[float]
    absorbance: Scan
    repeats: NotRequired[list[Scan]]
