"""``nirmill hub``."""

import logging
import signal
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.broker_options import with_broker
from nirmill_agent.folder_lock import occupying
from nirmill_agent.hub.ingest.collector import Collector
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.migrations.opening import mark_as_used, open_store
from nirmill_agent.hub.web.access import PASSWORD_VARIABLE, Access
from nirmill_agent.hub.web.process import Setup, serving
from nirmill_agent.mqtt import BrokerSettings, read_secret
from nirmill_agent.protocol.wire import is_name
from nirmill_drivers.errors import InputError

# Only the dashboard's process imports these, and by then it is too late to name the extra.
for _library in (
    "itsdangerous",
    "jinja2",
    "python_multipart",
    "starlette",
    "uvicorn",
    "xlsxwriter",
):
    if find_spec(_library) is None:
        raise ModuleNotFoundError(name=_library)


@with_broker
def hub(
    broker: BrokerSettings,
    data_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the hub keeps its database.")
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 8080,
    host: Annotated[
        str, typer.Option(help="Where it listens. Beyond loopback it needs accounts and TLS.")
    ] = "127.0.0.1",
    hostname: Annotated[
        list[str] | None, typer.Option(help="A name under which browsers reach it; repeatable.")
    ] = None,
    password_file: Annotated[
        Path | None, typer.Option(help=f"Holds a shared password; or set {PASSWORD_VARIABLE}.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="Its certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's key.")] = None,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="A proxy in front of it provides TLS.")
    ] = False,
    stale_minutes: Annotated[
        float, typer.Option(min=0, help="The age at which a station's last result is marked stale.")
    ] = 30,
    name: Annotated[
        str, typer.Option(help="The name on its receipts. A second hub needs one of its own.")
    ] = "hub",
) -> None:
    """Store every station's results once, fetch what is missing, and serve the dashboard.

    A new hub fills itself from the stations' history. Stop it with Ctrl-C or SIGTERM.
    """
    if not is_name(name):
        raise InputError("--name may hold only letters, digits, '.', '-' and '_'")
    password = read_secret(password_file, PASSWORD_VARIABLE)
    access = Access(
        host, port, tuple(hostname or ()), password, tls_cert, tls_key, behind_tls_proxy
    )
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    stop = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: stop.set())
    location = Location(data_dir)
    setup = Setup(location, broker, access, 60 * stale_minutes)
    with occupying(data_dir, "hub"), open_store(location) as store:
        mark_as_used(location)
        with serving(setup):
            Collector(store, broker, name).run(stop)
