"""The options that say where a hub's database is."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.option_groups import option_group
from nirmill_agent.hub.store.database import PASSWORD_VARIABLE, Location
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
