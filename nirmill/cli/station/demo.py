"""``nirmill demo``."""

import signal
import threading
from typing import Annotated

import typer

from nirmill.demo.show import Show


def demo(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="The dashboard's port; by default a free one."),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop this long after the mill has started.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser.")] = True,
) -> None:
    """Run a simulated mill: a broker, a hub with its dashboard, and four stations.

    They measure wheat, the pasting of rice flour, the brand of black rice and the purity of durum,
    and now and then meet a fake or a bad scan. The wheat's calibration is due for a check, and
    simulated lab values are at hand. All runs on loopback, in a temporary folder.
    """
    stop = threading.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: stop.set())
    Show(port, seconds, browser).run(stop)
