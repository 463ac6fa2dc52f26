"""How an endpoint is declared, what it is given, and how it reads a request's parameters."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from datetime import date, datetime
from typing import Any, NamedTuple, get_args

from nirmill_agent.hub.store.accounts import Account, Role
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_agent.protocol.results import Decision
from nirmill_agent.records.rows import Search, day_span
from nirmill_drivers.errors import InputError

ROOT = "/api/v1"

#: A status, and what to send as JSON.
Answer = tuple[int, Any]
DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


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


class Parameter(NamedTuple):
    description: str
    schema: Mapping[str, Any] = {"type": "string"}


_WHEN = "A day in the hub's time zone, itself included, or a time with its offset from UTC"
PARAMETERS = {
    "after": Parameter('The "next" of an earlier answer'),
    "limit": Parameter(
        "The most items to give",
        {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "default": DEFAULT_LIMIT},
    ),
    "site": Parameter("A site's name"),
    "station": Parameter("A station's name, or SITE/STATION"),
    "product": Parameter("A product's name"),
    "sample": Parameter("A whole id, present or former; case and kinds of space do not count"),
    "id": Parameter("A lot's key"),
    "revision": Parameter("The least revision to wait for", {"type": "integer", "minimum": 1}),
    "decision": Parameter("A decision", {"type": "string", "enum": list(get_args(Decision))}),
    "since": Parameter(_WHEN),
    "until": Parameter(f"{_WHEN}, itself excluded"),
}


def search_of(query: Mapping[str, str]) -> Search:
    site, _, station = query.get("station", "").rpartition("/")
    if site and query.get("site", site) != site:
        raise InputError("station_of_other_site", "station names another site than site does")
    decision = query.get("decision")
    if decision and decision not in get_args(Decision):
        raise InputError(
            "bad_decision_parameter",
            "decision must be one of {decisions}",
            decisions=", ".join(get_args(Decision)),
        )
    return Search(
        site=site or query.get("site"),
        station=station if "station" in query else None,
        product=query.get("product"),
        sample=query.get("sample"),
        decision=decision,
        since=_moment(query, "since"),
        until=_moment(query, "until"),
    )


def limit_of(query: Mapping[str, str]) -> int:
    limit = _number(query.get("limit", str(DEFAULT_LIMIT)))
    if not limit or limit > MAX_LIMIT:
        raise InputError(
            "bad_limit_parameter",
            "limit must be a whole number from 1 to {max_limit}",
            max_limit=MAX_LIMIT,
        )
    return limit


def position_of(query: Mapping[str, str]) -> int:
    position = _number(query.get("after") or "0")
    if position is None:
        raise InputError("bad_cursor", 'after must be the "next" of an earlier answer')
    return position


def revision_of(query: Mapping[str, str]) -> int:
    if not (revision := _number(query.get("revision", "1"))):
        raise InputError("bad_revision", "revision must be a whole number from 1 on")
    return revision


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def _moment(query: Mapping[str, str], name: str) -> datetime | None:
    if name not in query:
        return None
    # A "+" that was not escaped arrives as a space.
    text = query[name][:19] + query[name][19:].replace(" ", "+")
    try:
        if len(text) <= len("2027-01-31"):
            since, until = day_span(day := date.fromisoformat(text), day)
            return since if name == "since" else until
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    except ValueError:
        pass
    raise InputError(
        "bad_time_parameter",
        "{name} must look like 2027-01-31, or like 2027-01-31T06:00:00+01:00",
        name=name,
    )
