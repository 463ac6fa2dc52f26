"""What stations and their consumers say to each other: topics, message shapes and JSON.

The shapes are the single source of the checks in `decode` and of the files in ``schemas/``.
Their docstrings become the schemas' descriptions.
"""

import re
import secrets
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import msgspec
from msgspec import Meta

from nirmill_drivers.errors import InputError

ROOT = "nirmill/v1"
#: Sites, stations, consumers and command ids are topic levels, so they hold no ``/``, ``+``, ``#``.
#: The lookahead is for Python, whose ``$`` also matches before a final newline.
NAME_PATTERN = r"^\w[\w.-]{0,63}$(?!\n)"
MAX_MESSAGE_BYTES = 16 << 20
#: A backlog runs at full speed while it is less than this many results ahead of a receipt.
RECEIPT_WINDOW = 400

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Seq = Annotated[int, Meta(ge=1, le=2**53)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Time = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$")]
Text = Annotated[str, Meta(min_length=1, max_length=256)]
ScanStatus = Literal["ok", "outlier", "invalid"]
Stream = Literal["results", "events"]
Scan = list[float | None]

_Shape = TypeVar("_Shape")


class MessageError(InputError):
    """A topic or payload breaks the contract."""


class Origin(TypedDict):
    site: Name
    station: Name


class Place(TypedDict):
    """Where a result stands. The time tells two results apart if a restored card reused a seq."""

    journal: Name
    seq: Seq
    time: Time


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


class Correction(Place):
    """A new sample id for the result at this place. The highest revision holds."""

    revision: Seq
    old_sample: str | None
    sample: str
    by: str
    why: str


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
    data: dict[str, Any]
    correction: NotRequired[Correction]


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


class Receipt(TypedDict):
    """A consumer has stored every result and spectrum up to "seq", or knows them to be gone.

    "time" is that of its result at "seq". It lets a restored card notice that it reuses numbers.
    """

    journal: Name
    seq: Count
    time: NotRequired[Time]


class Identified(TypedDict):
    id: Name


class Command(Identified):
    """The fields of every command. "clock" says that "expires" counts from health's "time"."""

    expires: Time
    clock: NotRequired[Name]


class ReplayCommand(Command):
    """Send history again: by default the current journal's results, up to the newest.

    The reply's data holds "missing", the [first, last] ranges that the station has lost or pruned.
    """

    journal: NotRequired[Name]
    stream: NotRequired[Stream]
    from_seq: Seq
    to_seq: NotRequired[Seq]


class LabelCommand(Command):
    """Select the product, name the next sample, or both."""

    product: NotRequired[Text]
    sample: NotRequired[Text]


class ScanCommand(LabelCommand):
    """Scan now; with "check", the check cell. The reply's data holds "result"."""

    check: NotRequired[bool]


class ReferenceCommand(Command):
    """Take a reference of what is on the window; the default subject is white."""

    subject: NotRequired[Literal["white", "dark"]]
    new_lamp: NotRequired[bool]


class CorrectCommand(Command):
    """Give a result another sample id. The default journal is the current one."""

    journal: NotRequired[Name]
    seq: Seq
    sample: Text
    by: Text
    why: Text


class Reply(Identified):
    """The answer to one command; the message is for the operator."""

    ok: bool
    message: str
    data: dict[str, Any]


class Topic(NamedTuple):
    """``kind`` is such as result or cmd; ``name`` is the level below cmd, reply and receipt."""

    site: str
    station: str
    kind: str
    name: str | None = None

    def __str__(self) -> str:
        return "/".join(level for level in (ROOT, *self) if level is not None)

    @classmethod
    def parse(cls, topic: str) -> "Topic":
        levels = topic.removeprefix(f"{ROOT}/").split("/")
        if not topic.startswith(ROOT) or len(levels) not in (3, 4) or not all(map(is_name, levels)):
            raise MessageError(f"{topic!r} is not a nirmill topic")
        return cls(*levels)


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def encodable(text: str) -> str:
    """Replace what JSON cannot hold: the characters that stand for a file name's stray bytes."""
    return text.encode(errors="replace").decode()


def encode(message: object) -> bytes:
    """Return compact JSON, in which NaN and infinity are null."""
    return msgspec.json.encode(message)


def decode(payload: bytes | str, shape: type[_Shape]) -> _Shape:
    """Parse and check a message, dropping fields that this version does not know."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise MessageError(f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB")
    try:
        message: _Shape = _decoder(shape).decode(payload)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MessageError(f"malformed message: {error}") from None
    return message


@cache
def _decoder(shape: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def timestamp(moment: datetime | None = None) -> str:
    """Format ``moment`` (default: now) as UTC to the millisecond, which sorts as text."""
    utc = datetime.now(UTC) if moment is None else moment.astimezone(UTC)
    return utc.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise MessageError(f"{text!r} is not a valid time") from None


def new_command(health: Health | None, ttl_s: float = 60, **arguments: Any) -> dict[str, Any]:
    """Build a command that expires by the station's own clock, however wrong that is.

    Without the station's newest ``health``, it expires by this machine's clock.
    """
    now = parse_time(health["time"]) if health else datetime.now(UTC)
    clock = {"clock": health["clock"]} if health else {}
    expires = timestamp(now + timedelta(seconds=ttl_s))
    return {"id": secrets.token_hex(8), "expires": expires, **clock, **arguments}
