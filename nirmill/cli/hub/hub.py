"""``nirmill hub``."""

import logging
import os
import signal
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.hub.database import with_location
from nirmill.cli.network_options import with_access, with_broker
from nirmill_agent.hub.alerts.config import HubConfig, load_config
from nirmill_agent.hub.service import Collecting, run_hub
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.web.access import Access
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.mqtt import BrokerSettings
from nirmill_agent.protocol.signing import read_private_key
from nirmill_agent.protocol.wire import is_name
from nirmill_drivers.errors import InputError

# Only the dashboard's process imports these, and by then it is too late to name the extra.
for _library in (
    "babel",
    "itsdangerous",
    "jinja2",
    "python_multipart",
    "starlette",
    "tomlkit",
    "uvicorn",
    "xlsxwriter",
):
    if find_spec(_library) is None:
        raise ModuleNotFoundError(name=_library)


@with_broker
@with_location
@with_access
def hub(
    broker: BrokerSettings,
    location: Location,
    access: Access,
    stale_minutes: Annotated[
        float, typer.Option(min=0, help="The age at which a station's last result is marked stale.")
    ] = 30,
    name: Annotated[
        str, typer.Option(help="The name on its receipts. A second hub needs one of its own.")
    ] = "hub",
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Tell stations that it replaces a hub of this name.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Names its alerts and webhooks.")
    ] = None,
    site: Annotated[
        list[str] | None, typer.Option(help="Collect only from this site; repeatable.")
    ] = None,
    key: Annotated[
        Path | None, typer.Option(help="A key from nirmill keygen, to push from the pages.")
    ] = None,
    languages: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder with your own catalogues; default: languages in the data folder.",
        ),
    ] = None,
    no_pages: Annotated[bool, typer.Option("--no-pages", help="Only collect.")] = False,
    no_collect: Annotated[
        bool, typer.Option("--no-collect", help="Only serve the pages and the API.")
    ] = False,
    station_file: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Store every station's results once, fetch what is missing, and serve the dashboard.

    A new hub fills itself from the stations' history. Stop it with Ctrl-C or SIGTERM.
    """
    if not all(map(is_name, (name, *(site or ())))):
        raise InputError(
            "bad_hub_name", "--name and --site may hold only letters, digits, '.', '-' and '_'"
        )
    if no_collect and (no_pages or site or config or take_over):
        raise InputError(
            "collector_options_unused",
            "--no-collect only serves the pages; leave out the collector's options",
        )
    collecting = setup = None
    if not no_collect:
        outlets = load_config(config) if config else HubConfig()
        collecting = Collecting(broker, name, frozenset(site) if site else None, take_over, outlets)
    if not no_pages:
        if os.environ.get("NIRMILL_DASHBOARD_PASSWORD"):
            # To ignore it would leave a new hub open that was meant to be closed.
            raise InputError(
                "shared_password_set",
                "NIRMILL_DASHBOARD_PASSWORD protects nothing; "
                "unset it, and add accounts with: nirmill user add",
            )
        if key:
            read_private_key(key)
        languages = languages or (location.folder and location.folder / "languages")
        setup = Setup(location, broker, access, 60 * stale_minutes, key, station_file, languages)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    stop = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stop.set())
    run_hub(location, collecting, setup, stop)
