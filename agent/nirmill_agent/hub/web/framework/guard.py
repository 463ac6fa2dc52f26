"""Refuses requests that come under a foreign name or from another site's pages."""

from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nirmill_agent.hub.web.access import Access

API_PATH = "/api/"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A stored page would come back with the Back button after signing out.
        caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Cache-Control"] = caching
                # A report brings a policy of its own.
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        responder = self._refusal(Request(scope)) or self._app
        await responder(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers, access = request.headers, self._access
        if not access.answers_to(_hostname(f"//{headers.get('host', '')}")):
            return PlainTextResponse("The hub was not started under this hostname.", 421)
        if not access.behind_tls_proxy and {"forwarded", "x-forwarded-for"} & set(headers):
            return PlainTextResponse("The hub was not started to run behind a TLS proxy.", 403)
        if not self._is_own(request):
            return PlainTextResponse("Requests from other sites' pages are refused.", 403)
        return None

    def _is_own(self, request: Request) -> bool:
        headers, access = request.headers, self._access
        origin = headers.get("origin")
        if origin is None:
            is_link = headers.get("sec-fetch-dest") == "document"
            is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
            if request.method in ("GET", "HEAD"):
                return is_link or not is_foreign
            # Programs send no Origin; browsers send one with every request that changes things.
            return request.scope["path"].startswith(API_PATH) and not is_foreign
        if origin == f"{'https' if access.is_encrypted else 'http'}://{headers['host']}":
            return True
        # A proxy may replace Host with our own address, or drop its port.
        return (
            access.behind_tls_proxy
            and origin.startswith("https://")
            and access.is_declared(_hostname(origin))
            and headers.get("sec-fetch-site") == "same-origin"
        )


def _hostname(url: str) -> str:
    try:
        return "" if "@" in url else urlsplit(url).hostname or ""
    except ValueError:
        return ""
