"""Everything that is recorded about one result, and the forms that correct it."""

from starlette.exceptions import HTTPException

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.reading import load, reference_of, result_at, spectrum_of
from nirmill_agent.hub.web.display import charts
from nirmill_agent.hub.web.display.stations import Lead
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.stations.lookup import known_station, why_no_commands
from nirmill_agent.records.rows import Row
from nirmill_drivers.problems import Problem

routes = Routes()


@routes.page("/results/{id}", "record", role="viewer", live=True)
def record_page(visit: Visit, view: View) -> Context:
    row = load(view, "results", visit.number("id"))
    if row is None:
        raise HTTPException(
            404,
            Problem(
                "no_such_result", "There is no such result. Search the history for its sample."
            ),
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
        "why_no_commands": why_no_commands(visit, view, row),
        "products": list(station.health["products"]) if station and station.health else [],
    }


def _has_scan(lot: Row, result: Row) -> bool:
    journal = lot.message.get("scans_journal", lot.message["journal"])
    return journal == result.message["journal"] and result.message["seq"] in lot.message["scans"]
