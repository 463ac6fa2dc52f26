"""How the commands are told where a hub's database is, and those that copy and move it."""

import inspect
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.options import option_group
from nirmill.cli.output import print_table
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.store.database import PASSWORD_VARIABLE, Location
from nirmill_agent.hub.store.upkeep.backup import back_up
from nirmill_agent.hub.store.upkeep.copying import Proof, move
from nirmill_agent.hub.store.upkeep.opening import mark_as_moved, open_for_reading
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError


def _location(
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The hub's data folder.")
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help=f"Its PostgreSQL database; see {PASSWORD_VARIABLE}."),
    ] = None,
) -> Location:
    if database and "://" not in database:
        raise InputError(
            "database_not_a_url",
            "--database takes a URL, as in postgresql://nirmill@db.lan/nirmill",
        )
    if database:
        return replace(Location.of(database), folder=data_dir)
    if data_dir:
        return Location(data_dir)
    raise InputError("hub_not_named", "say which hub: give its --data-dir, or its --database")


#: Replaces a command's ``location: Location`` parameter with these options.
with_location = option_group("location", inspect.signature(_location).parameters, _location)


def restart_without_password(argument: str, url: str) -> None:
    """Run this command again with the password of ``url``, if any, in its environment.

    Every user of a machine can read a process's arguments.
    """
    location = Location.of(url)
    if location.password and argument in sys.orig_argv:
        note(f"a password in a URL stays in the shell's history; set {PASSWORD_VARIABLE} instead")
        bare = argument.replace(url, str(location))
        arguments = [bare if each == argument else each for each in sys.orig_argv]
        os.execve(sys.executable, arguments, os.environ | {PASSWORD_VARIABLE: location.password})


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

    To restore, copy its hub.db into an empty folder, run "nirmill user confirm" on that, and start
    a hub there; it fetches what is newer from the stations. Earlier copies move to "earlier".
    """
    note(f"copied {back_up(Location.of(source), output, keep):,} results to {output}")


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
