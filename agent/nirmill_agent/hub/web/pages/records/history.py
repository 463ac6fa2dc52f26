"""Finding past results and lots, and downloading what was found."""

from dataclasses import replace

from starlette.responses import Response

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.rows import Stream
from nirmill_agent.hub.store.records.source import HubRecords
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.framework.workbook import MAX_WORKBOOK_ROWS, too_many_rows
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.records.export import Table, export_table, lots_table
from nirmill_agent.records.source import Selection
from nirmill_drivers.errors import InputError

routes = Routes()


@routes.page("/history", "history", role="viewer", menu="History")
def results(visit: Visit, view: View) -> Context:
    return _found(visit, view, "results")


@routes.page("/lots", "history", role="viewer")
def lots(visit: Visit, view: View) -> Context:
    return _found(visit, view, "lots")


@routes.answer("/history.{format}", role="viewer")
async def download_results(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        return export_table(
            _records(visit, view, "results"), Selection(), "spectra" in visit.params
        )

    return await download(visit, "nirmill-results", tabulate)


@routes.answer("/lots.{format}", role="viewer")
async def download_lots(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        return lots_table(_records(visit, view, "lots"), Selection())

    return await download(visit, "nirmill-lots", tabulate)


def _search(visit: Visit, stream: Stream) -> search.Search:
    """A result that was replaced is listed and marked, but is no longer a pass or a failure."""
    wanted = search_form.parse(visit.params)
    return replace(wanted, only_holding=stream == "lots" or wanted.decision is not None)


def _found(visit: Visit, view: View, stream: Stream) -> Context:
    context = search_form.context(visit.params, view) | {"stream": stream}
    try:
        wanted = search.resolved(view, stream, _search(visit, stream))
    except InputError as error:
        return context | {"problem": str(error)}
    older_than = visit.number("older_than") if "older_than" in visit.params else None
    return context | {
        "page": search.find(view, stream, wanted, older_than),
        "total": search.total(view, stream, wanted),
        "is_first_page": older_than is None,
    }


def _records(visit: Visit, view: View, stream: Stream) -> HubRecords:
    wanted = search.complete(view, stream, _search(visit, stream))
    if visit.params["format"] == "xlsx":
        total = search.total(view, stream, wanted)
        if total.records > MAX_WORKBOOK_ROWS or not total.exact:
            raise too_many_rows(MAX_WORKBOOK_ROWS)
    return HubRecords(view, wanted)
