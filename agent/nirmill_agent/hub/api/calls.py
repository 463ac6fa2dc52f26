"""What every endpoint is given, and how each is declared."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.people.accounts import Account, Role
from nirmill_agent.mqtt.command_client import CommandClient

ROOT = "/api/v1"

#: A status, and what to send as JSON.
Answer = tuple[int, Any]


class Call(NamedTuple):
    store: Store
    commands: CommandClient
    account: Account
    path: Mapping[str, str]
    query: Mapping[str, str]
    body: Any

    def reading(self) -> AbstractContextManager[View]:
        return self.store.reading(self.account.sites)


class Endpoint(NamedTuple):
    """One declaration gives the route, its checks and its part of the OpenAPI description.

    ``answers`` are the shapes of success, and ``refusals`` the meanings of its own errors.
    """

    method: str
    path: str
    summary: str
    handle: Callable[[Call], Answer | Awaitable[Answer]]
    answers: Mapping[int, type]
    parameters: tuple[str, ...] = ()
    role: Role = "viewer"
    body: type | None = None
    refusals: Mapping[int, str] = {}
