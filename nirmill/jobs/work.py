"""What every job has at hand, and how its results are stored: all at once, or not at all."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from nirmill.api.models import Model
from nirmill_agent.hub.calibrations import questions
from nirmill_agent.hub.store import audit
from nirmill_agent.hub.store.calibrations import files, jobs, models
from nirmill_agent.hub.store.calibrations.jobs import Job, Outcome, Upload
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import Location, Store
from nirmill_drivers.audience import Audience, addressing, options_in
from nirmill_drivers.errors import InputError, NirmillError

_PROGRESS_S = 1.0
_MAX_NOTES = 100
_MAX_NAME_LENGTH = 60


class Work:
    """One job, in the process that does it."""

    def __init__(self, store: Store, job: Job) -> None:
        self.store = store
        self.job = job
        self.place, self.request = job.place, job.request
        self.notes: list[str] = []
        #: Run in the transaction that ends the job.
        self.writes: list[Callable[[Connection], object]] = []
        self._stage = job.stage
        self._reported = 0.0

    @cached_property
    def served(self) -> list[Place]:
        """Its own place, and the others whose samples the present model can learn from."""
        # ``is_served`` is a guess if the job was asked for before the hub had the model's file.
        model = self.present.runtime if self.present else None
        return [self.place] + [
            it.place
            for it in self.request.peers
            if it.is_served and model and not model.foreign_instrument(it.instrument)
        ]

    @cached_property
    def instruments(self) -> dict[tuple[str, str], str | None]:
        """The serial of each station's present instrument, by site and station."""
        peers = {it.place[:2]: it.instrument for it in self.request.peers}
        return {self.place[:2]: self.request.instrument} | peers

    @cached_property
    def at_site(self) -> list[Place]:
        return [place for place in self.served if place.site == self.place.site]

    def stage(self, text: str, share: float | None = None) -> None:
        self._stage, self._reported = text, time.monotonic()
        with self.store.writing() as connection:
            jobs.advance(connection, self.job.id, text, share)

    def watch(self, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= _PROGRESS_S:
            self.stage(self._stage, done / max(total, 1))

    def options(self, *groups: Iterable[str]) -> dict[str, Any]:
        return questions.keywords(self.request.answers, *groups)

    def model(self, model_id: str | None) -> Model | None:
        with self.store.reading() as view:
            record = models.load(view, self.place, model_id)
            if record is None:
                return None
            return Model(files.load(view, record.facts.digest), f"model {model_id}")

    @cached_property
    def present(self) -> Model | None:
        """The station's model."""
        return self.model(self.request.active)

    def require_present(self) -> Model:
        if self.present is None:
            raise InputError(
                "no_first_model", "no station runs a model for this calibration; train a first one"
            )
        return self.present

    def file(self, upload: Upload) -> Path:
        """Write an upload under its own name, less any characters that could make it a path."""
        name = re.sub(r"[/\\\0]", "_", upload.name)[-_MAX_NAME_LENGTH:].lstrip("~.") or "upload"
        path = Path(name)
        if path.exists():
            path = Path(upload.digest[:8], name)
            path.parent.mkdir(exist_ok=True)
        with self.store.reading() as view:
            path.write_bytes(files.load(view, upload.digest))
        return path

    def keep_report(self, report: str | None) -> str | None:
        return files.keep(self.store, report.encode(errors="replace")) if report else None

    def note_on(self, model: Model, news: models.Review | models.Comparison) -> None:
        self.writes.append(lambda connection: models.note(connection, self.place, model.id, news))

    def audit(self, action: str, detail: str) -> None:
        entry = (self.job.started_by, action, f"{self.place.title}: {detail}", self.place.site)
        self.writes.append(lambda connection: audit.record(connection, *entry))


def perform(
    location: Location, job_id: int, steps: Mapping[str, Callable[[Work], Outcome]]
) -> None:
    with Store(location) as store:
        with store.writing() as connection:
            job = jobs.advance(connection, job_id, "Starting")
        if job is None:
            return
        work = Work(store, job)
        state: jobs.State = "done"
        try:
            with addressing(Audience(questions.spell, work.notes.append, work.watch)):
                outcome = steps[job.kind](work)
        except NirmillError as error:
            message = str(error).replace(f"{Path.cwd()}{os.sep}", "")
            state, outcome = "failed", Outcome(message, asks=options_in(error.problem))
            work.writes.clear()
        outcome.notes = list(dict.fromkeys(work.notes))[:_MAX_NOTES]
        with store.writing() as connection:
            if jobs.finish(connection, job.id, state, outcome):
                for write in work.writes:
                    write(connection)
