"""The messages of a push. Their docstrings become the schemas' descriptions."""

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from nirmill_agent.protocol.commands import Command
from nirmill_agent.protocol.wire import Count, Name, Origin, Seq, Text

MAX_FETCH_BYTES = 192 << 10


Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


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
