"""Puts the pages, signing in and the API together, and serves them."""

import logging
import socket
from collections.abc import Generator
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from nirmill_agent.hub.accounts.sessions import LONGEST_SESSION_S, Sessions
from nirmill_agent.hub.api.routes import api_problem, api_routes, status_of
from nirmill_agent.hub.jobs.runner import Runner
from nirmill_agent.hub.store.database import Store
from nirmill_agent.hub.store.processes import salt
from nirmill_agent.hub.web.display.language import ENGLISH, speaking
from nirmill_agent.hub.web.framework.guard import API_PATH, Guard
from nirmill_agent.hub.web.framework.pages import PageServer
from nirmill_agent.hub.web.framework.rendering import render
from nirmill_agent.hub.web.framework.streams import Changes
from nirmill_agent.hub.web.framework.visit import LANGUAGE_COOKIE, Services
from nirmill_agent.hub.web.pages import MODULES, first_day
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.hub.web.sign_in import SignIn
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import NirmillError

log = logging.getLogger(__name__)

#: Like the API, these are the same in every language.
_FILES = (".csv", ".xlsx")
#: On a page, an option is a field of a form.
_BROWSER = Audience(spell=lambda name, _value: f"“{name.replace('_', ' ')}”")


def serve(setup: Setup) -> None:
    access = setup.access
    # A browser that distrusts our certificate, or gives up, is nothing to report.
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    listener = access.listen()
    # Connections inherit this; without it, each page waits 40 ms between head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    commands = CommandClient.with_own_link(setup.broker, "dashboard")
    with Store(setup.location) as store, commands.link:
        sessions = Sessions(store, access.is_exposed)
        if restored := sessions.restore_notice():
            log.warning("%s", restored)
        runner = Runner(store, setup.broker, setup.key)
        config = uvicorn.Config(
            application(Services(setup, store, sessions, commands, runner)),
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            ssl_certfile=access.tls_cert,
            ssl_keyfile=access.tls_key,
        )
        log.info("dashboard at %s", access.url)
        _Server(config).run([listener])


def application(services: Services) -> ASGIApp:
    access, store = services.setup.access, services.store
    with store.reading() as view:
        secret = salt(view).hex()
    # A mill's own first page comes before the fleet's.
    own = [first_day.routes] if services.setup.station_file else []
    pages = [page for routes in (*(it.routes for it in MODULES), *own) for page in routes.pages]
    app = Starlette(
        routes=[
            *(route for routes in own for route in routes.others),
            *PageServer(pages, Changes(store)).routes(),
            *(route for module in MODULES for route in module.routes.others),
            *SignIn(services).routes(),
            *api_routes(store, services.commands, services.sessions),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        middleware=[
            Middleware(
                SessionMiddleware,
                secret_key=secret,
                session_cookie="nirmill_session",
                max_age=LONGEST_SESSION_S,
                https_only=access.is_encrypted,
            ),
            Middleware(_Caller, services),
        ],
        exception_handlers=dict.fromkeys((HTTPException, NirmillError, Exception), _problem),
    )
    app.state.services = services
    return Guard(app, access)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Leave signals alone: there is nothing to save, and live updates never finish."""
        yield


class _Caller:
    """Speaks the browser's language, and gives the API its caller as ``request.state.account``."""

    def __init__(self, app: ASGIApp, services: Services) -> None:
        self._app = app
        self._services = services

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, language = Request(scope), ENGLISH
        if scope["path"].startswith(API_PATH):
            request.state.account = await run_in_threadpool(self._services.caller, request)
        elif not scope["path"].endswith(_FILES):
            chosen, accepted = (
                request.cookies.get(LANGUAGE_COOKIE),
                request.headers.get("accept-language", ""),
            )
            language = self._services.languages.preferred(chosen, accepted)
        with addressing(_BROWSER), speaking(language):
            await self._app(scope, receive, send)


def _problem(request: Request, error: Exception) -> Response:
    if request.url.path.startswith(API_PATH):
        return api_problem(error)
    status, text = status_of(error)
    is_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if status == 401 and is_page:
        wanted = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
    # Asking for a download again would only start it again.
    may_pass = request.method == "GET" and status != 401 and "format" not in request.path_params
    return HTMLResponse(render("problem", {"problem": text, "may_pass": may_pass}), status)
