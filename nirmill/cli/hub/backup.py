"""``nirmill backup``."""

from pathlib import Path
from typing import Annotated

import typer

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.backup import back_up
from nirmill_drivers.audience import note


def backup(
    source: Annotated[
        str, typer.Argument(metavar="DIR", help="The hub's data folder, or its PostgreSQL URL.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the copies.")
    ],
    keep: Annotated[int, typer.Option(min=2, help="How many generations to keep.")] = 7,
) -> None:
    """Copy a hub's database, also while the hub runs.

    The copy is a data folder itself. To restore it, start a hub with it as --data-dir; that hub
    fetches what is newer from the stations. Earlier copies move to the folder "earlier" in it.
    """
    note(f"copied {back_up(Location.of(source), output, keep):,} results to {output}")
