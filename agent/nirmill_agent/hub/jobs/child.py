"""Runs a job in a process of its own, which gives way to all else on the machine."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from tempfile import TemporaryDirectory

from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.database import PASSWORD_VARIABLE, Store, StoreUnavailableError
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_POLL_S = 0.3
_TRAINING_LIBRARIES = ("joblib", "matplotlib", "pandas", "scipy", "skl2onnx", "sklearn")


@cache
def missing_extra() -> str | None:
    """Say what to install, if this hub cannot train."""
    if all(map(find_spec, _TRAINING_LIBRARIES)):
        return None
    return Problem(
        "no_training_extra",
        "lab values, checks and training need the 'training' extra on the hub; in the nirmill "
        'checkout, run: sudo deploy/install.sh --training (or pip install ".[training]", and '
        "restart the hub)",
    )


def run_in_child(store: Store, job: jobs.Job) -> None:
    """Return when the job has ended or was cancelled. The process stores its own outcome."""
    location = store.location
    database = str(location.file.parent.resolve() if location.file else location.url)
    secret = {PASSWORD_VARIABLE: location.password} if location.password else {}
    with TemporaryDirectory(prefix=f"nirmill-job-{job.id}-") as folder:
        # It ends when its input closes, which also happens if the hub is killed.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "nirmill.jobs", folder, database, str(job.id)],
            stdin=subprocess.PIPE,
            env=os.environ | secret,
            start_new_session=True,
        ) as process:
            try:
                while process.poll() is None and _is_wanted(store, job):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_S)
            finally:
                # A training's workers are in its process group.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if _is_wanted(store, job):
            is_killed = process.returncode == -signal.SIGKILL
            cause = "was killed, perhaps for lack of memory" if is_killed else "met a fault"
            raise NirmillError(
                "job_died",
                "its process {cause}; nothing was changed. See the hub's log",
                cause=cause,
            )


def _is_wanted(store: Store, job: jobs.Job) -> bool:
    try:
        with store.reading() as view:
            return jobs.is_live(view, job.id)
    except StoreUnavailableError:
        return True
