"""``nirmill doctor``."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.output import aligned
from nirmill.cli.station.control import INSTALLED
from nirmill_agent.station.doctor.checkup import examine
from nirmill_drivers.errors import NirmillError

_SERVICE_USER = "nirmill"


def doctor(
    file: Annotated[
        Path, typer.Argument(metavar="[STATION.toml]", help="The station's configuration.")
    ] = INSTALLED,
) -> None:
    """Check runtime, configuration, instrument, models, broker, disk and clock.

    Each failure comes with its remedy. A running station is asked about its instrument; for a
    stopped one, this takes one scan. Nothing is stored or published. With sudo, the installed
    station is checked with its service's rights.
    """
    if os.geteuid() == 0 and file.resolve() == INSTALLED:
        file = INSTALLED
        _become_service_user()
    failed: list[str] = []
    for outcome, topic, text in examine(file):
        print(f"{outcome:<8}", *aligned([(topic, text)]), flush=True)
        failed += [topic] * (outcome == "FAILED")
    if failed:
        raise NirmillError(
            "doctor_failed",
            "the check failed for: {topics}",
            topics=", ".join(dict.fromkeys(failed)),
        )


def _become_service_user() -> None:
    """Root may open every file and device, and so would miss what the service may not."""
    with suppress(KeyError):
        user = pwd.getpwnam(_SERVICE_USER)
        os.chdir("/")
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
