"""Takes jobs, runs them in turn, and keeps showing the database that they are alive."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from nirmill_agent.hub.calibrations import first_model, standing
from nirmill_agent.hub.calibrations.questions import spell
from nirmill_agent.hub.jobs import child, station_work
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import files, jobs
from nirmill_agent.hub.store.calibrations.jobs import Job, Kind, Outcome, Request
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import Store, StoreError, View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.mqtt import BrokerSettings
from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import InputError, NirmillError

log = logging.getLogger(__name__)

_TOUCH_S = 3.0
_DISPATCH_S = 1.0
_SWEEP_S = 3600.0
_MAX_UNDER_WAY = 50


class Runner:
    """Each process of the pages has one, and runs the jobs that its own visitors ask for."""

    def __init__(self, store: Store, broker: BrokerSettings, key: Path | None) -> None:
        self._store = store
        self._stations = station_work.StationWork(store, broker, key)
        self._under_way: set[int] = set()
        # Neither a rollback nor a lab value waits for a training.
        self._with_stations = ThreadPoolExecutor(8, "station-job")
        self._short = ThreadPoolExecutor(1, "short-job")
        self._long = ThreadPoolExecutor(1, "long-job")
        threading.Thread(target=self._keep_touching, name="jobs", daemon=True).start()
        threading.Thread(target=self._keep_sweeping, name="files", daemon=True).start()
        #: Set it when a change has been queued.
        self.has_queued = threading.Event()
        if key:
            threading.Thread(target=self._keep_dispatching, name="queue", daemon=True).start()

    def start(self, place: Place, kind: Kind, request: Request, by: str) -> int:
        """Return the id of the new job."""
        needs_training = kind not in ("fetch", *jobs.SWITCHES)
        if needs_training and (lack := child.missing_extra()):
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
        self._under_way.add(job_id)
        lane = self._long if kind == "train" else self._short
        (lane if needs_training else self._with_stations).submit(self._run, place, job_id)
        return job_id

    def _run(self, place: Place, job_id: int) -> None:
        try:
            with self._store.writing() as connection:
                is_wanted = jobs.advance(connection, job_id, "Starting")
            with self._store.reading() as view:
                job = jobs.load(view, place, job_id)
            if job and is_wanted:
                with addressing(Audience(spell)):
                    self._work(job)
        except NirmillError as error:
            self._fail(job_id, error)
        except Exception:
            log.exception("job %d failed", job_id)
            self._fail(
                job_id, NirmillError("job_fault", "the hub has met a fault; its log says more")
            )
        finally:
            self._under_way.discard(job_id)

    def _work(self, job: Job) -> None:
        if job.kind in (*jobs.SWITCHES, *jobs.OF_PRODUCTS):
            self._stations.switch(job)
            return
        try:
            self._stations.fetch_active(job)
        except station_work.NoModelError:
            # For these, the station's model only serves to compare.
            if job.kind not in ("train", "explore"):
                raise
        if job.kind != "fetch":
            child.run(self._store, job)
            self._train_if_first(job)
            return
        with self._store.writing() as connection:
            outcome = Outcome("The hub has the station's model", model=job.request.active)
            jobs.finish(connection, job.id, "done", outcome)

    def _train_if_first(self, job: Job) -> None:
        """Only a model can say what the error is so far, so new lab values make one."""
        with self._store.reading() as view:
            ended = jobs.load(view, job.place, job.id)
            is_wanted = job.kind == "lab" and ended and ended.state == "done"
            if not (is_wanted and standing.of(view, job.place).collects):
                return
            has_enough = first_model.trainable(view, job.place)
        if has_enough:
            request = Request(
                None, job.request.instrument, job.request.harvest, why=f"job {job.id}"
            )
            self.start(job.place, "train", request, job.started_by)

    def _fail(self, job_id: int, error: NirmillError) -> None:
        # Without a database, the job soon shows as interrupted.
        with suppress(StoreError), self._store.writing() as connection:
            jobs.finish(connection, job_id, "failed", Outcome(str(error)))

    def _keep_touching(self) -> None:
        while True:
            time.sleep(_TOUCH_S)
            if ids := list(self._under_way):
                with suppress(StoreError), self._store.writing() as connection:
                    jobs.touch(connection, ids)

    def _keep_dispatching(self) -> None:
        while True:
            self.has_queued.wait(_DISPATCH_S)
            self.has_queued.clear()
            with suppress(StoreError):
                with self._store.reading() as view:
                    due = [job for job in jobs.due(view) if _is_online(view, job.place)]
                for job in due:
                    with self._store.writing() as connection:
                        is_ours = jobs.take(connection, job.id)
                    if is_ours:
                        self._under_way.add(job.id)
                        self._with_stations.submit(self._run, job.place, job.id)

    def _keep_sweeping(self) -> None:
        while True:
            with suppress(StoreError):
                files.sweep(self._store)
            time.sleep(_SWEEP_S)


def _is_online(view: View, place: Place) -> bool:
    return any(state.online for state in stations.states(view, (place.site, place.station)))
