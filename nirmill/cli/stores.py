"""Opens whichever store a command was pointed at."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, cast

import typer

from nirmill_agent.records import HUB_FILE, JOURNAL_FILE
from nirmill_agent.records.sealed import Records
from nirmill_agent.station.journal.copying import reading
from nirmill_drivers.errors import InputError
from nirmill_drivers.plugins import load

Source = Annotated[
    str,
    typer.Argument(
        metavar="DIR", help="The data folder of a station or a hub, or a hub's PostgreSQL URL."
    ),
]


def folder_of(source: str) -> Path | None:
    return None if "://" in source else Path(source)


def open_records(source: str) -> AbstractContextManager[Records]:
    if folder := folder_of(source):
        found = [name for name in (JOURNAL_FILE, HUB_FILE) if (folder / name).is_file()]
        if len(found) != 1:
            raise InputError(
                "not_a_data_folder",
                "{folder}: expected either {journal_file} or {hub_file} here; "
                "give the data folder of one station or hub",
                folder=folder,
                journal_file=JOURNAL_FILE,
                hub_file=HUB_FILE,
            )
        if found == [JOURNAL_FILE]:
            return reading(folder / JOURNAL_FILE)
    # A station need not have the libraries of a hub's store.
    open_hub = load("nirmill_agent.hub.store.upkeep.opening:open_records", "hub")
    return cast(AbstractContextManager[Records], open_hub(source))
