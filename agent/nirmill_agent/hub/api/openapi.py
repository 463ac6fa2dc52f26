"""The OpenAPI description, made from the endpoints' own declarations."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from nirmill_agent.hub.api.calls import ROOT, Endpoint
from nirmill_agent.hub.api.items import Problem
from nirmill_agent.hub.api.queries import PARAMETERS

_SCHEMAS = "#/components/schemas/{name}"
_REFUSALS = {
    400: "A parameter or the body is wrong",
    401: "The token is missing or has been removed",
    403: "The token's role does not allow this",
    503: "The database, the broker or the station is away; try again",
}


def description(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    shapes = {shape for each in endpoints for shape in (*each.answers.values(), each.body) if shape}
    ordered = sorted({*shapes, Problem}, key=lambda shape: shape.__name__)
    _, schemas = msgspec.json.schema_components(ordered, ref_template=_SCHEMAS)
    paths: dict[str, Any] = {}
    for endpoint in endpoints:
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
    answers += [(code, why, Problem) for code, why in {**_REFUSALS, **endpoint.refusals}.items()]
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
