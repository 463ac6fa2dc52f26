"""Which version of each product each station has, and what waits for it."""

from typing import NamedTuple

from msgspec.structs import replace
from starlette.datastructures import FormData

from nirmill_agent.codes import plain_text
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import jobs
from nirmill_agent.hub.store.calibrations.jobs import Job, Kind, Request
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.stations import editor_url
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.calibrations.common import place_of
from nirmill_agent.protocol.health import Product
from nirmill_drivers.errors import InputError

routes = Routes()

_ONE = "/products/{site}/{place}"


class Holding(NamedTuple):
    """A product on a station. ``job`` is its last change from here, unless that is done with."""

    place: Place
    is_online: bool
    product: Product | None
    job: Job | None


def holdings(view: View) -> list[Holding]:
    changes = jobs.last_changes(view)
    unsettled = {it: job for it, job in changes.items() if job.state not in ("done", "cancelled")}
    found = []
    for state in stations.states(view):
        own = state.health["products"] if state.health else {}
        coming = (place.product for place in unsettled if place[:2] == state.address)
        for name in dict.fromkeys([*own, *coming]):
            place = Place(*state.address, name, "")
            found.append(Holding(place, state.online, own.get(name), unsettled.get(place)))
    return sorted(found, key=lambda it: it.place.product)


def queue(visit: Visit, places: list[Place], kind: Kind, request: Request, what: str) -> None:
    if visit.services.setup.key is None:
        raise InputError("no_signing_key", "this hub has no key to sign with")
    by, action = visit.account.name, "sent product" if kind == "define" else "sent rollback"
    with visit.services.store.writing() as connection:
        for place in places:
            jobs.queue(connection, place, kind, request, by)
            audit.record(
                connection, by, action, f"{place.title}: {what}; {request.why}", place.site
            )
    visit.services.runner.has_queued.set()


@routes.page("/products", "products", role="viewer", menu=lambda: _("Products"), live=True)
def products_page(visit: Visit, view: View) -> Context:
    return {
        "holdings": holdings(view),
        "editor_url": editor_url,
        "manages": visit.account.may("manager"),
        "can_sign": visit.services.setup.key is not None,
    }


@routes.form(f"{_ONE}/rollback", role="manager", back="/products")
def roll_back(visit: Visit, form: FormData) -> str:
    """``version`` is the one that the page showed, so a second click cannot go back twice."""
    place, version = place_of(visit), text_of(form, "version")
    request = Request(
        plain_text(version, "the version"), why=plain_text(text_of(form, "why"), "the reason")
    )
    queue(visit, [place], "revert", request, f"from version {version}")
    return f"Rolling back {place.title}"


@routes.form(f"{_ONE}/again", role="manager", back="/products")
def again(visit: Visit, form: FormData) -> str:
    """Repeat the change that the page showed, agreeing to what the station asked."""
    with visit.reading() as view:
        job = jobs.last_changes(view).get(place := place_of(visit))
    if not (job and str(job.id) == text_of(form, "job") and job.state in ("asks", "failed")):
        raise InputError("no_second_try", "this job needs no second try")
    agreed = [*job.request.agreed, *job.outcome.asks]
    what = "; ".join(
        [f"job {job.id} again", *(f"agreed to {it.replace('_', ' ')}" for it in agreed)]
    )
    queue(visit, [place], job.kind, replace(job.request, agreed=agreed), what)
    return f"Sending {place.title} again"


@routes.form(f"{_ONE}/withdraw", role="manager", back="/products")
def withdraw(visit: Visit, _form: FormData) -> str:
    place, by = place_of(visit), visit.account.name
    with visit.services.store.writing() as connection:
        if not jobs.cancel_queued(connection, place, f"Withdrawn by {by}"):
            raise InputError("change_has_left", "the change has left already; roll it back instead")
        audit.record(connection, by, "withdrew product", place.title, place.site)
    return f"Withdrew the change of {place.title}"
