"""One request by a known account, and all that it may reach."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

from sqlalchemy import Connection
from starlette.exceptions import HTTPException
from starlette.requests import Request

from nirmill_agent.hub.accounts.credentials import Throttle
from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.jobs.runner import Runner
from nirmill_agent.hub.store import audit
from nirmill_agent.hub.store.accounts import Account
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.web.display.language import Languages
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_drivers.problems import Problem

#: The session cookie holds only this key of a stored session, so that the hub can end that.
SESSION_KEY = "key"
#: A cookie of its own, since the sign-in page needs the language before there is a session.
LANGUAGE_COOKIE = "nirmill_language"
_NUMBER = r"([0-9]{1,18})"
# A remembered part of a live page takes at most this share of the time that the page is open.
_WORKING_SHARE = 0.05
_T = TypeVar("_T")


@dataclass(frozen=True)
class Services:
    """What the process has once, for all requests."""

    setup: Setup
    store: Store
    sessions: Sessions
    commands: CommandClient
    runner: Runner
    languages: Languages
    throttle: Throttle

    def language_menu(self, request: Request) -> dict[str, str]:
        """By each language's name, the address that chooses it and comes back here."""
        here = urlencode({"next": f"{request.url.path}?{request.url.query}".removesuffix("?")})
        return {name: f"/language/{code}?{here}" for code, name in self.languages.names.items()}

    def caller(self, request: Request) -> Account | None:
        """The account of a bearer token, else that of the browser's session."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.sessions.of_token(token.strip())
        key = request.session.get(SESSION_KEY)
        signed_in = self.sessions.of_session(key) if key else None
        return signed_in or self.sessions.anonymous()


@dataclass(frozen=True)
class Visit:
    """``params`` come from the address. ``memory`` lasts while a page updates itself."""

    request: Request
    services: Services
    account: Account
    params: Mapping[str, str]
    memory: dict[str, Any] = field(default_factory=dict)

    def reading(self) -> AbstractContextManager[View]:
        """One snapshot of the store, which holds only the sites that the account may see."""
        return self.services.store.reading(self.account.sites)

    def read(self, gather: Callable[["Visit", View], _T]) -> _T:
        """Call a function with a snapshot of its own, as a page's function is called."""
        with self.reading() as view:
            return gather(self, view)

    def writing(self) -> AbstractContextManager[Connection]:
        return self.services.store.writing()

    def audit(self, connection: Connection, action: str, detail: str, site: str | None) -> None:
        """Log a change under this account's name, in the transaction that makes it."""
        audit.record(connection, self.account.name, action, detail, site)

    def remembered(self, name: str, version: object, work_out: Callable[[], _T]) -> _T:
        """Work a part of a live page out again only for a new ``version``, and not too often."""
        began, (known, due, kept) = time.monotonic(), self.memory.get(name, (None, 0, None))
        if name not in self.memory or (known != version and began >= due):
            kept = work_out()
            self.memory[name] = version, began + (time.monotonic() - began) / _WORKING_SHARE, kept
        return cast(_T, kept)

    def is_still_allowed(self) -> bool:
        """A response that lasts asks this before each part that it sends."""
        return self.services.caller(self.request) == self.account

    def number(self, name: str) -> int:
        return self.numbers(name, _NUMBER)[0]

    def numbers(self, name: str, pattern: str) -> list[int]:
        """Read a part of the address that has a number in each group of the pattern."""
        match = re.fullmatch(pattern, self.params.get(name, ""))
        incomplete = Problem("incomplete_link", "This link is incomplete.")
        return list(map(int, or_404(match, incomplete).groups()))


def services_of(request: Request) -> Services:
    return cast(Services, request.app.state.services)


def or_404(found: _T | None, problem: Problem) -> _T:
    if found is None:
        raise HTTPException(404, problem)
    return found
