"""One request by a known account, and all that it may reach."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.jobs.runner import Runner
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.people import audit
from nirmill_agent.hub.store.people.accounts import Account
from nirmill_agent.hub.web.process import Setup
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_drivers.problems import Problem

#: Where the framework's session holds the key of the hub's own, which can be ended.
SESSION_KEY = "key"
_MAX_NUMBER_DIGITS = 18


@dataclass(frozen=True)
class Services:
    """What the process has once, for all requests."""

    setup: Setup
    store: Store
    sessions: Sessions
    commands: CommandClient
    runner: Runner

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

    def is_still_allowed(self) -> bool:
        """A response that lasts asks this before each part that it sends."""
        return self.services.caller(self.request) == self.account

    def number(self, name: str) -> int:
        text = self.params.get(name, "")
        if not (text.isascii() and text.isdigit() and len(text) <= _MAX_NUMBER_DIGITS):
            raise HTTPException(404, Problem("incomplete_link", "This link is incomplete."))
        return int(text)
