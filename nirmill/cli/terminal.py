"""The terminal as an audience: options are flags, and notes go to standard error."""

import sys

from nirmill_drivers.audience import Audience

# A repeatable flag is singular, where its keyword in Python is plural.
_FLAGS = {"targets": "target", "limits": "limit", "tags": "tag"}


def _flag(name: str, value: object) -> str:
    flag = f"--{_FLAGS.get(name, name).replace('_', '-')}"
    if value is None or value is True:
        return flag
    return " ".join(f"{flag} {each}" for each in (value if isinstance(value, list) else [value]))


def _print_note(message: str) -> None:
    print(message, file=sys.stderr)


TERMINAL = Audience(_flag, _print_note)
