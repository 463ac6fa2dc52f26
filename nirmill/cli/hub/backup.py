"""``nirmill backup``."""

from pathlib import Path
from typing import Annotated

import typer

from nirmill_agent.hub.store.database import back_up
from nirmill_drivers.audience import note


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The hub's data folder.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the copy.")
    ],
) -> None:
    """Copy a hub's database, also while the hub runs.

    The copy is a data folder itself. To restore it, start a hub with it as --data-dir; that hub
    fetches what is newer from the stations.
    """
    note(f"copied {back_up(folder, output):,} results to {output}")
