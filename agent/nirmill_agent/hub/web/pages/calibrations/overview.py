"""The list of calibrations, and how one of them stands."""

from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from nirmill_agent.hub.accounts.directory import require_known_sites
from nirmill_agent.hub.calibrations import first_model, fleet, standing
from nirmill_agent.hub.store import sites
from nirmill_agent.hub.store.calibrations import jobs, models
from nirmill_agent.hub.store.calibrations.place import Place
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records.search import origins
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes, text_of
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.calibrations.common import HOME, context_of, url_of
from nirmill_agent.protocol.health import FIRST_SLOT
from nirmill_drivers.errors import InputError

routes = Routes()

_JOBS_SHOWN = 8


@routes.page(
    "/calibrations", "calibrations", role="viewer", menu=lambda: _("Calibrations"), live=True
)
def calibrations_page(visit: Visit, view: View) -> Context:
    found = sorted(
        standing.every(view), key=lambda it: (not (it.due or it.collects), it.model is None)
    )
    return {
        "calibrations": [(it, url_of(it.place)) for it in found],
        "sites": sites.names(view),
        "manages": visit.account.may("manager"),
    }


@routes.form("/calibrations", role="manager", back="/calibrations")
def begin(visit: Visit, form: FormData) -> Response:
    site, station, product = (text_of(form, name).strip() for name in Place._fields[:3])
    if not visit.account.sees(site):
        raise InputError("foreign_site", "{site} is not among your sites", site=site)
    place = Place.parse(site, Place(site, station, product, "").key)
    with visit.reading() as view:
        if "new_site" not in form:
            require_known_sites(view, [site])
            known = [name for at, name in origins(view) if at == site]
            if station and known and station not in known:
                raise InputError(
                    "station_mistyped",
                    "{site} has no station {station!r}; choose {known}, or leave it empty",
                    site=site,
                    station=station,
                    known=" or ".join(known[:20]),
                )
        first = standing.of(view, place._replace(slot=FIRST_SLOT))
    return RedirectResponse(url_of(first.place if first.collects else place, "train"), 303)


@routes.page(HOME, "calibration", role="viewer", live=True)
def calibration_page(visit: Visit, view: View) -> Context:
    context = context_of(visit, view)
    place, active = context["place"], context["it"].active
    records = models.newest(view, place)
    return context | {
        "records": records,
        "first": first_model.progress(view, place) if context["it"].collects else None,
        "asked": ", ".join(first_model.targets(view, place)) if context["it"].collects else "",
        "record": next((record for record in records if record.id == active), None),
        "review": active and models.review_of(view, place, active),
        "samples": fleet.count_samples(view, context["it"]),
        "jobs": jobs.newest(view, place, _JOBS_SHOWN),
    }
