"""``nirmill migrate``."""

from contextlib import ExitStack
from typing import Annotated

import typer

from nirmill.cli.output import print_table
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.store.database import PASSWORD_VARIABLE, Location
from nirmill_agent.hub.store.folder import mark_as_moved
from nirmill_agent.hub.store.upkeep.moving import Proof, move
from nirmill_agent.hub.store.upkeep.opening import open_for_reading
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError


def migrate(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The hub's data folder.")],
    to: Annotated[
        str,
        typer.Option(metavar="URL", help=f"An empty PostgreSQL database; see {PASSWORD_VARIABLE}."),
    ],
) -> None:
    """Copy a stopped hub's database to PostgreSQL, and prove that the copy is equal.

    It prints each table's rows and checksum. If it is interrupted, run it again.
    The folder keeps its records, but no hub starts on it any more.
    """
    source, destination = Location.of(folder), Location.of(to)
    if source.folder is None or destination.url is None:
        raise InputError(
            "migrate_arguments",
            "give the hub's data folder, and --to postgresql://USER@HOST/DATABASE",
        )
    with ExitStack() as stack:
        store = stack.enter_context(open_for_reading(source))
        # A hub that ran on would send receipts for results that the copy lacks.
        stack.enter_context(occupying(source.folder, "hub"))
        proofs = move(store, destination)
        mark_as_moved(source.folder, destination)
    print_table(Proof._fields, proofs)
    note(f"every table is equal in both; start the hub with --database {destination}")
