"""Finding past results and lots, and downloading what was found."""

from functools import partial

from starlette.responses import Response

from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.records import search
from nirmill_agent.hub.store.records.search import Mark
from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.framework.downloads import MAX_WORKBOOK_ROWS, download, too_many_rows
from nirmill_agent.hub.web.framework.rendering import Context
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_agent.hub.web.pages.records import search_form
from nirmill_agent.protocol.wire import Stream
from nirmill_agent.records.export import Table, export_table, lots_table
from nirmill_drivers.errors import InputError

routes = Routes()

# Counting more would take longer than all the rest of the page.
_MOST_COUNTED = 10_000
_MARK = r"(-?[0-9]{1,18})_([0-9]{1,18})_([01])"


@routes.page("/history", "history", role="viewer", menu=lambda: _("History"))
def results(visit: Visit, view: View) -> Context:
    return _found(visit, view, "results")


@routes.page("/lots", "history", role="viewer")
def lots(visit: Visit, view: View) -> Context:
    return _found(visit, view, "lots")


@routes.answer("/history.{format}", role="viewer")
def download_results(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        wanted, spectra = _for_download(visit, view, "results"), "spectra" in visit.params
        return export_table(partial(search.in_order, view), wanted, spectra)

    return download(visit, "nirmill-results", tabulate)


@routes.answer("/lots.{format}", role="viewer")
def download_lots(visit: Visit) -> Response:
    def tabulate(view: View) -> Table:
        return lots_table(partial(search.in_order, view), _for_download(visit, view, "lots"))

    return download(visit, "nirmill-lots", tabulate)


def _found(visit: Visit, view: View, stream: Stream) -> Context:
    context = search_form.context(visit.params, view) | {"stream": stream}
    try:
        listing = search_form.listing_of(visit.params, view, stream)
    except InputError as error:
        return context | {"problem": error.problem}
    after = Mark(*visit.numbers("older_than", _MARK)) if "older_than" in visit.params else None
    page = listing.page(after)
    # Counting goes on where the page ends, so that a rare match costs one walk and not two.
    further = page.last and listing.total(_MOST_COUNTED, page.last)
    return context | {
        "page": page,
        "total": len(page.rows) + page.damaged + (further or 0),
        "most_counted": _MOST_COUNTED,
        "is_first_page": after is None,
    }


def _for_download(visit: Visit, view: View, stream: Stream) -> search.Search:
    listing, most = search_form.listing_of(visit.params, view, stream), MAX_WORKBOOK_ROWS
    if visit.params["format"] == "xlsx" and listing.total(most) > most:
        raise too_many_rows(most)
    return listing.wanted
