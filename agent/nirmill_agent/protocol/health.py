"""A station's status and health."""

from typing import Any, Literal, NotRequired, TypedDict

from nirmill_agent.protocol.results import Bounds, Instrument, LotProgress
from nirmill_agent.protocol.wire import Count, Name, Origin, Seq, Time
from nirmill_drivers.problems import StatedProblem

#: In a push, both the product and the slot of the model that recognises products.
IDENTIFY = "identify"
#: The slot that the first model of a product gets, unless its push names another.
FIRST_SLOT = "model"


class Status(Origin):
    """Whether the station is connected. The offline form is its will.

    "run" differs for each process, so that two stations under one name notice each other.
    """

    status: Literal["online", "offline"]
    run: NotRequired[Name]


class Alarm(TypedDict):
    """A standing fault; the message says what to do. "code" stays while its cause changes."""

    code: str
    message: str
    problem: NotRequired[StatedProblem]
    since: Time


class FormerName(Origin):
    """The name under which a journal was written, and the oldest result that it still holds."""

    oldest_seq: Seq


class Holding(TypedDict):
    """One journal: results before "oldest_seq" are pruned; "events" and "lots" are the newest.

    In a journal from before a rename, "oldest_seq" also skips what was receipted by then.
    """

    journal: Name
    oldest_seq: Seq
    seq: Count
    events: Count
    lots: NotRequired[Count]
    formerly: NotRequired[FormerName]


class Disk(TypedDict):
    """The room left is that for results without receipts; the days go by the recent pace.

    "silent_consumers" are the configured ones that have never sent a receipt.
    """

    used_bytes: int
    budget_bytes: int
    free_bytes: int
    results_left: NotRequired[Count]
    days_left: NotRequired[float | None]
    silent_consumers: NotRequired[list[str]]
    prune_unreceipted: NotRequired[bool]


class ReferenceState(TypedDict):
    """A reference that the instrument needs; the age is null while it is missing."""

    age_s: float | None
    max_age_s: float
    valid: bool


class InstrumentState(Instrument):
    """The lamp level is the white level as a fraction of the first since the lamp was new."""

    connected: bool
    temperature_c: float | None
    lamp_level: float | None
    lamp_since: Time | None


class CheckCell(TypedDict):
    """A deviation above 1 is beyond the action limit; null until the baseline is complete."""

    time: Time
    scans: int
    deviation: float | None


class ActiveModel(TypedDict):
    """The model in one slot of a product. "why" says in plain words how it came there.

    "previous" is the SHA-256 of the model that a rollback would bring back. "harvests" are those
    that it has been checked on, and "checked" says whether a check covers a scan made now.
    """

    slot: str
    id: Name
    source: Literal["configured", "pushed"]
    why: str
    targets: list[str]
    simulated: bool
    previous: NotRequired[str | None]
    harvests: NotRequired[list[str]]
    checked: NotRequired[bool]


class InForce(TypedDict):
    """A product's definition. "rules" has the keys of its table, but for the models.

    "how" says in plain words how it came there, with who pushed it and why. "previous" is
    the version that a rollback would bring back, or null if that would remove the product.
    """

    version: Name
    source: Literal["configured", "pushed"]
    how: str
    rules: dict[str, Any]
    previous: NotRequired[Name | None]


class Product(TypedDict):
    """A product's "check_due" says why a model needs lab values, and is absent if none does."""

    models: list[ActiveModel]
    limits: dict[str, Bounds]
    definition: NotRequired[InForce]
    harvest: NotRequired[str]
    check_due: NotRequired[str]
    problem: NotRequired[StatedProblem]
    lot: NotRequired[Literal["probes", "stream"]]


class LostId(TypedDict):
    """A sample id that no scan got. The message is for the operator."""

    sample: str
    time: Time
    message: str
    problem: NotRequired[StatedProblem]


class Health(Origin):
    """The station's state: sent on connecting, on a change, and at least every ten seconds.

    "journals" lists all that can be replayed, oldest first; the last is "journal". "backlog"
    counts the results that the broker has yet to take. "sample" and its "tags" go to the next
    scan; an id that no scan has used expires after "sample_expires_s". "lost_id" stands until the
    next id is entered. "identify" is the model that recognises the product when none is selected.
    "lot" is the one that was last scanned at the station. "open_lots" has the key of each lot that
    has not closed, also before its first scan.
    """

    time: Time
    clock: Name
    clock_synced: bool
    simulated: bool
    journal: Name
    seq: Count
    journals: list[Holding]
    backlog: int
    receipts: dict[str, int]
    disk: Disk
    scanning: bool
    trigger: Literal["interval", "presence", "command"]
    remote_commands: bool
    products: dict[str, Product]
    product: str | None
    sample: str | None
    tags: NotRequired[dict[str, str]]
    sample_expires_s: NotRequired[float]
    lost_id: NotRequired[LostId]
    lot: NotRequired[LotProgress]
    open_lots: NotRequired[list[Name]]
    identify: NotRequired[ActiveModel]
    instrument: InstrumentState
    references: dict[str, ReferenceState]
    check_cell: CheckCell | None
    push_counter: Count
    alarms: list[Alarm]
