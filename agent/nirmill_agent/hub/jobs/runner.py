"""Takes jobs, runs each in a thread or a child process, and shows the database that they live."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from nirmill_agent.hub.calibrations import first_model, standing
from nirmill_agent.hub.calibrations.questions import spell
from nirmill_agent.hub.jobs import station_work
from nirmill_agent.hub.store import audit, stations
from nirmill_agent.hub.store.calibrations import files, jobs
from nirmill_agent.hub.store.calibrations.jobs import Job, Kind, Outcome, Request
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import (
    PASSWORD_VARIABLE,
    Store,
    StoreError,
    StoreUnavailableError,
    View,
)
from nirmill_agent.mqtt import BrokerSettings
from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

_TOUCH_S = 3.0
_DISPATCH_S = 1.0
_SWEEP_S = 3600.0
_MAX_UNDER_WAY = 50

_POLL_S = 0.3
_TRAINING_LIBRARIES = ("joblib", "matplotlib", "pandas", "scipy", "skl2onnx", "sklearn")


class Runner:
    """Each process of the pages has one, and runs the jobs that its own visitors ask for."""

    def __init__(self, store: Store, broker: BrokerSettings, key: Path | None) -> None:
        self._store = store
        self._stations = station_work.StationWork(store, broker, key)
        self._under_way: list[int] = []
        # With three lanes, neither a rollback nor a lab value waits for a training.
        self._with_stations = ThreadPoolExecutor(8, "station-job")
        self._short = ThreadPoolExecutor(1, "short-job")
        self._long = ThreadPoolExecutor(1, "long-job")
        #: Set it when a change has been queued.
        self.has_queued = threading.Event()
        _repeat(self._touch, partial(time.sleep, _TOUCH_S))
        _repeat(partial(files.sweep, store), partial(time.sleep, _SWEEP_S))
        if key:
            _repeat(self._dispatch, partial(self.has_queued.wait, _DISPATCH_S))

    def start(self, place: Place, kind: Kind, request: Request, by: str) -> int:
        """Return the id of the new job."""
        needs_training = kind not in ("fetch", *jobs.SWITCHES)
        if needs_training and (lack := missing_extra()):
            raise InputError(lack)
        if len(self._under_way) >= _MAX_UNDER_WAY:
            raise InputError(
                "too_many_jobs",
                "{max_under_way} jobs are waiting; cancel some, or try again later",
                max_under_way=_MAX_UNDER_WAY,
            )
        with self._store.writing() as connection:
            job_id = jobs.add(connection, place, kind, request, by)
            if job_id is None:
                raise InputError("job_under_way", "this is under way already")
            agreed = [f"agreed to {name.replace('_', ' ')}" for name in request.agreed]
            detail = [f"{place.title}: job {job_id}", request.model, *agreed]
            audit.record(
                connection, by, f"started {kind}", "; ".join(filter(None, detail)), place.site
            )
        lane = self._long if kind == "train" else self._short
        self._submit(lane if needs_training else self._with_stations, job_id)
        return job_id

    def _submit(self, lane: ThreadPoolExecutor, job_id: int) -> None:
        self._under_way.append(job_id)
        lane.submit(self._run, job_id)

    def _run(self, job_id: int) -> None:
        try:
            with self._store.writing() as connection:
                job = jobs.advance(connection, job_id, "Starting")
            if job:
                with addressing(Audience(spell)):
                    self._work(job)
        except NirmillError as error:
            self._finish(job_id, "failed", Outcome(str(error)))
        except Exception:
            log.exception("job %d failed", job_id)
            self._finish(job_id, "failed", Outcome("the hub has met a fault; its log says more"))
        finally:
            self._under_way.remove(job_id)

    def _work(self, job: Job) -> None:
        if job.kind in (*jobs.SWITCHES, *jobs.OF_PRODUCTS):
            self._stations.switch(job)
            return
        try:
            self._stations.fetch_active(job)
        except station_work.NoModelError:
            # These two need the station's model only for a comparison.
            if job.kind not in ("train", "explore"):
                raise
        if job.kind == "fetch":
            outcome = Outcome("The hub has the station's model", model=job.request.active)
            self._finish(job.id, "done", outcome)
        else:
            run_in_child(self._store, job)
        if job.kind == "lab" and self._can_train_first_model(job):
            # Only a model can say what the error is so far, so new lab values make one.
            request = Request(
                None, job.request.instrument, job.request.harvest, why=f"job {job.id}"
            )
            self.start(job.place, "train", request, job.started_by)

    def _can_train_first_model(self, job: Job) -> bool:
        with self._store.reading() as view:
            return bool(
                jobs.newest(view, job.place, 1, id=job.id, state="done")
                and standing.of(view, job.place).collects
                and first_model.trainable(view, job.place)
            )

    def _finish(self, job_id: int, state: jobs.State, outcome: Outcome) -> None:
        # Without a database, the job soon shows as interrupted.
        with suppress(StoreError), self._store.writing() as connection:
            jobs.finish(connection, job_id, state, outcome)

    def _touch(self) -> None:
        if ids := list(self._under_way):
            with self._store.writing() as connection:
                jobs.touch(connection, ids)

    def _dispatch(self) -> None:
        self.has_queued.clear()
        with self._store.reading() as view:
            due = [job for job in jobs.due(view) if _is_online(view, job.place)]
        for job in due:
            with self._store.writing() as connection:
                is_ours = jobs.take(connection, job)
            if is_ours:
                self._submit(self._with_stations, job.id)


def _repeat(step: Callable[[], object], pause: Callable[[], object]) -> None:
    """Run ``step`` in a thread for as long as the process lives, whatever the database does."""

    def loop() -> None:
        while True:
            with suppress(StoreError):
                step()
            pause()

    threading.Thread(target=loop, daemon=True).start()


def _is_online(view: View, place: Place) -> bool:
    return any(state.online for state in stations.states(view, (place.site, place.station)))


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
