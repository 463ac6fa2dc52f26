"""What is sent to a station: receipts, commands and pushes, with their replies."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

from msgspec import Meta

from nirmill_agent.protocol.health import Health
from nirmill_agent.protocol.wire import (
    Count,
    Name,
    Origin,
    Seq,
    Stream,
    Text,
    Time,
    parse_time,
    timestamp,
)
from nirmill_drivers.problems import StatedProblem

#: A backlog runs at full speed while it is less than this many results ahead of a receipt.
RECEIPT_WINDOW = 400

MAX_FETCH_BYTES = 192 << 10
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class Receipt(TypedDict):
    """A consumer has stored every result and spectrum up to "seq", or knows them to be gone.

    "time" is that of its result at "seq". It lets a restored card notice that it reuses numbers.
    "events" and "lots" count those streams as "seq" counts results. "store" identifies the
    consumer's database: its name stays with the first one, until another says that it "replaces".
    """

    journal: Name
    seq: Count
    time: NotRequired[Time]
    events: NotRequired[Count]
    lots: NotRequired[Count]
    store: NotRequired[Name]
    replaces: NotRequired[bool]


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


class _Labelling(Command):
    product: NotRequired[Text]
    sample: NotRequired[Text]
    tags: NotRequired[dict[str, str]]


class LabelCommand(_Labelling):
    """Select the product, name the next sample, or both. Tags belong to the sample.

    With "once", a lot that has this ticket, or was lately scanned under this id, is not entered
    again, so a sender may repeat it. With "retest", new probes replace those of the id's newest
    lot; "sample" may then be a lot's key. The reply's data holds the key as "lot".
    """

    once: NotRequired[bool]
    retest: NotRequired[bool]


class TagCommand(Command):
    """Set tags of a lot, named by its key or its sample id. An empty value removes a tag."""

    sample: Text
    tags: dict[str, str]


class ScanCommand(_Labelling):
    """Scan now; with "check", the check cell. The reply's data holds "result"."""

    check: NotRequired[bool]


class ReferenceCommand(Command):
    """Take a reference of what is on the window; the default subject is white."""

    subject: NotRequired[Literal["white", "dark"]]
    new_lamp: NotRequired[bool]


class CloseCommand(Command):
    """Close the open lot, unless it is not that of "sample". The reply's data holds "lot"."""

    sample: NotRequired[Text]


class CorrectCommand(Command):
    """Give the result "seq", or a whole "lot", another sample id, another product, or both.

    "lot" is a key or a sample id. Together with "seq", it is the lot that the result moves to.
    The default journal is the current one. With a product, the reply's data holds the new "result".
    """

    journal: NotRequired[Name]
    seq: NotRequired[Seq]
    lot: NotRequired[Text]
    sample: NotRequired[Text]
    product: NotRequired[Text]
    by: Text
    why: Text


class Ruling(TypedDict):
    """A person's "decision" on the lot whose key or id is "sample". A "grade" implies a pass.

    Without a grade, an accepted lot gets that of its values, with the "lab"'s in place of its own.
    """

    sample: Text
    decision: NotRequired[Literal["pass", "fail"]]
    grade: NotRequired[Text]
    lab: NotRequired[dict[str, float]]
    why: Text


class SettleCommand(Command, Ruling):
    """Settle a lot. Only with "overrule" can it be any but an inconclusive one."""

    by: Text
    overrule: NotRequired[bool]


class Reply(Identified):
    """The answer to one command. The message is for the operator, and "problem" has its code."""

    ok: bool
    message: str
    problem: NotRequired[StatedProblem]
    data: dict[str, Any]


def new_command(health: Health | None, ttl_s: float = 60, **arguments: Any) -> dict[str, Any]:
    """Build a command that expires by the station's own clock, however wrong that is.

    Without the station's newest ``health``, it expires by this machine's clock.
    """
    now = parse_time(health["time"]) if health else datetime.now(UTC)
    clock = {"clock": health["clock"]} if health else {}
    expires = timestamp(now + timedelta(seconds=ttl_s))
    return {"id": secrets.token_hex(8), "expires": expires, **clock, **arguments}


class ModelFile(TypedDict):
    sha256: Digest
    size: Count


class Manifest(Origin):
    """What a push's signature covers: the parts of a product's definition that are to change.

    "rules" replaces all of its table but the models. "models" replaces those, as does "models_of"
    with another product's; "slot", "sha256" and "size" replace one. A "rollback" goes back to the
    "version" before, which is null if the product is to go, or else to the model before in one
    "slot". "replace_own" agrees to replace an adjusted model, and "accept_change" to other
    answers; by default it is "replace_own".
    """

    product: str
    rules: NotRequired[dict[str, Any]]
    models: NotRequired[dict[str, ModelFile]]
    models_of: NotRequired[str]
    slot: NotRequired[str]
    sha256: NotRequired[Digest]
    size: NotRequired[Count]
    version: NotRequired[Name | None]
    counter: Seq
    rollback: bool
    replace_own: bool
    accept_change: NotRequired[bool]
    by: NotRequired[Text]
    why: NotRequired[Text]


class PushCommand(Command):
    """Offer a change. "manifest" holds the manifest's JSON, and "signature" is Ed25519."""

    manifest: bytes
    signature: bytes


class ChunkCommand(Command):
    """A piece of the file that the station has asked for, in the push with this "counter"."""

    counter: Seq
    offset: Count
    data: bytes
    last: bool


class FetchCommand(Command):
    """Ask for a piece of the active model with this id. The reply has "data" and the "size"."""

    model: Name
    offset: Count
    length: Annotated[int, Meta(ge=1, le=MAX_FETCH_BYTES)]


class Piece(TypedDict):
    data: bytes
    size: Count


class CommandKind(NamedTuple):
    """An operator's command works over MQTT only with ``remote_commands``.

    The others change nothing or carry a signature, so anyone whom the broker lets in may send them.
    """

    shape: type
    is_operators: bool


COMMANDS = {
    "replay": CommandKind(ReplayCommand, is_operators=False),
    "scan": CommandKind(ScanCommand, is_operators=True),
    "label": CommandKind(LabelCommand, is_operators=True),
    "tag": CommandKind(TagCommand, is_operators=True),
    "close": CommandKind(CloseCommand, is_operators=True),
    "reference": CommandKind(ReferenceCommand, is_operators=True),
    "correct": CommandKind(CorrectCommand, is_operators=True),
    "settle": CommandKind(SettleCommand, is_operators=True),
    "push": CommandKind(PushCommand, is_operators=False),
    "chunk": CommandKind(ChunkCommand, is_operators=False),
    "fetch": CommandKind(FetchCommand, is_operators=False),
}
