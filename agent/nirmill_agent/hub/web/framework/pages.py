"""Serves the declared pages: whole, and as server-sent events with the parts that change.

Every page has a stream, so that it also learns when its session ends or the hub is lost.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from nirmill_agent.hub.store import outbox
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.hub.web.framework.rendering import VERSION, Context, live_parts, render
from nirmill_agent.hub.web.framework.routes import OUTCOME, Page, admit
from nirmill_agent.hub.web.framework.visit import Visit, or_404
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_POLL_S = 0.1
# Ages on a page move on although nothing was stored, and the browser learns that the hub is alive.
_REFRESH_S = 1.0
_LONGEST_REST_S = 0.4


@dataclass
class _Changes:
    """Tells whether the hub has stored anything. All streams share one query."""

    store: Store
    version: int = 0
    asked: float = 0.0

    async def version_for(self, page: Page) -> int:
        """Return a number that changes whenever the page may have something new to show."""
        if page.is_live and time.monotonic() - self.asked >= _POLL_S / 2:
            self.asked = time.monotonic()
            self.version = await run_in_threadpool(self.store.version)
        return self.version if page.is_live else 0


def page_routes(pages: Sequence[Page], store: Store) -> list[Route]:
    by_name = {page.name: page for page in pages}
    assert len(by_name) == len(pages), "each page's function needs a name of its own"
    return [
        *(Route(page.path, partial(_whole, page, pages)) for page in pages),
        Route("/live/{page}", partial(_stream, by_name, _Changes(store))),
    ]


async def _whole(page: Page, pages: Sequence[Page], request: Request) -> Response:
    return HTMLResponse(
        await run_in_threadpool(_render, page, pages, await admit(request, page.role))
    )


def _render(page: Page, pages: Sequence[Page], visit: Visit) -> str:
    request = visit.request
    # A page that checks whether the hub is back asks with HEAD, and would show no outcome.
    outcome = request.session.pop(OUTCOME, None) if request.method == "GET" else None
    with visit.reading() as view:
        context = page.gather(visit, view) | _notices(visit, view)
    query = urlencode({**visit.params, **context.get("pinned", {}), "version": VERSION})
    frame = {
        "is_live": page.is_live,
        "made": time.time(),
        "languages": visit.services.language_menu(request),
        "menu": [each for each in pages if each.menu and visit.account.may(each.role)],
        "here": page.path,
        "is_own_mill": visit.services.setup.station_file is not None,
        "outcome": outcome,
        "live_url": f"/live/{page.name}?{query}",
    }
    return render(page.template, frame | context)


async def _stream(pages: dict[str, Page], changes: _Changes, request: Request) -> Response:
    page = pages.get(request.path_params["page"])
    visit = await admit(request, page.role if page else "viewer")
    events = _events(
        or_404(page, Problem("no_such_page", "There is no such page.")), visit, changes
    )
    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


async def _events(page: Page, visit: Visit, changes: _Changes) -> AsyncIterator[bytes]:
    """Each event holds the parts that differ from those sent last; its id is the hub's time."""
    yield b"retry: 1000\n\n"
    sent: dict[str, str] = {}
    try:
        while True:
            seen, began = await changes.version_for(page), time.monotonic()
            parts = await run_in_threadpool(_parts, page, visit)
            changed = {name: html for name, html in parts.items() if sent.get(name) != html}
            yield b"id: %d\ndata: %b\n\n" % (time.time(), msgspec.json.encode(changed))
            sent = parts
            # A page that is costly to render rests longer, which leaves room for the others.
            await asyncio.sleep(min(_POLL_S + 2 * (time.monotonic() - began), _LONGEST_REST_S))
            while time.monotonic() < began + _REFRESH_S and await changes.version_for(page) == seen:
                await asyncio.sleep(_POLL_S)
    except HTTPException:
        yield b"event: gone\ndata:\n\n"
    except NirmillError:
        # Without its database the hub has no news. The browser marks the page, and asks again.
        return


def _parts(page: Page, visit: Visit) -> dict[str, str]:
    # After an upgrade, new parts would not fit the page and scripts that the browser has.
    if visit.params.get("version", VERSION) != VERSION:
        raise HTTPException(410)
    with visit.reading() as view:
        context = (page.gather(visit, view) if page.is_live else {}) | _notices(visit, view)
    # Asked after reading, so that nothing newer than the end of a session is ever sent.
    if not visit.is_still_allowed():
        raise HTTPException(401)
    return live_parts(page.template if page.is_live else "base", context)


def _notices(visit: Visit, view: View) -> Context:
    """What the top of every page needs."""
    undelivered = outbox.troubles(view) if visit.account.may("manager") else []
    return {"account": visit.account, "hub": hub_state(view), "undelivered": undelivered}
