"""The table of commands, and the parser that imports only the one that is run."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from nirmill_drivers.plugins import load


class Command(NamedTuple):
    """``function`` is ``module:name`` below ``nirmill.cli``; ``extra`` is the one it needs."""

    function: str
    summary: str
    extra: str | None = None


class Group(NamedTuple):
    """Commands under a common word, as in ``nirmill user add``."""

    summary: str
    commands: Mapping[str, "Command | Group"]


COMMANDS: dict[str, Command | Group] = {
    "start": Command("start:start", "Run a whole mill on this computer", "all"),
    "demo": Command("start:demo", "Run a simulated mill with its dashboard", "all"),
    "simulate": Command("simulate:simulate", "Write a simulated training table"),
    "convert": Command("convert:convert", "Print spectra files as one table"),
    "explore": Command("models:explore", "Look at scans in plots", "training"),
    "train": Command("models:train", "Calibrate against lab values", "training"),
    "train-authenticity": Command(
        "models:train_authenticity", "Learn what a genuine product looks like", "training"
    ),
    "train-identity": Command("models:train_identity", "Learn to tell classes apart", "training"),
    "inspect": Command("inspect:inspect", "Print a model's card"),
    "predict": Command("models:predict", "Apply a model to spectra files"),
    "select": Command("models:select", "Pick scans to send to the lab", "training"),
    "validate": Command("models:validate", "Check a model on new lab values", "training"),
    "adjust": Command("models:adjust", "Teach a model a new harvest's lab values", "training"),
    "transfer": Command("models:transfer", "Add an instrument to a model", "training"),
    "ring-test": Command("models:ring_test", "Compare instruments on shared samples", "training"),
    "run": Command("station:run", "Run a station"),
    "doctor": Command("station:doctor", "Check a station's installation"),
    "status": Command("status:status", "Show the state of a running station"),
    "scan": Command("station:scan", "Have a running station scan now"),
    "reference": Command("station:reference", "Take a white or dark reference"),
    "label": Command("station:label", "Set the product or the next sample id"),
    "tag": Command("station:tag", "Add or change a lot's tags, such as its weight"),
    "close": Command("station:close", "Close the open lot"),
    "settle": Command("station:settle", "Accept, reject or regrade a lot"),
    "correct": Command("station:correct", "Correct the id or product of a result or lot"),
    "hub": Command("hub.hub:hub", "Collect from all stations; serve the dashboard", "hub"),
    "user": Group(
        "Manage a hub's accounts",
        {
            "add": Command("hub.users:add", "Add a person's account", "hub"),
            "list": Command("hub.users:list_accounts", "Print the accounts and tokens", "hub"),
            "change": Command("hub.users:change", "Change a role or its sites", "hub"),
            "password": Command("hub.users:password", "Set a new password", "hub"),
            "remove": Command("hub.users:remove", "Remove an account or token", "hub"),
            "confirm": Command("hub.users:confirm", "Let in a restored backup's accounts", "hub"),
            "open": Command("hub.users:open_hub", "Stop asking for a password on loopback", "hub"),
        },
    ),
    "token": Command("hub.users:token", "Make a token for a program or a wall display", "hub"),
    "backup": Command("hub.database:backup", "Copy a hub's database while it runs", "hub"),
    "migrate": Command("hub.database:migrate", "Move a hub's database to PostgreSQL", "postgresql"),
    "test-alerts": Command("hub.alerts:test_alerts", "Try a hub's alerts and webhooks", "hub"),
    "export": Command("export:export", "Print a station's or hub's results"),
    "trace": Command("trace:trace", "Show and recompute a sample's whole record"),
    "keygen": Command("rollout:keygen", "Make a key for signing pushes"),
    "push": Command("rollout:push", "Send signed products or a model to stations"),
    "rollback": Command("rollout:rollback", "Undo a push"),
}


class LazyGroup(TyperGroup):
    """Lists its commands from a table, without importing them."""

    def __init__(self, table: Mapping[str, Command | Group] = COMMANDS, **settings: Any) -> None:
        listed = {name: TyperCommand(name, short_help=row.summary) for name, row in table.items()}
        settings.update(commands=listed, rich_markup_mode=None)
        super().__init__(**settings)
        self._table = table

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        row = self._table[str(name)]
        if isinstance(row, Group):
            group = LazyGroup(row.commands, name=name, help=f"{row.summary}.", no_args_is_help=True)
            return name, group, rest
        single = typer.Typer(add_completion=False, rich_markup_mode=None)
        single.command(name)(load(f"nirmill.cli.{row.function}", row.extra))
        return name, typer.main.get_command(single), rest


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nirmill"))
        raise typer.Exit


def _nirmill(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Near-infrared quality control for mills."""


def run_command(arguments: list[str]) -> None:
    app = typer.Typer(
        cls=LazyGroup,
        callback=_nirmill,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    typer.main.get_command(app).main(arguments, "nirmill")
