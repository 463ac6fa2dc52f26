"""Background jobs. A job is live only while the process that took it keeps touching its row.

A job is added as "waiting", or else "queued" until its station is online and a process takes it.
It is then "running", and ends in one of the other states.
"""

import hashlib
import time
from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import msgspec
import sqlalchemy as sa

from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View, upsert
from nirmill_agent.hub.store.schema import jobs
from nirmill_agent.protocol.wire import encode, timestamp

Kind = Literal[
    "select",
    "lab",
    "check",
    "compare",
    "adjust",
    "train",
    "ring",
    "explore",
    "fetch",
    "push",
    "rollback",
    "define",
    "revert",
]
State = Literal[
    "queued", "waiting", "running", "done", "asks", "failed", "cancelled", "interrupted"
]

#: After this long without a touch, the job's process counts as lost.
LOST_S = 30.0
#: These change a station. Only one may be under way, and it cannot be cancelled.
SWITCHES: tuple[Kind, ...] = ("push", "rollback")
#: These send a product's rules, or undo its last push. They stay queued while the station is away.
OF_PRODUCTS: tuple[Kind, ...] = ("define", "revert")
#: Queued ones, and those that count as queued again once their process is lost.
_IS_DUE = (jobs.c.state == "queued") | (
    jobs.c.kind.in_(OF_PRODUCTS) & jobs.c.state.in_(["waiting", "running"])
)


class Upload(msgspec.Struct, frozen=True):
    name: str
    digest: str


class Peer(msgspec.Struct, frozen=True):
    """Another station with the product. If the present model serves it, its samples count too."""

    place: Place
    instrument: str | None
    is_served: bool


class Request(msgspec.Struct, omit_defaults=True):
    """``active`` is the station's model, or its product's version, when the job was asked for.

    ``model`` is the one to compare or push. ``answers`` are the form's fields, by option.
    ``peers`` are those that whoever asked may see. A push that ``waits`` stays queued while its
    station is away.
    """

    active: str | None = None
    instrument: str | None = None
    harvest: str | None = None
    model: str | None = None
    scans: list[Upload] = []
    lab: Upload | None = None
    answers: dict[str, str] = {}
    agreed: list[str] = []
    rules: dict[str, Any] | None = None
    models_of: str | None = None
    why: str = ""
    peers: list[Peer] = []
    waits: bool = False


class Outcome(msgspec.Struct, omit_defaults=True):
    """``asks`` names the options that would settle a failure, or what needs agreement.

    ``report`` is the digest of a page that the job has made.
    """

    message: str = ""
    notes: list[str] = []
    asks: list[str] = []
    model: str | None = None
    report: str | None = None
    header: list[str] = []
    rows: list[list[str | float | int | None]] = []


class Job(NamedTuple):
    """``share`` is the part of the present ``stage`` that is done, where that is known."""

    id: int
    place: Place
    kind: Kind
    started: str
    started_by: str
    state: State
    stage: str
    share: float | None
    request: Request
    outcome: Outcome

    @property
    def is_live(self) -> bool:
        return self.state in ("waiting", "running")


def add(
    connection: sa.Connection, place: Place, kind: Kind, request: Request, by: str
) -> int | None:
    """Return the new job's id, or None if the same work is under way."""
    # A check that is under way may have read the lab values before their last change.
    claim = None if kind == "check" else _claim(connection, place, kind, request)
    insert = upsert(connection.dialect.name, jobs).returning(jobs.c.id)
    row = _row(place, kind, request, by, "waiting")
    job_id: int | None = connection.scalar(insert.values(**row, claim=claim))
    return job_id


def queue(connection: sa.Connection, place: Place, kind: Kind, request: Request, by: str) -> None:
    """Queue a change of a product or model, in place of any earlier one that is not on its way."""
    cancel_queued(connection, place, "A later change has taken its place")
    connection.execute(jobs.insert(), _row(place, kind, request, by, "queued"))


def cancel_queued(connection: sa.Connection, place: Place, why: str) -> bool:
    query = jobs.update().filter_by(site=place.site, place=place.key)
    is_open = jobs.c.kind.in_(OF_PRODUCTS) & jobs.c.state.not_in(["done", "cancelled"])
    query = query.where(is_open | (jobs.c.state == "queued"), ~_is_live())
    ended = {"state": "cancelled", "outcome": encode(Outcome(why)).decode()}
    return connection.execute(query, ended).rowcount > 0


def fail_queued(connection: sa.Connection, why: str) -> None:
    """End every change that a hub would otherwise send when its station is online."""
    ended = {"state": "failed", "outcome": encode(Outcome(why)).decode()}
    connection.execute(jobs.update().where(_IS_DUE), ended)


