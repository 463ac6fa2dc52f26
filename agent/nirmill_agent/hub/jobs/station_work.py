"""The part of a job that needs a station: fetching its model, and changing what it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection

from nirmill_agent.hub.store import audit
from nirmill_agent.hub.store.calibrations import files, jobs, models
from nirmill_agent.hub.store.calibrations.jobs import Job, Outcome
from nirmill_agent.hub.store.calibrations.models import facts_of
from nirmill_agent.hub.store.database import Store
from nirmill_agent.model.isolated import card_if_sound
from nirmill_agent.model.runtime import model_id
from nirmill_agent.mqtt import BrokerError, BrokerSettings
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.fleet import Fleet, NoAnswerError, fetch_model
from nirmill_agent.mqtt.push import Delivery, Order
from nirmill_agent.protocol.health import IDENTIFY, Health
from nirmill_agent.protocol.signing import read_private_key
from nirmill_drivers.errors import InputError, NirmillError

_FIRST_SIGHT_S = 15.0


class NoModelError(NirmillError):
    """The hub lacks the station's model, and cannot get it."""


class StationWork:
    def __init__(self, store: Store, broker: BrokerSettings, key: Path | None) -> None:
        self._store = store
        self._broker = broker
        self._key = key

    def fetch_active(self, job: Job) -> None:
        """See that the hub has the model that the job was asked for with."""
        place, wanted = job.place, job.request.active
        with self._store.reading() as view:
            if wanted is None or models.load(view, place, wanted):
                return
        self._advance(job, "Fetching the station's model")
        try:
            with self._connected(job) as (fleet, _):
                content = fetch_model(fleet, Address(*place[:2]), wanted)
            card = card_if_sound(content, f"model {wanted}")
        except NirmillError as error:
            raise NoModelError(
                "model_not_fetched",
                "the hub lacks model {wanted}, and the station did not send it ({error}); "
                "try again, or upload its file on the calibration's page",
                wanted=wanted,
                error=error,
            ) from None
        facts = facts_of(self._store, content, card, "fetched", job.started_by)
        with self._store.writing() as connection:
            models.add(connection, place, model_id(content), facts)

    def switch(self, job: Job) -> None:
        """Push or roll back, unless the station's model has changed since it was asked for."""
        try:
            state, outcome = self._switch(job)
        except NirmillError as error:
            is_away = isinstance(error, NoAnswerError | BrokerError)
            is_kept = is_away and (job.kind in jobs.OF_PRODUCTS or job.request.waits)
            state, outcome = "queued" if is_kept else "failed", Outcome(error.problem)
        with self._store.writing() as connection:
            jobs.finish(connection, job.id, state, outcome)
            _audit(connection, job, state, outcome)

    def _switch(self, job: Job) -> tuple[jobs.State, Outcome]:
        order = self._order(job)
        self._advance(job, "Waiting for the station")
        with self._connected(job) as (fleet, health):
            given = _outputs_at_stake(health, job)
            dropped = sorted(set(given) - order.outputs) if order.content else []
            if dropped and "fewer_values" not in job.request.agreed:
                question = f"the station would no longer give {', '.join(dropped)}"
                return "asks", Outcome(question, asks=["fewer_values"])
            self._advance(job, "The station is testing the model")
            delivery = Delivery(fleet, Address(*job.place[:2]), order)
            result = delivery.run()
        if agreed := delivery.agreed:
            asks = [name for name in ("replace_own", "accept_change") if getattr(agreed, name)]
            return "asks", Outcome(result.detail, asks=asks)
        if result.outcome == "active":
            return "done", Outcome(result.detail, model=result.model)
        advice, kind = "it keeps what it had", NirmillError
        if result.outcome == "unreachable":
            kind = NoAnswerError
            advice = "it may or may not have switched, as its page will show when it is back"
        raise kind(
            "not_switched",
            "{station}: {detail}; {advice}",
            station=job.place.station,
            detail=result.detail,
            advice=advice,
        )

    def _order(self, job: Job) -> Order:
        if self._key is None:
            raise InputError("no_signing_key", "this hub has no key to sign with")
        content, outputs = None, []
        if job.kind == "push":
            with self._store.reading() as view:
                record = models.load(view, job.place, job.request.model)
                if not (record and record.is_approved):
                    raise InputError("not_approved", "approve the model first")
                content, outputs = files.load(view, record.facts.digest), record.facts.outputs
        return Order(
            read_private_key(self._key),
            content,
            frozenset(outputs),
            job.place.product,
            job.place.slot or None,
            rules=job.request.rules,
            models_of=job.request.models_of,
            by=job.started_by,
            why=job.request.why,
            wait_s=_FIRST_SIGHT_S,
            replace_own="replace_own" in job.request.agreed,
            accept_change="accept_change" in job.request.agreed,
        )

    @contextmanager
    def _connected(self, job: Job) -> Iterator[tuple[Fleet, Health]]:
        address = Address(*job.place[:2])
        with Fleet(self._broker.for_role(f"job-{job.id}"), [address]) as fleet:
            fleet.link.wait_connected()
            yield fleet, fleet.health(address, _FIRST_SIGHT_S)

    def _advance(self, job: Job, stage: str) -> None:
        with self._store.writing() as connection:
            if not jobs.advance(connection, job.id, stage):
                raise NirmillError("job_ended", "the job has ended")


def _audit(connection: Connection, job: Job, state: jobs.State, outcome: Outcome) -> None:
    # A product's new version gets its entry from the station's own event.
    if state == "queued" or (state == "done" and job.kind in jobs.OF_PRODUCTS):
        return
    if state == "done":
        action = "pushed" if job.kind == "push" else "rolled back"
        detail = f"from model {job.request.active or 'none'} to {outcome.model}"
    else:
        what = "rollback" if job.kind in ("rollback", "revert") else "push"
        action = f"{what} {'failed' if state == 'failed' else 'needs agreement'}"
        detail = f"job {job.id}: {outcome.message}"
    audit.record(connection, job.started_by, action, f"{job.place.title}: {detail}", job.place.site)


def _outputs_at_stake(health: Health, job: Job) -> list[str]:
    """Return the outputs of the model to be replaced. Refuse if the station has changed since."""
    product, active = health["products"].get(job.place.product), job.request.active
    slots = product["models"] if product else []
    if job.place.product == IDENTIFY and "identify" in health:
        slots = [health["identify"]]
    for slot in slots:
        if (slot["slot"], slot["id"]) == (job.place.slot, active):
            return slot["targets"]
    version = product["definition"]["version"] if product and "definition" in product else None
    is_first = job.kind == "push" and product and not (slots or active)
    if job.kind == "define" or is_first or (job.kind == "revert" and version == active):
        return []
    raise InputError(
        "station_changed",
        "the station no longer runs {active}, so nothing was sent; look at the page again",
        active=f"{'version' if job.kind == 'revert' else 'model'} {active or 'none'}",
    )
