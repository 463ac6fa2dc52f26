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
from nirmill_agent.hub.accounts.throttle import TooManyTriesError
from nirmill_agent.hub.web.display.text import sentence
from nirmill_agent.hub.web.framework.rendering import render
from nirmill_agent.hub.web.framework.routes import MAX_FORM_BYTES, OUTCOME, text_of
from nirmill_agent.hub.web.framework.visit import LANGUAGE_COOKIE, SESSION_KEY, Services
from nirmill_drivers.problems import Problem

_OWN_PATH = re.compile(r"/(?![/\\])[^\s\\]*")
# The name that last signed in with this browser, and a mark for the browser.
_KNOWN = "known"
# No browser keeps a cookie for longer.
_CHOICE_LASTS_S = 400 * 86_400


class SignIn:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._sessions = services.sessions
        self._throttle = services.throttle

    def routes(self) -> list[Route]:
        return [
            Route("/login", self._form),
            Route("/login", self._sign_in, methods=["POST"], max_body_size=MAX_FORM_BYTES),
            Route("/logout", self._sign_out, methods=["POST"]),
            Route("/display", self._display),
            Route("/language/{code}", self._choose_language),
        ]

    def _form(self, request: Request) -> Response:
        return _onward(request) if self._services.caller(request) else self._page(request)

    async def _sign_in(self, request: Request) -> Response:
        async with request.form() as form:
            name, password = text_of(form, "name"), text_of(form, "password")
        address = self._address(request)
        # A browser in which this name has signed in is not slowed by a guesser at its address.
        known_name, mark = request.session.get(_KNOWN, (None, None))
        try:
            key = await self._throttle.attempt(
                mark if known_name == fold(name) else address,
                fold(name),
                partial(self._sessions.sign_in, name, password),
                partial(self._sessions.note_guessing, name, address),
            )
        except TooManyTriesError as error:
            return await run_in_threadpool(self._page, request, name, sentence(error.problem), 429)
        if key is None:
            wrong = Problem("wrong_sign_in", "Wrong password or name.")
            return await run_in_threadpool(self._page, request, name, wrong, 401)
        request.session[_KNOWN] = [fold(name), secrets.token_hex(8)]
        return await run_in_threadpool(self._begin, request, key)

    def _display(self, request: Request) -> Response:
        if self._sessions.anonymous():
            return _onward(request)
        key = self._sessions.sign_in_display(request.query_params.get("token", ""))
        if key is None:
            unknown = Problem("no_display_token", "This is no viewer's token, or it was removed.")
            return self._page(request, "", unknown, 401)
        return self._begin(request, key)

    def _choose_language(self, request: Request) -> Response:
        response, code = _onward(request), request.path_params["code"]
        if code in self._services.languages.names:
            response.set_cookie(LANGUAGE_COOKIE, code, max_age=_CHOICE_LASTS_S, httponly=True)
        return response

    def _sign_out(self, request: Request) -> Response:
        self._end(request)
        return RedirectResponse("/login", 303)

    def _begin(self, request: Request, key: str) -> Response:
        self._end(request)
        request.session[SESSION_KEY] = key
        return _onward(request)

    def _end(self, request: Request) -> None:
        # What became of one person's form is not for the next to read.
        request.session.pop(OUTCOME, None)
        if key := request.session.pop(SESSION_KEY, None):
            self._sessions.sign_out(key)

    def _page(
        self, request: Request, name: str = "", problem: str | None = None, status: int = 200
    ) -> Response:
        restored = self._sessions.restore_notice()
        context = {
            "action": f"/login?{urlencode({'next': _wanted(request)})}",
            "name": name,
            "problem": sentence(restored) if restored else problem,
            "has_people": self._sessions.has_people(),
            "languages": self._services.language_menu(request),
        }
        return HTMLResponse(render("login", context), status)

    def _address(self, request: Request) -> str:
        # Only the last entry is the proxy's own; the client may have written the others.
        forwarded = ",".join(request.headers.getlist("x-forwarded-for")).rpartition(",")[2]
        return forwarded.strip() or (request.client.host if request.client else "")


def _wanted(request: Request) -> str:
    wanted = request.query_params.get("next", "")
    return wanted if _OWN_PATH.fullmatch(wanted) else "/"


def _onward(request: Request) -> Response:
    return RedirectResponse(_wanted(request), 303)
