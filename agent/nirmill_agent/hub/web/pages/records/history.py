"""Finding past results and lots, and downloading what was found."""

from dataclasses import replace
from functools import partial

from starlette.responses import Response

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.web.framework.downloads import download
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.framework.workbook import MAX_WORKBOOK_ROWS, too_many_rows
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.export import Table, export_table, lots_table
from nirmill_drivers.errors import InputError

routes = Routes()

_MOST_COUNTED = 100_000


@routes.page("/history", "history", role="viewer", menu="History")
def results(visit: Visit, view: View) -> Context:
    return _found(visit, view, "results")


@routes.page("/lots", "history", role="viewer")
def lots(visit: Visit, view: View) -> Context:
    return _found(visit, view, "lots")


@routes.answer("/history.{format}", role="viewer")
async def download_results(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        wanted, spectra = _for_download(visit, view, "results"), "spectra" in visit.params
        return export_table(partial(search.in_order, view), wanted, spectra)

    return await download(visit, "nirmill-results", tabulate)


@routes.answer("/lots.{format}", role="viewer")
async def download_lots(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        return lots_table(partial(search.in_order, view), _for_download(visit, view, "lots"))

    return await download(visit, "nirmill-lots", tabulate)


def _search(visit: Visit, view: View, stream: Stream) -> search.Search:
    """A result that was replaced is listed and marked, but is no longer a pass or a failure."""
    wanted = search_form.parse(visit.params)
    only_holding = stream == "lots" or wanted.decision is not None
    wanted = replace(wanted, only_holding=only_holding, only_loads=stream == "lots")
    return search.as_typed(view, stream, wanted)


def _found(visit: Visit, view: View, stream: Stream) -> Context:
    context = search_form.context(visit.params, view) | {"stream": stream}
    try:
        wanted = _search(visit, view, stream)
    except InputError as error:
        return context | {"problem": str(error)}
    older_than = visit.number("older_than") if "older_than" in visit.params else None
    page = search.find(view, stream, wanted, older_than)
    # Counting goes on where the page ends, so that a rare match costs one walk and not two.
    further = page.last and search.total(view, stream, wanted, _MOST_COUNTED, page.last)
    return context | {
        "page": page,
        "total": len(page.rows) + page.damaged + (further or 0),
        "most_counted": _MOST_COUNTED,
        "is_first_page": older_than is None,
    }


def _for_download(visit: Visit, view: View, stream: Stream) -> search.Search:
    wanted, most = _search(visit, view, stream), MAX_WORKBOOK_ROWS
    if visit.params["format"] == "xlsx" and search.total(view, stream, wanted, most) > most:
        raise too_many_rows(most)
    return wanted
