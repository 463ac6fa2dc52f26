"""Lets a command through only if it is allowed, still in time, and new."""

from collections import deque
from datetime import UTC, datetime

from nirmill_agent.protocol.command_table import COMMANDS
from nirmill_agent.protocol.commands import Command
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.station.clock import Clock, is_synced
from nirmill_agent.station.control.answers import RefusalError
from nirmill_agent.station.journal.store import StorageError, Store
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

_RECENT_IDS = 1000
# A clock that is days behind would take an old command for one with days to live.
_LONGEST_UNSYNCED_LIFE_S = 3600


class RepeatError(InputError):
    """A command came a second time."""


class Gate:
    def __init__(self, store: Store, clock: Clock, remote_commands: bool) -> None:
        self._store = store
        self._clock = clock
        self._remote_commands = remote_commands
        self._recent: deque[str] = deque(maxlen=_RECENT_IDS)

    def admit(self, name: str, command: Command, is_remote: bool) -> None:
        """Raise `InputError` unless the command may run. Each id passes once."""
        if is_remote and COMMANDS[name].is_operators and not self._remote_commands:
            raise InputError(
                "remote_commands_off",
                "this station takes no {name} command over MQTT; "
                "set remote_commands = true in its configuration",
                name=name,
            )
        if is_remote:
            self._require_in_time(name, command)
        if command["id"] in self._recent or not self._record(name, command["id"]):
            raise RepeatError(
                "command_repeated", "this command was already received; give each one a new id"
            )
        self._recent.append(command["id"])

    def _require_in_time(self, name: str, command: Command) -> None:
        life_s = (parse_time(command["expires"]) - datetime.now(UTC)).total_seconds()
        if life_s < 0:
            raise InputError("command_expired", "the command has expired; send a new one")
        if command.get("clock") == self._clock.id:
            return
        is_judged_well = is_synced() or (name == "replay" and life_s <= _LONGEST_UNSYNCED_LIFE_S)
        if "clock" in command or not is_judged_well:
            raise RefusalError(
                Problem(
                    "expiry_unknown",
                    "the station cannot tell whether the command has expired, as its clock is "
                    'not synchronised or was set; count "expires" from its health\'s "time", and '
                    'copy that message\'s "clock"',
                ),
                interrupted=True,
            )

    def _record(self, name: str, command_id: str) -> bool:
        """Return whether the id is new also to earlier runs."""
        if name == "chunk":
            return True
        try:
            return self._store.is_new_command(command_id)
        except StorageError:
            # A replay is what earns the receipts that free a full disk.
            if name == "replay":
                return True
            raise
