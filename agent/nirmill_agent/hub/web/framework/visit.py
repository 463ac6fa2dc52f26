"""One request by a known account, and all that it may reach."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request

from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.accounts.throttle import Throttle
from nirmill_agent.hub.jobs.runner import Runner
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.store.people.accounts import Account
from nirmill_agent.hub.web.display.language import Languages
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_drivers.problems import Problem

#: Where the framework's session holds the key of the hub's own, which can be ended.
SESSION_KEY = "key"
#: It outlasts the session, since the sign-in page needs it too.
LANGUAGE_COOKIE = "nirmill_language"
_NUMBER = r"([0-9]{1,18})"
# What is costly to work out takes at most this share of the time that a page is open.
_WORKING_SHARE = 0.05
_Kept = TypeVar("_Kept")


@dataclass(frozen=True)
class Services:
    """What the process has once, for all requests."""

    setup: Setup
    store: Store
    sessions: Sessions
    commands: CommandClient
    runner: Runner
    throttle: Throttle = field(default_factory=Throttle)

    @cached_property
    def languages(self) -> Languages:
        return Languages(self.setup.languages)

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

    def audit(self, action: str, detail: str, site: str | None = None) -> None:
        with self.services.store.writing() as connection:
            audit.record(connection, self.account.name, action, detail, site)

    def remembered(self, name: str, version: object, work_out: Callable[[], _Kept]) -> _Kept:
        """Work a part of a live page out again only for a new ``version``, and not too often."""
        began, (known, due, kept) = time.monotonic(), self.memory.get(name, (None, 0, None))
        if name not in self.memory or (known != version and began >= due):
            kept = work_out()
            self.memory[name] = version, began + (time.monotonic() - began) / _WORKING_SHARE, kept
        return cast(_Kept, kept)

    def is_still_allowed(self) -> bool:
        """A response that lasts asks this before each part that it sends."""
        return self.services.caller(self.request) == self.account

    def number(self, name: str) -> int:
        return self.numbers(name, _NUMBER)[0]

    def numbers(self, name: str, pattern: str) -> list[int]:
        """Read a part of the address that has a number in each group of the pattern."""
        if not (match := re.fullmatch(pattern, self.params.get(name, ""))):
            raise HTTPException(404, Problem("incomplete_link", "This link is incomplete."))
        return list(map(int, match.groups()))
