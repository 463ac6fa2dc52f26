"""Lets through only our own pages' requests, from browsers that have given the password."""

import asyncio
import hashlib
import hmac
import time
from urllib.parse import urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nirmill_agent.hub.web.access import Access

_COOKIE = "nirmill_session"
# A screen on a wall has no keyboard, so it stays signed in for long.
_SESSION_S = 180 * 24 * 3600
_WRONG_PASSWORD_S = 1.0
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Sessions:
    """Signed cookies. They outlive a restart of the hub, and end when the password changes."""

    def __init__(self, access: Access, salt: bytes) -> None:
        self._access = access
        self._password = (access.password or "").encode()
        self._key = hashlib.sha256(salt + self._password).digest()
        self._one_guess_at_a_time = asyncio.Lock()

    async def is_password(self, guess: str) -> bool:
        async with self._one_guess_at_a_time:
            if hmac.compare_digest(guess.encode(), self._password):
                return True
            await asyncio.sleep(_WRONG_PASSWORD_S)
            return False

    def admits(self, request: Request) -> bool:
        if self._access.password is None:
            return True
        cookie = request.cookies.get(_COOKIE, "")
        ends = cookie.partition(".")[0]
        is_ours = hmac.compare_digest(cookie.encode(), self._signed(ends).encode())
        return is_ours and time.time() < int(ends)

    def begin(self, response: Response) -> None:
        cookie = self._signed(str(int(time.time()) + _SESSION_S))
        secure = self._access.is_encrypted
        response.set_cookie(_COOKIE, cookie, max_age=_SESSION_S, secure=secure, httponly=True)

    def end(self, response: Response) -> None:
        response.delete_cookie(_COOKIE)

    def _signed(self, ends: str) -> str:
        return f"{ends}.{hmac.digest(self._key, ends.encode(), 'sha256').hex()}"


class Guard:
    def __init__(self, app: ASGIApp, access: Access, sessions: Sessions) -> None:
        self._app = app
        self._access = access
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache, private")
            await send(message)

        request = Request(scope)
        responder = self._stranger(request) or self._unknown_user(request) or self._app
        await responder(scope, receive, send_with_headers)

    def _stranger(self, request: Request) -> Response | None:
        headers, access = request.headers, self._access
        if not access.answers_to(_hostname(f"//{headers.get('host', '')}")):
            return PlainTextResponse("This name is not the hub's. Declare it with --hostname.", 421)
        if not access.behind_tls_proxy and {"forwarded", "x-forwarded-for"} & set(headers):
            return PlainTextResponse("A proxy must be declared with --behind-tls-proxy.", 403)
        if not self._is_own(request):
            return PlainTextResponse("Requests from other sites' pages are refused.", 403)
        return None

    def _is_own(self, request: Request) -> bool:
        headers, access = request.headers, self._access
        origin = headers.get("origin")
        if origin is None:
            is_link = headers.get("sec-fetch-dest") == "document"
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            return request.method in ("GET", "HEAD") and (is_link or not is_foreign)
        if origin == f"{'https' if access.is_encrypted else 'http'}://{headers['host']}":
            return True
        # A proxy may replace Host with our own address, or drop its port.
        return (
            access.behind_tls_proxy
            and origin.startswith("https://")
            and access.is_declared(_hostname(origin))
            and headers.get("sec-fetch-site") == "same-origin"
        )

    def _unknown_user(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == "/login" or path.startswith("/static/") or self._sessions.admits(request):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            wanted = f"{path}?{request.url.query}".removesuffix("?")
            return RedirectResponse(f"/login?{urlencode({'next': wanted})}", 303)
        return PlainTextResponse("Sign in first.", 401)


def _hostname(url: str) -> str:
    try:
        return "" if "@" in url else urlsplit(url).hostname or ""
    except ValueError:
        return ""
