"""Takes a database's password out of the argument list, which every user of a machine can read."""

import os
import sys

from nirmill_agent.hub.store.database import PASSWORD_VARIABLE, Location
from nirmill_drivers.audience import note


def restart_without_password(argument: str, url: str) -> None:
    """If ``url`` has a password, run this command again with that in its environment."""
    location = Location.of(url)
    if location.password and argument in sys.orig_argv:
        note(f"a password in a URL stays in the shell's history; set {PASSWORD_VARIABLE} instead")
        bare = argument.replace(url, str(location))
        arguments = [bare if each == argument else each for each in sys.orig_argv]
        os.execve(sys.executable, arguments, os.environ | {PASSWORD_VARIABLE: location.password})
