import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer


def run(
    file: Annotated[Path, typer.Argument(metavar="STATION.toml", help="The configuration.")],
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every result too.")] = False,
) -> None:
    """Run a station: scan, record each result in the journal, and publish it over MQTT.

    It keeps going without its broker or its instrument, and stops cleanly on SIGTERM or Ctrl-C.
    """
    _import_paho_without_proxies()
    from nirmill_agent.station.daemon import run_station

    run_station(file, verbose)


def _import_paho_without_proxies() -> None:
    """A station talks to its broker alone, and paho's proxy look-up costs 3 MiB of HTTP code."""
    absent = {"socks": None, "urllib.request": ModuleType("urllib.request")}
    held_back = {name: stand_in for name, stand_in in absent.items() if name not in sys.modules}
    sys.modules.update(held_back)  # type: ignore[arg-type]
    try:
        import_module("paho.mqtt.client")
    finally:
        for name in held_back:
            del sys.modules[name]
