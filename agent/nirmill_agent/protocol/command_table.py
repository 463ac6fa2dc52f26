"""Every command that a station takes, by the name that ends its topic."""

from typing import NamedTuple

from nirmill_agent.protocol.commands import (
    CloseCommand,
    CorrectCommand,
    LabelCommand,
    ReferenceCommand,
    ReplayCommand,
    ScanCommand,
    SettleCommand,
    TagCommand,
)
from nirmill_agent.protocol.push import ChunkCommand, FetchCommand, PushCommand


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
