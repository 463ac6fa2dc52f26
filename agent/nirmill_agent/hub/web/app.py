"""Puts the pages, signing in and the API together, and serves them."""

import logging
import socket
from collections.abc import Generator
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from nirmill_agent.hub.accounts.credentials import Throttle
from nirmill_agent.hub.accounts.sessions import LONGEST_SESSION_S, Sessions
from nirmill_agent.hub.api.routes import api_problem, api_routes, status_of
from nirmill_agent.hub.jobs.runner import Runner
from nirmill_agent.hub.store.database import Store
from nirmill_agent.hub.store.processes import salt
from nirmill_agent.hub.web import sign_in
from nirmill_agent.hub.web.display.language import ENGLISH, Language, Languages, speaking
from nirmill_agent.hub.web.framework.guard import API_PATH, Guard
from nirmill_agent.hub.web.framework.pages import page_routes
from nirmill_agent.hub.web.framework.rendering import render
from nirmill_agent.hub.web.framework.routes import Routes
from nirmill_agent.hub.web.framework.visit import LANGUAGE_COOKIE, Services
from nirmill_agent.hub.web.pages import MODULES, first_day
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_drivers.audience import Audience, addressing
from nirmill_drivers.errors import NirmillError

log = logging.getLogger(__name__)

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
        runner, languages = Runner(store, setup.broker, setup.key), Languages(setup.languages)
        config = uvicorn.Config(
            application(Services(setup, store, sessions, commands, runner, languages, Throttle())),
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
    declared = [module.routes for module in MODULES]
    pages = [page for each in declared for page in each.pages]
    # A mill's own home page must be found before the fleet's, which has the same address.
    own = first_day.routes if services.setup.station_file else Routes()
    app = Starlette(
        routes=[
            *own.others,
            *page_routes(pages + own.pages, store),
            *(route for each in declared for route in each.others),
            *sign_in.ROUTES,
            *api_routes(store, services.commands, services.sessions, services.caller),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        middleware=[
            Middleware(
                SessionMiddleware,
                secret_key=secret,
                session_cookie="nirmill_session",
                max_age=LONGEST_SESSION_S,
                https_only=access.is_encrypted,
            )
        ],
        exception_handlers=dict.fromkeys((HTTPException, NirmillError, Exception), _problem),
    )
    app.state.services = services

    async def in_browsers_language(scope: Scope, receive: Receive, send: Send) -> None:
        with addressing(_BROWSER), speaking(_language(Request(scope), services.languages)):
            await app(scope, receive, send)

    return Guard(in_browsers_language, access)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Leave signals alone: there is nothing to save, and live updates never finish."""
        yield


def _language(request: Request, languages: Languages) -> Language:
    """The API and downloads are the same in every language."""
    path = request.scope["path"]
    if path.startswith(API_PATH) or path.endswith((".csv", ".xlsx")):
        return ENGLISH
    accepted = request.headers.get("accept-language", "")
    return languages.preferred(request.cookies.get(LANGUAGE_COOKIE), accepted)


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