def due(view: View) -> list[Job]:
    """Each station's oldest queued change, unless another is on its way there."""
    is_switching = jobs.c.kind.in_(SWITCHES) & _is_live()
    query = jobs.select().where(_IS_DUE | is_switching).order_by(jobs.c.id.desc())
    found = list(map(_job, view.connection.execute(query)))
    busy = {job.place[:2] for job in found if job.is_live}
    return list({job.place[:2]: job for job in found if job.place[:2] not in busy}.values())


def take(connection: sa.Connection, job: Job) -> bool:
    """Return whether this process has got the queued job, and no other."""
    claim = _claim(connection, job.place, job.kind, job.request)
    is_claimed = sa.exists().where(jobs.alias().c.claim == claim)
    query = jobs.update().where(jobs.c.id == job.id, _IS_DUE, ~_is_live(), ~is_claimed)
    taken = {"state": "waiting", "touched": time.time(), "claim": claim}
    return connection.execute(query, taken).rowcount > 0


def last_changes(view: View) -> dict[Place, Job]:
    """The newest of `OF_PRODUCTS` for each product on each station."""
    newest = sa.select(sa.func.max(jobs.c.id)).where(jobs.c.kind.in_(OF_PRODUCTS))
    newest = newest.where(view.shows(jobs.c.site)).group_by(jobs.c.site, jobs.c.place)
    rows = view.connection.execute(jobs.select().where(jobs.c.id.in_(newest.correlate(None))))
    return {job.place: job for job in map(_job, rows)}


def touch(connection: sa.Connection, ids: Collection[int]) -> None:
    query = jobs.update().where(jobs.c.id.in_(ids), _is_live())
    connection.execute(query.values(touched=time.time()))


def advance(
    connection: sa.Connection, job_id: int, stage: str, share: float | None = None
) -> Job | None:
    """Return the job, or None if it has ended."""
    query = _update_live(job_id).values(state="running", stage=stage, share=share)
    row = connection.execute(query.returning(jobs)).first()
    return _job(row) if row else None


def finish(connection: sa.Connection, job_id: int, state: State, outcome: Outcome) -> bool:
    """Return False if it has ended already. Otherwise store its results in this transaction."""
    ended = {"state": state, "outcome": encode(outcome).decode(), "claim": None}
    return connection.execute(_update_live(job_id), ended).rowcount > 0


def is_live(view: View, job_id: int) -> bool:
    return bool(view.connection.scalar(sa.select(_is_live()).where(jobs.c.id == job_id)))


def load(view: View, place: Place, job_id: int) -> Job | None:
    return next(iter(newest(view, place, 1, id=job_id)), None)


def newest(view: View, place: Place, limit: int, **equal: object) -> list[Job]:
    query = jobs.select().filter_by(site=place.site, place=place.key, **equal)
    query = query if equal else query.where(jobs.c.kind.not_in(OF_PRODUCTS))
    query = query.where(view.shows(jobs.c.site)).order_by(jobs.c.id.desc()).limit(limit)
    return list(map(_job, view.connection.execute(query)))


def places(view: View) -> list[Place]:
    """Each calibration for which something has been done."""
    query = sa.select(jobs.c.site, jobs.c.place).distinct().where(view.shows(jobs.c.site))
    query = query.where(jobs.c.kind.not_in(OF_PRODUCTS))
    return sorted(Place.of_key(*row) for row in view.connection.execute(query))


def _claim(connection: sa.Connection, place: Place, kind: Kind, request: Request) -> str:
    """Return the key that only one live job may hold, and take it from any that was lost."""
    work = "switch" if kind in SWITCHES else f"{kind} {encode(request).decode()}"
    claim = hashlib.sha256(f"{place.site} {place.key} {work}".encode()).hexdigest()
    connection.execute(jobs.update().where(jobs.c.claim == claim, ~_is_live()).values(claim=None))
    return claim


def _row(place: Place, kind: Kind, request: Request, by: str, state: State) -> dict[str, object]:
    return {
        "site": place.site,
        "place": place.key,
        "kind": kind,
        "request": encode(request).decode(),
        "started": timestamp(),
        "started_by": by,
        "state": state,
        "stage": "",
        "touched": time.time(),
    }


def _is_live() -> sa.ColumnElement[bool]:
    return jobs.c.state.in_(["waiting", "running"]) & (jobs.c.touched > time.time() - LOST_S)


def _update_live(job_id: int) -> sa.Update:
    return jobs.update().where(jobs.c.id == job_id, _is_live())


def _job(row: Any) -> Job:
    request = msgspec.json.decode(row.request, type=Request)
    outcome = msgspec.json.decode(row.outcome or "{}", type=Outcome)
    facts = (row.kind, row.started, row.started_by, row.state, row.stage, row.share)
    job = Job(row.id, Place.of_key(row.site, row.place), *facts, request, outcome)
    is_lost = job.is_live and row.touched <= time.time() - LOST_S
    lost: State = "queued" if job.kind in OF_PRODUCTS else "interrupted"
    return job._replace(state=lost) if is_lost else job
