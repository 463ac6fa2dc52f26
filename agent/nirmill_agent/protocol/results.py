"""What a station records: results with their spectra, lots, and events."""

from collections.abc import Iterator
from typing import Any, Literal, NotRequired, TypedDict, TypeVar

from nirmill_agent.protocol.wire import Count, Name, Origin, Place, Seq, Time
from nirmill_drivers.problems import Problem, StatedProblem

ScanStatus = Literal["ok", "outlier", "invalid"]
Outcome = Literal["pass", "fail", "inconclusive"]
Decision = Literal["pass", "fail", "inconclusive", "outlier", "invalid", "measured", "collected"]
Scan = list[float | None]
#: The "model" of a value that rests on no scan.
ENTERED = "entered"
_Findings = TypeVar("_Findings", bound="Findings")

Closing = Literal["complete", "next_id", "command", "timeout", "correction"]
#: The code of the notice that gives a product's new version.
DEFINITION = "definition"


class Bounds(TypedDict):
    """A limit: inclusive bounds on a value, or the "classes" of which a sample must be one."""

    min: NotRequired[float]
    max: NotRequired[float]
    decide: NotRequired[Literal["interval", "value"]]
    classes: NotRequired[list[str]]


class LimitCheck(Bounds):
    outcome: Outcome


class Measurement(TypedDict):
    """A value with its 95% interval; null where the scan is invalid.

    "new_harvest" says that no lab check covers the scan, so the interval is the wider one. A
    "share" is a percentage that ends at 0 and 100, as its interval does. "repeatability" is the
    standard deviation between scans of one calibration sample. A derived value names its inputs in
    "derived_from". In a lot, "spread" is the standard deviation between the scans, and "least" and
    "most" are their extremes. "grades" has each grade's limit on this value.

    A value "of_load" is no mean of scans: it was "entered" as a tag, or is derived for the load as
    a whole. Where it rests on no scan, its "model" is "entered" and its interval has no width.
    """

    value: float | None
    low: float | None
    high: float | None
    unit: str | None
    moisture_basis: NotRequired[float]
    status: ScanStatus
    limit: NotRequired[LimitCheck]
    model: Name
    new_harvest: NotRequired[bool]
    share: NotRequired[bool]
    repeatability: NotRequired[float]
    derived_from: NotRequired[list[str]]
    of_load: NotRequired[bool]
    entered: NotRequired[bool]
    spread: NotRequired[float]
    least: NotRequired[float]
    most: NotRequired[float]
    grades: NotRequired[dict[str, Bounds]]


class Verdict(TypedDict):
    """A score above 1 is beyond the model's limit. A scan in doubt has no verdict."""

    verdict: Literal["genuine", "suspect"] | None
    score: float | None
    model: Name
    limit: NotRequired[LimitCheck]


class Identification(TypedDict):
    """The likeliest class, and the candidates that hold the true one for 95% of samples."""

    identity: str | None
    probability: float | None
    candidates: list[str]
    model: Name
    limit: NotRequired[LimitCheck]


Part = Measurement | Verdict | Identification


class Settlement(TypedDict):
    """A person's "decision", with the "grade" if they named one, and the "lab"'s values by name.

    "was" and "was_grade" are what the measured and entered values give.
    """

    decision: Literal["pass", "fail"]
    grade: str | None
    lab: dict[str, float]
    by: str
    why: str
    time: Time
    was: Decision
    was_grade: str | None


class Findings(TypedDict):
    """What the models say of a sample, and what the station decided.

    Results from release 0.1.0 lack "decision". A product with grades has "grade", which goes by
    the values, and the "possible_grades" that the intervals allow. Only a pass has a "bin". Where
    the product has lots, only the lot has these. "problems" gives the codes of the "reasons".
    The decision, grade and bin of a lot that is "settled" are a person's.
    """

    status: ScanStatus
    reasons: list[str]
    problems: NotRequired[list[StatedProblem]]
    values: dict[str, Measurement]
    authenticity: dict[str, Verdict]
    identity: NotRequired[dict[str, Identification]]
    decision: NotRequired[Decision]
    grade: NotRequired[str | None]
    possible_grades: NotRequired[list[str]]
    bin: NotRequired[int | None]
    settled: NotRequired[Settlement]


class Instrument(TypedDict):
    driver: str
    serial: str | None


class LotProgress(TypedDict):
    """How a lot stands. "advice" is for the operator, such as "probe 2 of 3"; see "problem".

    "scans" counts the usable ones so far, and "needed" those that the product asks for, which is
    null for a stream. "average" is a stream's moving average, or the mean of a closed lot. A
    probe that belongs to no lot, as for want of a sample id, has no "id".
    """

    id: Name | None
    sample: str | None
    product: NotRequired[str]
    scans: Count
    needed: Count | None
    closed: bool
    advice: str
    problem: NotRequired[StatedProblem]
    average: NotRequired[Findings]


class Rejudgement(Place):
    """The result that this one replaces, after its product was corrected."""

    by: str
    why: str


class Sampled(Origin):
    """What a result and a lot both say of their sample."""

    replayed: bool
    sample: str | None
    #: That of the product's definition which judged it.
    product_version: NotRequired[Name]
    simulated: bool
    instrument: Instrument
    harvest: NotRequired[str]
    check_due: NotRequired[bool]
    history: NotRequired[bool]


