"""The ``nirmill`` command, and how it spells options and prints notes on a terminal."""

import gc
import io
import os
import re
import sys

from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.plugins import load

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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Sample ids may be in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with addressing(TERMINAL):
            _run(sys.argv[1:] or ["--help"])
    except BrokenPipeError:
        # The reader (such as `head`) has seen enough; keep the final flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NirmillError, OSError) as error:
        sys.exit(f"nirmill: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        # Skips the garbage collection at exit, which takes a tenth of a short command's time.
        gc.freeze()


def _run(arguments: list[str]) -> None:
    try:
        for argument in arguments:
            if url := re.fullmatch(r"(?:--[\w-]+=)?(postgres[\w+]*://.*)", argument):
                hide = load("nirmill.cli.hub.database:restart_without_password", "postgresql")
                hide(argument, url[1])
        match arguments:
            case ["run", file] if not file.startswith("-"):
                # There are no options to parse, so the daemon saves the 3.6 MiB of typer.
                load("nirmill_agent.station.daemon:launch")(file)
            case _:
                # At Python's 700, collections during the imports take a tenth of a short command.
                gc.set_threshold(10_000)
                load("nirmill.cli.commands:run_command")(arguments)
    finally:
        sys.stdout.flush()
