"""The dashboard's addresses, and the server that answers them."""

import logging
import re
import socket
import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from nirmill_agent.hub.web import history, pages, streams
from nirmill_agent.hub.web.fleet import Station
from nirmill_agent.hub.web.guard import Guard, Sessions
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.hub.web.remote import Remote
from nirmill_agent.protocol.command_table import COMMANDS
from nirmill_agent.records.tables import reading
from nirmill_drivers.errors import InputError

_MAX_BODY_BYTES = 16 << 10
_OWN_PATH = re.compile(r"/(?![/\\])[^\s\\]*")


def serve(setup: Setup) -> None:
    access = setup.access
    # A browser that distrusts our certificate, or gives up, is nothing to report.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    try:
        listener = access.listen()
    except InputError as error:
        sys.exit(f"nirmill: {error}")
    # Connections inherit this; without it, each page waits 40 ms between head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    remote = Remote(setup.broker)
    config = uvicorn.Config(
        _Site(setup, remote).app(),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        ssl_certfile=access.tls_cert,
        ssl_keyfile=access.tls_key,
    )
    with remote.link:
        print(f"dashboard at {access.url}", file=sys.stderr)
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Leave signals alone: there is nothing to save, and live updates never finish."""
        yield


class _Site:
    def __init__(self, setup: Setup, remote: Remote) -> None:
        self._setup = setup
        self._remote = remote
        self._changes = streams.Changes(setup.folder)
        with reading(setup.folder) as database:
            (salt,) = database.execute("SELECT salt FROM hub").fetchone()
        self._sessions = Sessions(setup.access, salt)

    def app(self) -> ASGIApp:
        routes = [
            Route("/", self._page("fleet")),
            Route("/stations/{site}/{station}", self._page("station")),
            Route("/stations/{site}/{station}/{command}", self._command, methods=["POST"]),
            Route("/history", self._page("history")),
            Route("/history.csv", self._download),
            Route("/results/{id}", self._page("record")),
            Route("/live/{page}", self._live),
            Route("/login", self._login, methods=["GET", "POST"]),
            Route("/logout", self._logout, methods=["POST"]),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ]
        handlers = {HTTPException: _problem, InputError: _problem}
        app = Starlette(routes=routes, exception_handlers=handlers)
        return Guard(app, self._setup.access, self._sessions)

    def _page(self, name: str) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            query = {**request.query_params, **request.path_params}
            return HTMLResponse(pages.whole(name, self._setup, query))

        return endpoint

    async def _live(self, request: Request) -> Response:
        name = request.path_params["page"]
        if name not in pages.LIVE_PAGES:
            raise HTTPException(404)
        render = partial(pages.live_parts, name, self._setup, request.query_params)
        return streams.live(self._changes, render)

    def _download(self, request: Request) -> Response:
        chunks = history.csv_chunks(self._setup.folder, request.query_params)
        return streams.Download(chunks, "nirmill-results.csv")

    async def _command(self, request: Request) -> Response:
        name = request.path_params["command"]
        if name not in COMMANDS or not COMMANDS[name].is_operators:
            raise HTTPException(404)
        try:
            arguments = msgspec.json.decode(await _body(request), type=dict[str, Any])
        except (ValueError, RecursionError):
            raise HTTPException(400, "A command must be a JSON object.") from None
        station = await run_in_threadpool(self._station, request)
        return JSONResponse((await self._remote.ask(station, name, arguments))._asdict())

    def _station(self, request: Request) -> Station:
        with reading(self._setup.folder) as database:
            return pages.find_station(database, self._setup, request.path_params)

    async def _login(self, request: Request) -> Response:
        wanted = request.query_params.get("next", "")
        onward = RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303)
        if request.method != "POST":
            if self._sessions.admits(request):
                return onward
            return HTMLResponse(pages.render("login", {"wrong": False}))
        form = dict(parse_qsl((await _body(request)).decode("ascii", "replace")))
        if not await self._sessions.is_password(form.get("password", "")):
            return HTMLResponse(pages.render("login", {"wrong": True}), 401)
        self._sessions.begin(onward)
        return onward

    def _logout(self, _request: Request) -> Response:
        response = RedirectResponse("/login", 303)
        self._sessions.end(response)
        return response


async def _body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise HTTPException(413, "The request is too large.")
    return body


def _problem(_request: Request, error: Exception) -> Response:
    status, text = 400, str(error)
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    return HTMLResponse(pages.render("problem", {"problem": text}), status)
