"""Serves the declared pages: whole, and as streams of the parts that change."""

import time
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.hub.web.framework import streams
from nirmill_agent.hub.web.framework.rendering import VERSION, Context, live_parts, render
from nirmill_agent.hub.web.framework.routes import OUTCOME, Page, admit
from nirmill_agent.hub.web.framework.visit import Visit
from nirmill_drivers.problems import Problem


class PageServer:
    """Every page has a stream, so that it also learns when its session ends or the hub is lost."""

    def __init__(self, pages: Sequence[Page], changes: streams.Changes) -> None:
        self._pages = {page.name: page for page in pages}
        assert len(self._pages) == len(pages), "each page's function needs a name of its own"
        self._changes = changes

    def routes(self) -> list[Route]:
        whole = [Route(page.path, partial(self._whole, page)) for page in self._pages.values()]
        return [*whole, Route("/live/{page}", self._live)]

    async def _whole(self, page: Page, request: Request) -> Response:
        visit = await admit(request, page.role)
        # A page that checks whether the hub is back asks with HEAD, and would show no outcome.
        outcome = request.session.pop(OUTCOME, None) if request.method == "GET" else None
        return HTMLResponse(await run_in_threadpool(self._render, page, visit, outcome))

    async def _live(self, request: Request) -> Response:
        page = self._pages.get(request.path_params["page"])
        visit = await admit(request, page.role if page else "viewer")
        if page is None:
            raise HTTPException(404, Problem("no_such_page", "There is no such page."))
        return streams.live(
            self._changes if page.is_live else None, partial(self._parts, page, visit)
        )

    def _render(self, page: Page, visit: Visit, outcome: object) -> str:
        with visit.reading() as view:
            context: Context = page.gather(visit, view) | _notices(visit, view)
        query = urlencode({**visit.params, **context.get("pinned", {}), "version": VERSION})
        frame = {
            "is_live": page.is_live,
            "made": time.time(),
            "languages": visit.services.language_menu(visit.request),
            "menu": [
                each for each in self._pages.values() if each.menu and visit.account.may(each.role)
            ],
            "here": page.path,
            "is_own_mill": visit.services.setup.station_file is not None,
            "outcome": outcome,
            "live_url": f"/live/{page.name}?{query}",
        }
        return render(page.template, frame | context)

    def _parts(self, page: Page, visit: Visit) -> dict[str, str]:
        # After an upgrade, new parts would not fit the page and scripts that the browser has.
        if visit.params.get("version", VERSION) != VERSION:
            raise HTTPException(410)
        with visit.reading() as view:
            context: Context = page.gather(visit, view) if page.is_live else {}
            context |= _notices(visit, view)
        # Asked after reading, so that nothing newer than the end of a session is ever sent.
        if not visit.is_still_allowed():
            raise HTTPException(401)
        return live_parts(page.template if page.is_live else "base", context)


def _notices(visit: Visit, view: View) -> Context:
    """What the top of every page needs."""
    undelivered = outbox.troubles(view) if visit.account.may("manager") else []
    return {"account": visit.account, "hub": hub_state(view), "undelivered": undelivered}
