"""The way into the daemon, which loads no more than the daemon needs."""

import logging
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType


def launch(file: Path | str, verbose: bool = False) -> None:
    """Run the station that ``file`` configures, until SIGTERM or SIGINT."""
    _import_paho_without_proxies()
    from nirmill_agent.station.config.settings import load_config
    from nirmill_agent.station.daemon import run_station

    logging.basicConfig(format="%(message)s")
    logging.getLogger("nirmill_agent").setLevel(logging.DEBUG if verbose else logging.INFO)
    run_station(load_config(Path(file)))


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
