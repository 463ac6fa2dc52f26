"""A station's status and health."""

from typing import Literal, NotRequired, TypedDict

from nirmill_agent.protocol.results import Bounds, Instrument
from nirmill_agent.protocol.wire import Count, Name, Origin, Seq, Time


class Status(Origin):
    """Whether the station is connected. The offline form is its will."""

    status: Literal["online", "offline"]


class Alarm(TypedDict):
    """A standing fault; the message says what to do."""

    code: str
    message: str
    since: Time


class Holding(TypedDict):
    """One journal: results before "oldest_seq" are pruned; "events" is the newest event number."""

    journal: Name
    oldest_seq: Seq
    seq: Count
    events: Count


class Disk(TypedDict):
    used_bytes: int
    budget_bytes: int
    free_bytes: int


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

    "previous" is the SHA-256 of the model that a rollback would bring back.
    """

    slot: str
    id: Name
    source: Literal["configured", "pushed"]
    why: str
    targets: list[str]
    simulated: bool
    previous: NotRequired[str | None]


class Product(TypedDict):
    models: list[ActiveModel]
    limits: dict[str, Bounds]


class Health(Origin):
    """The station's state: sent on connecting, on a change, and at least every ten seconds.

    "journals" lists all that can be replayed, oldest first; the last is "journal". "backlog"
    counts the results that the broker has yet to take. "sample" waits for the next scan.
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
    instrument: InstrumentState
    references: dict[str, ReferenceState]
    check_cell: CheckCell | None
    push_counter: Count
    alarms: list[Alarm]
