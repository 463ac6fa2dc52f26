"""``nirmill start`` and ``nirmill demo``."""

import signal
import threading
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.network_options import with_access
from nirmill.mill.broker import free_port
from nirmill.mill.running import run_mill
from nirmill_agent.hub.web.access import Access

Browser = Annotated[bool, typer.Option(help="Open the dashboard in a browser.")]


@with_access
def start(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Holds all of the mill. It may be new or empty.")
    ],
    access: Access,
    browser: Browser = True,
) -> None:
    """Run a whole mill on this computer: a broker, a hub with its pages, and a station.

    The first page sets it up. Stop it with Ctrl-C or SIGTERM.
    """
    # The hub runs in the mill's folder, where a relative path would mean another file.
    cert, key = (file and file.absolute() for file in (access.tls_cert, access.tls_key))
    access = replace(access, port=access.port or free_port(), tls_cert=cert, tls_key=key)
    run_mill(folder.absolute(), access, browser, _stop_signal())


def demo(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The dashboard's port; by default a free one."),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop this long after the mill has started.")
    ] = None,
    browser: Browser = True,
) -> None:
    """Run a simulated mill: a broker, a hub with its dashboard, and five stations.

    They measure wheat, paddy, the pasting of rice flour, the brand of black rice and the purity of
    durum, and now and then meet a fake or a bad scan. The wheat's calibration is due for a check,
    and simulated lab values are at hand. All runs on loopback, in a temporary folder.
    """
    # Imported here, since the pages' wording would take memory in a real mill's supervisor.
    from nirmill.mill.demo import run_demo

    run_demo(Access(port=port or free_port()), seconds, browser, _stop_signal())


def _stop_signal() -> threading.Event:
    stop = threading.Event()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: stop.set())
    return stop
