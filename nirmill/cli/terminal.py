"""The terminal as an audience: options are flags, and notes go to standard error."""

import sys

from nirmill_drivers.audience import Audience

# A repeatable flag is singular, where its keyword in Python is plural.
_FLAGS = {"targets": "target", "limits": "limit", "tags": "tag"}
_BAR_WIDTH = 30


def _flag(name: str, value: object) -> str:
    flag = f"--{_FLAGS.get(name, name).rstrip('_').replace('_', '-')}"
    if value is None or value is True:
        return flag
    return " ".join(f"{flag} {each}" for each in (value if isinstance(value, list) else [value]))


def _print_note(message: str) -> None:
    print(message, file=sys.stderr)


def _draw_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = f"Fitting and validating [{'#' * (_BAR_WIDTH * done // max(total, 1)):{_BAR_WIDTH}}]"
        # The finished bar is blanked, so that it leaves no trace between the notes.
        print(bar if done < total else " " * len(bar), end="\r", file=sys.stderr, flush=True)


TERMINAL = Audience(_flag, _print_note, _draw_progress)
