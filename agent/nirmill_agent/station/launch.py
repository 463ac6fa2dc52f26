"""The way into the daemon, which loads no more than the daemon needs."""

import logging
from pathlib import Path


def launch(file: Path | str, verbose: bool = False) -> None:
    """Run the station that ``file`` configures, until SIGTERM or SIGINT."""
    from nirmill_agent.station.config.settings import load_config
    from nirmill_agent.station.daemon import run_station

    logging.basicConfig(format="%(message)s")
    logging.getLogger("nirmill_agent").setLevel(logging.DEBUG if verbose else logging.INFO)
    run_station(load_config(Path(file)))
