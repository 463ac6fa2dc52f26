"""Parses the command line, and runs the command that it names."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from nirmill.cli.commands import COMMANDS, Command, Group
from nirmill_drivers.plugins import load


class LazyGroup(TyperGroup):
    """Lists its commands from a table, and imports only the one that is run."""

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
