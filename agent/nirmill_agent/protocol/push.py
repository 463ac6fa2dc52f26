"""The messages of a push. Their docstrings become the schemas' descriptions."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from nirmill_agent.protocol.commands import Command
from nirmill_agent.protocol.wire import Count, Name, Origin, Seq

MAX_FETCH_BYTES = 192 << 10


class Manifest(Origin):
    """What a push's signature covers. "replace_own" agrees to replace an adjusted model.

    "accept_change" agrees to a model that answers differently; by default it is "replace_own".
    """

    product: str
    slot: str
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    size: Count
    counter: Seq
    rollback: bool
    replace_own: bool
    accept_change: NotRequired[bool]


class PushCommand(Command):
    """Offer a model. "manifest" holds the manifest's JSON, and "signature" is Ed25519."""

    manifest: bytes
    signature: bytes


class ChunkCommand(Command):
    """A piece of the model that was offered under "counter"."""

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
