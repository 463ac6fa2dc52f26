"""Topics, names, times and JSON: what every message is made of."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar

import msgspec
from msgspec import Meta

from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

ROOT = "nirmill/v1"
#: Sites, stations, consumers and command ids are topic levels, so they hold no ``/``, ``+``, ``#``.
#: The lookahead is for Python, whose ``$`` also matches before a final newline.
NAME_PATTERN = r"^\w[\w.-]{0,63}$(?!\n)"
MAX_MESSAGE_BYTES = 16 << 20

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Seq = Annotated[int, Meta(ge=1, le=2**53)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Time = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$")]
Text = Annotated[str, Meta(min_length=1, max_length=256)]
Stream = Literal["results", "events", "lots"]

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
            raise MessageError("not_a_topic", "{topic!r} is not a nirmill topic", topic=topic)
        return cls(*levels)


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def encode(message: object) -> bytes:
    """Return compact JSON, in which NaN and infinity are null."""
    return msgspec.json.encode(message, enc_hook=_words)


def builtins_of(value: object) -> Any:
    """Return a deep copy in the types that JSON has."""
    return msgspec.to_builtins(value, enc_hook=_words)


def _words(unknown: object) -> str:
    if isinstance(unknown, Problem):
        return str(unknown)
    raise NotImplementedError(f"JSON cannot hold a {type(unknown).__name__}")


def decode(payload: bytes | str, shape: type[_Shape]) -> _Shape:
    """Parse and check a message, dropping fields that this version does not know."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise MessageError(
            "oversized_message",
            "the message is larger than {most_mib} MiB",
            most_mib=MAX_MESSAGE_BYTES >> 20,
        )
    try:
        message: _Shape = _decoder(shape).decode(payload)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MessageError("malformed_message", "malformed message: {error}", error=error) from None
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
        raise MessageError("bad_time", "{text!r} is not a valid time", text=text) from None
