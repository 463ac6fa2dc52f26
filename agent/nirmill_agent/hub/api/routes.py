"""Serves the endpoints in JSON, whatever happens, and describes them in OpenAPI."""

import inspect
import logging
import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from nirmill_agent.hub.accounts.sessions import Sessions
from nirmill_agent.hub.api import items, listing, weighbridge
from nirmill_agent.hub.api.calls import PARAMETERS, ROOT, Answer, Call, Endpoint
from nirmill_agent.hub.store.accounts import Account
from nirmill_agent.hub.store.database import Store, StoreError
from nirmill_agent.hub.store.processes import hub_state
from nirmill_agent.mqtt.command_client import CommandClient
from nirmill_agent.protocol.wire import decode, encode
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

log = logging.getLogger(__name__)

ENDPOINTS = [*listing.ENDPOINTS, *weighbridge.ENDPOINTS]
_MAX_BODY_BYTES = 64 << 10
_NO_TOKEN = Problem("no_token", "send a token, as in 'Authorization: Bearer TOKEN'")
_SCHEMAS = "#/components/schemas/{name}"
_REFUSALS = {
    400: "A parameter or the body is wrong",
    401: "The token is missing or has been removed",
    403: "The token's role does not allow this",
    503: "The database, the broker or the station is away; try again",
}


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
        Route(f"{ROOT}/openapi.json", lambda _: _json((200, _openapi()))),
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
    """A misspelt filter is refused, since to ignore it would give too much."""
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


def _openapi() -> dict[str, Any]:
    shapes = {shape for each in ENDPOINTS for shape in (*each.answers.values(), each.body) if shape}
    ordered = sorted({*shapes, items.Problem}, key=lambda shape: shape.__name__)
    _, schemas = msgspec.json.schema_components(ordered, ref_template=_SCHEMAS)
    paths: dict[str, Any] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(ROOT + endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint)
    return {
        "openapi": "3.1.0",
        "info": {"title": "nirmill hub", "version": version("nirmill")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    in_query = [
        {"name": name, "in": "query", "required": False} | PARAMETERS[name]._asdict()
        for name in endpoint.parameters
    ]
    answers = [(code, HTTPStatus(code).phrase, shape) for code, shape in endpoint.answers.items()]
    answers += [
        (code, why, items.Problem) for code, why in {**_REFUSALS, **endpoint.refusals}.items()
    ]
    operation = {
        "operationId": f"{endpoint.method.lower()}_{endpoint.path.rpartition('/')[2]}",
        "summary": endpoint.summary,
        "description": f"Needs the role {endpoint.role}.",
        "parameters": in_path + in_query,
        "responses": {
            str(code): {"description": meaning, "content": _content(shape)}
            for code, meaning, shape in sorted(answers, key=lambda answer: answer[0])
        },
    }
    body = endpoint.body and {"requestBody": {"required": True, "content": _content(endpoint.body)}}
    return operation | (body or {})


def _content(shape: type) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": _SCHEMAS.format(name=shape.__name__)}}}