class Result(Sampled, Place, Findings):
    """One sample or, with kind "check", one scan of the check cell.

    "was" gives the place that the result had before a restored card was noticed. "history" marks
    one that tells nothing of the sample now at the station: an old file, or a scan judged again,
    which "corrects" an earlier result. "check_due" says that a model needs lab values of this
    "harvest". "scan_reasons" are those of the reasons that would stand under any product.
    """

    clock_synced: bool
    reference: str | None
    kind: NotRequired[Literal["sample", "check"]]
    product: str | None
    tags: NotRequired[dict[str, str]]
    lot: NotRequired[LotProgress]
    scan_reasons: NotRequired[list[str]]
    corrects: NotRequired[Rejudgement]
    was: NotRequired[Place]


class Spectrum(Origin, Place):
    """The scan behind a result, on ascending wavelengths: the mean of "repeats", if any."""

    replayed: bool
    wavelengths_nm: list[float]
    absorbance: Scan
    repeats: NotRequired[list[Scan]]


def parts_of(findings: Findings) -> Iterator[tuple[str, Part]]:
    """Yield each value, verdict and identification under its name."""
    yield from findings["values"].items()
    yield from findings["authenticity"].items()
    yield from findings.get("identity", {}).items()


def reasons_of(findings: Findings) -> list[Problem]:
    """The reasons with their codes, also after a trip through JSON."""
    known = {each["message"]: Problem.read(each) for each in findings.get("problems", ())}
    return [known.get(reason) or Problem.of(reason) for reason in findings["reasons"]]


def stated(findings: _Findings) -> _Findings:
    """Return a copy for a message: the reasons as plain words, with their codes beside them."""
    copy, reasons = findings.copy(), reasons_of(findings)
    copy["reasons"] = list(map(str, reasons))
    if reasons or "problems" in copy:
        copy["problems"] = [reason.stated for reason in reasons]
    return copy


def scanned_values(findings: Findings) -> dict[str, Measurement]:
    """Those that each scan has, and that a lot averages."""
    return {name: part for name, part in findings["values"].items() if "of_load" not in part}


def predicted_values(findings: Findings) -> dict[str, Measurement]:
    """Those that a model gives: neither derived nor entered."""
    return {name: it for name, it in scanned_values(findings).items() if "derived_from" not in it}


class StreamTotals(TypedDict):
    """All of a stream's lot so far, from the scan "first_seq" on."""

    first_seq: Seq
    scans: Count
    skipped: Count
    duration_s: float
    out_of_limits_s: float


class LotSummary(Findings):
    """The mean of the scans that are not "flagged". A "layered" load's probes disagree."""

    scans: list[Seq]
    flagged: list[Seq]
    complete: bool
    layered: bool
    stream: StreamTotals | None


class Lot(Sampled, LotSummary):
    """One revision of a lot. Its "id" is its key, and of that the highest "revision" holds.

    Lots count by "number" from 1 in each journal, apart from the results. "scans" gives each
    result's seq in "scans_journal", which is by default "journal"; a lot that corrections left
    without any is void. "time" is that of this revision, and "opened" that of the first scan.
    "closed_by" is null only for a running stream, which is sent whenever its decision changes.
    "revised" says why a closed lot changed, and "history" that it is not the load at the station.
    "rules" is its product's definition when it was first scanned, and judges every revision.
    """

    journal: Name
    number: Seq
    time: Time
    id: Name
    revision: Seq
    opened: Time
    closed_by: Closing | None
    product: str
    tags: dict[str, str]
    #: By model id, when it was last trained or adjusted on lab values.
    checked: dict[str, str]
    scans_journal: NotRequired[Name]
    revised: NotRequired[str]
    revised_problem: NotRequired[StatedProblem]
    last_scan: NotRequired[Time]
    #: When it got a bin, if it had closed without one.
    binned: NotRequired[Time]
    rules: NotRequired[dict[str, Any]]
    #: How often a new set of probes has replaced the one before.
    retests: NotRequired[Count]
    #: The sample ids that it had before, and by tag the values.
    former_ids: NotRequired[list[str]]
    former_tags: NotRequired[dict[str, list[str]]]
    #: The scans that corrections took from it, by their seq since.
    moved_out: NotRequired[list[Seq]]
    #: The lots whose scans have all come to this one; for a void lot, where its own went.
    merged: NotRequired[list[Name]]
    merged_into: NotRequired[Name]
    #: The station's own running sums of a stream, by which it takes a corrected scan out.
    sums: NotRequired[Any]


def state_of(lot: Lot) -> Literal["closed", "running", "void"]:
    """Only a closed lot is a load that can be certified, summed up or paid for."""
    if not lot["scans"]:
        return "void"
    return "closed" if lot["closed_by"] else "running"


def may_pass(lot: LotSummary) -> bool:
    """Whether its scans are enough, and agree well enough, to stand for the load."""
    return lot["complete"] and not lot["layered"]


class Correction(Place):
    """A new sample id for the result at this place. The highest revision holds.

    "lot" is the key of the lot that it is in since.
    """

    revision: Seq
    old_sample: str | None
    sample: str
    by: str
    why: str
    lot: NotRequired[Name]


class Event(Origin):
    """Something that happened. Events count from 1 in each journal, apart from the results.

    "number" is null if the disk was too full to record the event.
    """

    journal: Name
    number: Seq | None
    time: Time
    replayed: bool
    kind: Literal["alarm", "cleared", "correction", "reference", "check", "model", "notice"]
    code: str
    message: str
    problem: NotRequired[StatedProblem]
    data: dict[str, Any]
    correction: NotRequired[Correction]
