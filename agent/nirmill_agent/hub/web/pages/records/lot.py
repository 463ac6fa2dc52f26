"""One revision of a lot: its probes, its other revisions, its certificates and its forms."""

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.documents import certificates
from nirmill_agent.hub.store.records.reading import load, present_lot, revisions_of, scans_of
from nirmill_agent.hub.web.display.stations import Lead
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import why_no_commands
from nirmill_agent.protocol.lots import state_of
from nirmill_agent.records.rows import Row
from nirmill_drivers.problems import Problem

routes = Routes()

_MOST_SCANS_SHOWN = 50
#: Whichever revision holds.
BY_KEY = "/stations/{site}/{station}/lots/{key}"


@routes.page(BY_KEY, "lot", role="viewer", live=True)
def present_lot_page(visit: Visit, view: View) -> Context:
    return lot_page(visit, view)


@routes.page("/lots/{id}", "lot", role="viewer", live=True)
def lot_page(visit: Visit, view: View) -> Context:
    row = addressed_lot(visit, view)
    present = present_lot(view, row.message, row.message["id"])
    lot = (present or row).message
    found = (it.rules_of(lot) for it in stations.states(view, (lot["site"], lot["station"])))
    rules = next(found, None)
    return {
        "lab": lab_values.of_lot(view, present or row) | lot.get("settled", {}).get("lab", {}),
        "grades": [it.name for it in rules.grades] if rules else lot.get("possible_grades", []),
        "row": row,
        "lead": Lead.of_lot(row),
        "probes": scans_of(view, row, _MOST_SCANS_SHOWN),
        "revisions": revisions_of(view, row.message, row.message["id"]),
        "certificates": certificates.of_lot(view, row.message),
        "present": present,
        "why_no_commands": why_no_commands(visit, view, row),
        "why_no_certificate": why_no_certificate(row),
    }


def addressed_lot(visit: Visit, view: View) -> Row:
    key = "id" not in visit.params and visit.params.get("key")
    if (
        row := present_lot(view, visit.params, key)
        if key
        else load(view, "lots", visit.number("id"))
    ):
        return row
    raise HTTPException(
        404,
        Problem("no_such_lot", "The hub has no such lot yet. Search the history for its sample."),
    )


def why_no_certificate(row: Row) -> str | None:
    if not row.holds:
        return Problem(
            "lot_revised",
            "This lot has been revised; only its newest revision can get a certificate.",
        )
    if row.decision == "collected":
        return Problem("lot_collected", "Its product had no model, so there is nothing to certify.")
    return {
        "running": Problem("lot_running", "This lot is still running; close it first."),
        "void": Problem("lot_void", "This lot is void: corrections have left it without a scan."),
    }.get(state_of(row.message))
