"""The ``nirmill`` command: a table of subcommands, each imported only when it is run."""

import io
import os
import sys
from typing import NamedTuple

from nirmill.cli.terminal import TERMINAL
from nirmill_drivers.audience import addressing
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.plugins import load


class Command(NamedTuple):
    function: str
    summary: str
    extra: str | None = None


COMMANDS = {
    "demo": Command("nirmill.cli.demo:demo", "Run a simulated mill with its dashboard", "all"),
    "simulate": Command("nirmill.cli.files.simulate:simulate", "Write a simulated training table"),
    "convert": Command("nirmill.cli.files.convert:convert", "Print spectra files as one table"),
    "train": Command("nirmill.cli.models.train:train", "Calibrate against lab values", "training"),
    "train-authenticity": Command(
        "nirmill.cli.models.train_authenticity:train_authenticity",
        "Learn what a genuine product looks like",
        "training",
    ),
    "inspect": Command("nirmill.cli.models.inspect:inspect", "Print a model's card"),
    "predict": Command("nirmill.cli.models.predict:predict", "Apply a model to spectra files"),
    "select": Command("nirmill.cli.lab.select:select", "Pick scans to send to the lab", "training"),
    "validate": Command(
        "nirmill.cli.lab.validate:validate", "Check a model against new lab values", "training"
    ),
    "adjust": Command(
        "nirmill.cli.lab.adjust:adjust", "Correct a model's bias or slope", "training"
    ),
    "transfer": Command(
        "nirmill.cli.lab.transfer:transfer", "Move a model to another instrument", "training"
    ),
    "run": Command("nirmill.cli.station.run:run", "Run a station"),
    "doctor": Command("nirmill.cli.station.doctor:doctor", "Check a station's installation"),
    "status": Command("nirmill.cli.station.control:status", "Show the state of a running station"),
    "scan": Command("nirmill.cli.station.control:scan", "Have a running station scan now"),
    "reference": Command("nirmill.cli.station.control:reference", "Take a white or dark reference"),
    "label": Command("nirmill.cli.station.control:label", "Set the product or the next sample id"),
    "correct": Command("nirmill.cli.station.control:correct", "Correct the sample id of a result"),
    "hub": Command(
        "nirmill.cli.hub.hub:hub", "Collect from all stations; serve the dashboard", "hub"
    ),
    "backup": Command("nirmill.cli.hub.backup:backup", "Copy a hub's database while it runs"),
    "export": Command("nirmill.cli.records.export:export", "Print a station's or hub's results"),
    "trace": Command(
        "nirmill.cli.records.trace:trace", "Show and recompute a sample's whole record"
    ),
    "keygen": Command("nirmill.cli.station.rollout:keygen", "Make a key for signing models"),
    "push": Command("nirmill.cli.station.rollout:push", "Send a signed model to stations"),
    "rollback": Command(
        "nirmill.cli.station.rollout:rollback", "Return stations to their previous model"
    ),
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Sample ids may be in any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with addressing(TERMINAL):
            _dispatch(name, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader (such as `head`) has seen enough; keep the final flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NirmillError, OSError) as error:
        sys.exit(f"nirmill: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(name: str, arguments: list[str]) -> None:
    if name in ("-h", "--help"):
        print("Usage: nirmill COMMAND [--help]\n\nNear-infrared quality control for mills.\n")
        print("\n".join(f"  {key:<20}{command.summary}" for key, command in COMMANDS.items()))
    elif name == "--version":
        from importlib.metadata import version

        print(version("nirmill"))
    elif name == "run" and len(arguments) == 1 and not arguments[0].startswith("-"):
        # With no options to parse, the daemon need not keep a parser in memory for months.
        load("nirmill_agent.station.launch:launch")(arguments[0])
    elif name in COMMANDS:
        import typer

        app = typer.Typer(
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        app.command()(load(COMMANDS[name].function, COMMANDS[name].extra))
        app(arguments, prog_name=f"nirmill {name}")
    else:
        raise InputError(f"there is no command '{name}'; nirmill --help lists them")
