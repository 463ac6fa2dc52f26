"""One revision of a lot: its probes, its other revisions and its certificates."""

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import certificates
from nirmill_agent.hub.store.records.reading import load, revisions_of, scans_of
from nirmill_agent.hub.web.display.stations import Lead
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.protocol.lots import state_of
from nirmill_agent.records.rows import Row

routes = Routes()

_MOST_SCANS_SHOWN = 50


@routes.page("/lots/{id}", "lot", role="viewer", live=True)
def lot_page(visit: Visit, view: View) -> Context:
    row = addressed_lot(visit, view)
    return {
        "row": row,
        "lead": Lead.of_lot(row),
        "probes": scans_of(view, row, _MOST_SCANS_SHOWN),
        "revisions": revisions_of(view, row.message, row.message["id"]),
        "certificates": certificates.of_lot(view, row.message),
        "why_no_certificate": why_no_certificate(row),
    }


def addressed_lot(visit: Visit, view: View) -> Row:
    if row := load(view, "lots", visit.number("id")):
        return row
    raise HTTPException(404, "There is no such lot. Search the history for its sample.")


def why_no_certificate(row: Row) -> str | None:
    if not row.holds:
        return "This lot has been revised; only its newest revision can get a certificate."
    return {
        "running": "This lot is still running; close it first.",
        "void": "This lot is void: corrections have left it without a scan.",
    }.get(state_of(row.message))
