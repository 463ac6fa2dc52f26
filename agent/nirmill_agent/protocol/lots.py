"""A lot: one visit of one truck, or one run of a stream."""

from typing import Any, Literal, NotRequired, TypedDict

from nirmill_agent.protocol.results import Findings, Sampled
from nirmill_agent.protocol.wire import Count, Name, Seq, Time
from nirmill_drivers.problems import StatedProblem

Closing = Literal["complete", "next_id", "command", "timeout", "correction"]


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
