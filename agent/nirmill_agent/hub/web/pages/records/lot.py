"""One revision of a lot: its probes, its other revisions and its certificates."""

from collections.abc import Sequence

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import certificates
from nirmill_agent.hub.store.records import rows
from nirmill_agent.hub.store.records.source import results_of, revisions_of
from nirmill_agent.hub.web.display.stations import Lead
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.protocol.lots import state_of

routes = Routes()

_MOST_SCANS_SHOWN = 50


@routes.page("/lots/{id}", "lot", role="viewer", live=True)
def lot_page(visit: Visit, view: View) -> Context:
    row = addressed_lot(visit, view)
    return {
        "row": row,
        "lead": Lead.of_lot(row),
        "probes": last_scans(view, row, _MOST_SCANS_SHOWN),
        "revisions": revisions_of(view, row),
        "certificates": certificates.of_lot(view, row.message),
        "why_no_certificate": why_no_certificate(row),
    }


def addressed_lot(visit: Visit, view: View) -> rows.Row:
    if row := rows.load(view, "lots", visit.number("id")):
        return row
    raise HTTPException(404, "There is no such lot. Search the history for its sample.")


def last_scans(view: View, lot: rows.Row, count: int) -> Sequence[rows.Row]:
    """A stream's lot lists thousands."""
    return results_of(
        view, lot._replace(message=lot.message | {"scans": lot.message["scans"][-count:]})
    )


def why_no_certificate(row: rows.Row) -> str | None:
    if not row.holds:
        return "This lot has been revised; only its newest revision can get a certificate."
    return {
        "running": "This lot is still running; close it first.",
        "void": "This lot is void: corrections have left it without a scan.",
    }.get(state_of(row.message))
