"""Signing in and out, and choosing a language: the only pages that need no account."""

import re
import secrets
from functools import partial
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from nirmill_agent.codes import fold
from nirmill_agent.hub.accounts.credentials import TooManyTriesError
from nirmill_agent.hub.web.display.text import sentence
from nirmill_agent.hub.web.framework.rendering import render
from nirmill_agent.hub.web.framework.routes import MAX_FORM_BYTES, OUTCOME, text_of
from nirmill_agent.hub.web.framework.visit import LANGUAGE_COOKIE, SESSION_KEY, services_of
from nirmill_drivers.problems import Problem

_OWN_PATH = re.compile(r"/(?![/\\])[^\s\\]*")
# The name that last signed in with this browser, and a mark for the browser.
_KNOWN = "known"
# No browser keeps a cookie for longer.
_CHOICE_LASTS_S = 400 * 86_400


def _form(request: Request) -> Response:
    return _onward(request) if services_of(request).caller(request) else _page(request)


async def _sign_in(request: Request) -> Response:
    async with request.form() as form:
        name, password = text_of(form, "name"), text_of(form, "password")
    services, address = services_of(request), _address(request)
    # A browser in which this name has signed in is not slowed by a guesser at its address.
    known_name, mark = request.session.get(_KNOWN, (None, None))
    try:
        key = await services.throttle.attempt(
            mark if known_name == fold(name) else address,
            fold(name),
            partial(services.sessions.sign_in, name, password),
            partial(services.sessions.note_guessing, name, address),
        )
    except TooManyTriesError as error:
        return await run_in_threadpool(_page, request, name, sentence(error.problem), 429)
    if key is None:
        wrong = Problem("wrong_sign_in", "Wrong password or name.")
        return await run_in_threadpool(_page, request, name, wrong, 401)
    request.session[_KNOWN] = [fold(name), secrets.token_hex(8)]
    return await run_in_threadpool(_begin_session, request, key)


def _sign_in_display(request: Request) -> Response:
    sessions = services_of(request).sessions
    if sessions.anonymous():
        return _onward(request)
    if key := sessions.sign_in_display(request.query_params.get("token", "")):
        return _begin_session(request, key)
    unknown = Problem("no_display_token", "This is no viewer's token, or it was removed.")
    return _page(request, "", unknown, 401)


def _sign_out(request: Request) -> Response:
    _end_session(request)
    return RedirectResponse("/login", 303)


def _choose_language(request: Request) -> Response:
    response, code = _onward(request), request.path_params["code"]
    if code in services_of(request).languages.names:
        response.set_cookie(LANGUAGE_COOKIE, code, max_age=_CHOICE_LASTS_S, httponly=True)
    return response


ROUTES = [
    Route("/login", _form),
    Route("/login", _sign_in, methods=["POST"], max_body_size=MAX_FORM_BYTES),
    Route("/logout", _sign_out, methods=["POST"]),
    Route("/display", _sign_in_display),
    Route("/language/{code}", _choose_language),
]


def _begin_session(request: Request, key: str) -> Response:
    _end_session(request)
    request.session[SESSION_KEY] = key
    return _onward(request)


def _end_session(request: Request) -> None:
    # The next person at this browser must not read the outcome of this one's last form.
    request.session.pop(OUTCOME, None)
    if key := request.session.pop(SESSION_KEY, None):
        services_of(request).sessions.sign_out(key)


def _page(
    request: Request, name: str = "", problem: str | None = None, status: int = 200
) -> Response:
    services = services_of(request)
    restored = services.sessions.restore_notice()
    context = {
        "action": f"/login?{urlencode({'next': _wanted(request)})}",
        "name": name,
        "problem": sentence(restored) if restored else problem,
        "has_people": services.sessions.has_people(),
        "languages": services.language_menu(request),
    }
    return HTMLResponse(render("login", context), status)


def _address(request: Request) -> str:
    # Only the last entry is the proxy's own; the client may have written the others.
    forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2]
    return forwarded.strip() or (request.client.host if request.client else "")


def _wanted(request: Request) -> str:
    wanted = request.query_params.get("next", "")
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"


def _onward(request: Request) -> Response:
    return RedirectResponse(_wanted(request), 303)
