from pathlib import Path
from typing import Annotated

import typer

from nirmill_agent.station.daemon import launch


def run(
    file: Annotated[Path, typer.Argument(metavar="STATION.toml", help="The configuration.")],
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every result too.")] = False,
) -> None:
    """Run a station: scan, record each result in the journal, and publish it over MQTT.

    It keeps going without its broker or its instrument, and stops cleanly on SIGTERM or Ctrl-C.
    """
    launch(file, verbose)
