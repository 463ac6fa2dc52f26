"""Which commands are let through, and what their handlers give back."""

from collections import deque
from datetime import UTC, datetime
from typing import Any

from nirmill_agent.protocol.commands import COMMANDS, Command
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.station.clock import is_synced
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.parts import Parts
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

#: The message and the data of a reply.
Answer = tuple[str, dict[str, Any]]

_RECENT_IDS = 1000
# A clock that is days behind would take an old command for one with days to live.
_LONGEST_UNSYNCED_LIFE_S = 3600


class RefusalError(InputError):
    """A refusal whose reply carries data for the sender to act on."""

    def __init__(self, message: str, **data: Any) -> None:
        super().__init__(message)
        self.data = data


class Gate:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        #: Also covers the commands whose ids the journal does not hold.
        self._recent: deque[str] = deque(maxlen=_RECENT_IDS)

    def admit_remote(self, name: str, command: Command) -> None:
        """Refuse a command from the broker unless it is allowed and still in time."""
        if COMMANDS[name].is_operators and not self._parts.config.remote_commands:
            raise InputError(
                "remote_commands_off",
                "this station takes no {name} command over MQTT; "
                "set remote_commands = true in its configuration",
                name=name,
            )
        life_s = (parse_time(command["expires"]) - datetime.now(UTC)).total_seconds()
        if life_s < 0:
            raise InputError("command_expired", "the command has expired; send a new one")
        if command.get("clock") == self._parts.clock.id:
            return
        can_trust_clock = is_synced() or (name == "replay" and life_s <= _LONGEST_UNSYNCED_LIFE_S)
        if "clock" in command or not can_trust_clock:
            raise RefusalError(
                Problem(
                    "expiry_unknown",
                    "the station cannot tell whether the command has expired, as its clock is "
                    'not synchronised or was set; count "expires" from its health\'s "time", and '
                    'copy that message\'s "clock"',
                ),
                interrupted=True,
            )

    def is_new(self, name: str, command_id: str) -> bool:
        """Note a command's id, and return whether it has not come before, in any run."""
        if command_id in self._recent:
            return False
        try:
            # A chunk is too frequent to record, and a repeat of one changes nothing.
            is_new = name == "chunk" or self._parts.journal.store.is_new_command(command_id)
        except StorageError:
            # A replay is what earns the receipts that free a full disk.
            if name != "replay":
                raise
            is_new = True
        self._recent.append(command_id)
        return is_new
