"""Serves the endpoints: checks caller and request, and answers in JSON whatever happens."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.api import listing, openapi, weighbridge
from nirmill_agent.hub.api.calls import ROOT, Answer, Call, Endpoint
from nirmill_agent.hub.store.database import Store, StoreError
from nirmill_agent.hub.store.people.accounts import Account
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_agent.protocol.wire import decode, encode
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

ENDPOINTS = [*listing.ENDPOINTS, *weighbridge.ENDPOINTS]
_MAX_BODY_BYTES = 64 << 10
_NO_TOKEN = Problem("no_token", "send a token, as in 'Authorization: Bearer TOKEN'")


def api_routes(
    store: Store,
    commands: CommandClient,
    sessions: Sessions,
    caller: Callable[[Request], Account | None],
) -> list[Route]:
    async def serve(endpoint: Endpoint, request: Request) -> Response:
        account = await run_in_threadpool(caller, request)
        if account is None:
            restored = await run_in_threadpool(sessions.restore_notice)
            raise HTTPException(401, restored or _NO_TOKEN)
        if not account.may(endpoint.role):
            raise HTTPException(
                403,
                Problem(
                    "api_needs_role",
                    "this needs the role {role}, not {role_held}",
                    role=endpoint.role,
                    role_held=account.role,
                ),
            )
        query, body = _query(endpoint, request), await _body(endpoint, request)
        call = Call(store, commands, account, request.path_params, query, body)
        answer = await run_in_threadpool(endpoint.handle, call)
        return _json(await answer if inspect.isawaitable(answer) else answer)

    return [
        *(Route(ROOT + e.path, partial(serve, e), methods=[e.method]) for e in ENDPOINTS),
        Route(f"{ROOT}/openapi.json", lambda _: _json((200, openapi.description(ENDPOINTS)))),
        Route("/healthz", lambda _: _json(_health(store))),
    ]


def api_problem(error: Exception) -> Response:
    """The answer to any exception below the API's path."""
    status, problem = status_of(error)
    response = _json((status, {"error": problem, "code": problem.code}))
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def status_of(error: Exception) -> tuple[int, Problem]:
    """A caller may not have signed in, so the database's address stays in the log."""
    if isinstance(error, HTTPException):
        return error.status_code, Problem.of(error.detail)
    if isinstance(error, StoreError):
        log.warning("%s", error)
        return 503, Problem(
            "store_unreadable", "the hub cannot read its database; its log says why"
        )
    if isinstance(error, NirmillError):
        return 400, error.problem
    return 500, Problem("hub_fault", "the hub has met a fault, and has written it to its log")


def _health(store: Store) -> Answer:
    """Anyone may ask, so the answer names the faulty part and nothing else."""
    try:
        with store.reading() as view:
            state = hub_state(view)
    except StoreError:
        checks = {"database": False}
    else:
        checks = {"database": True, "collecting": not state.broker_fault}
        checks["disk"] = not state.disk_is_low
    is_well = all(checks.values())
    return 200 if is_well else 503, {"status": "ok" if is_well else "failing", "checks": checks}


def _query(endpoint: Endpoint, request: Request) -> dict[str, str]:
    given = request.query_params
    for name in given:
        if name not in endpoint.parameters:
            known = ", ".join(endpoint.parameters) or "none"
            raise InputError(
                "no_such_parameter",
                "there is no parameter {name!r:.60}; the parameters are {known}",
                name=name,
                known=known,
            )
        if len(given.getlist(name)) > 1 or not (given[name].strip() or name == "after"):
            raise InputError(
                "parameter_needs_one_value", "give {name} one value, or leave it out", name=name
            )
    return dict(given)


async def _body(endpoint: Endpoint, request: Request) -> Any:
    if endpoint.body is None:
        return None
    content = b""
    async for chunk in request.stream():
        content += chunk
        if len(content) > _MAX_BODY_BYTES:
            raise InputError(
                "body_too_large",
                "the body is larger than {most_kib} KiB",
                most_kib=_MAX_BODY_BYTES >> 10,
            )
    body: Any = decode(content, endpoint.body)
    for name in decode(content, dict[str, msgspec.Raw]).keys() - body.keys():
        known = ", ".join(endpoint.body.__annotations__)
        raise InputError(
            "no_such_field",
            "the body has no field {name!r:.60}; the fields are {known}",
            name=name,
            known=known,
        )
    return body


def _json(answer: Answer) -> Response:
    return Response(encode(answer[1]), answer[0], media_type="application/json")
