"""The record of one result, and that of one revision of a lot, each with its forms."""

from nirmill_agent.hub.store import certificates
from nirmill_agent.hub.store.calibrations import lab_values
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import (
    load,
    present_lot,
    reference_of,
    result_at,
    revisions_of,
    scans_of,
    spectrum_of,
)
from nirmill_agent.hub.web.display import charts
from nirmill_agent.hub.web.display.stations import Lead, Station
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_agent.hub.web.pages.stations.lookup import known_station
from nirmill_agent.protocol.results import state_of
from nirmill_agent.records.rows import Row
from nirmill_drivers.problems import Problem

routes = Routes()

_MOST_SCANS_SHOWN = 50
#: The address of a lot's newest revision.
BY_KEY = "/stations/{site}/{station}/lots/{key}"


@routes.page("/results/{id}", "record", role="viewer", live=True)
def record_page(visit: Visit, view: View) -> Context:
    row = or_404(
        load(view, "results", visit.number("id")),
        Problem("no_such_result", "There is no such result. Search the history for its sample."),
    )
    result = row.message
    site, name = result["site"], result["station"]
    station = known_station(visit, view, site, name)
    spectrum, replaced = spectrum_of(view, row), result.get("corrects")
    same_id = search.Search(sample=row.sample, match="exact")
    lots_of_id = search.Search(site, name, sample=row.sample, only_holding=True)
    lots = search.find(view, "lots", lots_of_id).rows if row.sample else []
    single = row.as_lot() if row.is_single and row.holds else None
    return {
        "row": row,
        "lead": Lead.of_result(row),
        "spectrum": spectrum,
        "reference": reference_of(view, row),
        "curves": [*charts.pasting(result), *charts.spectrum(spectrum)],
        "same_sample": search.find(view, "results", same_id).rows if row.sample else [],
        "lot": next((lot for lot in lots if _has_scan(lot, row)), single),
        "replacement": row.replaced_by and result_at(view, result, row.replaced_by),
        "replaced": replaced and result_at(view, result, replaced),
        "why_no_commands": _why_no_commands(station),
        "products": list(station.health["products"]) if station and station.health else [],
    }


def _has_scan(lot: Row, result: Row) -> bool:
    journal = lot.message.get("scans_journal", lot.message["journal"])
    return journal == result.message["journal"] and result.message["seq"] in lot.message["scans"]


@routes.page(BY_KEY, "lot", role="viewer", live=True)
def present_lot_page(visit: Visit, view: View) -> Context:
    return lot_page(visit, view)


@routes.page("/lots/{id}", "lot", role="viewer", live=True)
def lot_page(visit: Visit, view: View) -> Context:
    row = addressed_lot(visit, view)
    present = present_lot(view, row.message, row.message["id"])
    lot = (present or row).message
    station = known_station(visit, view, lot["site"], lot["station"])
    rules = station.record.rules_of(lot) if station else None
    return {
        "lab": lab_values.of_lot(view, present or row) | lot.get("settled", {}).get("lab", {}),
        "grades": [it.name for it in rules.grades] if rules else lot.get("possible_grades", []),
        "row": row,
        "lead": Lead.of_lot(row),
        "probes": scans_of(view, row, _MOST_SCANS_SHOWN),
        "revisions": revisions_of(view, row.message, row.message["id"]),
        "certificates": certificates.of_lot(view, row.message),
        "present": present,
        "why_no_commands": _why_no_commands(station)
        or (station and station.record.why_no_lot_commands),
        "why_no_certificate": why_no_certificate(row),
    }


def addressed_lot(visit: Visit, view: View) -> Row:
    key = None if "id" in visit.params else visit.params.get("key")
    row = present_lot(view, visit.params, key) if key else load(view, "lots", visit.number("id"))
    return or_404(
        row,
        Problem("no_such_lot", "The hub has no such lot yet. Search the history for its sample."),
    )


def _why_no_commands(station: Station | None) -> str | None:
    retired = Problem("retired", "The station has been retired.")
    return station.why_no_commands if station else retired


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
