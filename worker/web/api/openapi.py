"""Generates the OpenAPI document from the endpoints."""

from collections.abc import Sequence
from importlib.metadata import version
from inspect import getdoc
from itertools import chain
from typing import Any

import msgspec

from worker.web.endpoints import Endpoint, Problem

_COMMON_STATUSES = {
    400: "A parameter is unknown, or does not match its schema",
    401: "No valid token",
    413: "The request is too large",
    503: "Kafka or Redis is unreachable; try again",
}


def build_openapi_document(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    type_pairs = ((endpoint.request_type, endpoint.response_type) for endpoint in endpoints)
    types = list({Problem, *filter(None, chain.from_iterable(type_pairs))})
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    contents = {
        body_type: {"content": {"application/json": {"schema": reference}}}
        for body_type, reference in zip(types, references)
    }
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        responses = {
            str(status): {
                "description": description,
                **({} if status == 204 else contents[Problem]),
            }
            for status, description in sorted(_get_statuses(endpoint).items())
        }
        if endpoint.response_type:
            responses["200"] = {"description": "Done", **contents[endpoint.response_type]}
        parameters = []
        if "{id}" in endpoint.path:
            parameters = [
                {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}
            ]
        operation = {
            "operationId": endpoint.handler.__name__,
            "description": f"{getdoc(endpoint.handler)} Role: {endpoint.role}.",
            "parameters": parameters,
            "responses": responses,
        }
        if endpoint.request_type and endpoint.method == "GET":
            query = schemas[endpoint.request_type.__name__]["properties"].items()
            parameters += [
                {"name": name, "in": "query", "schema": schema} for name, schema in query
            ]
        elif endpoint.request_type:
            required = bool(schemas[endpoint.request_type.__name__]["required"])
            operation["requestBody"] = {"required": required, **contents[endpoint.request_type]}
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "fraud-triage", "version": version("fraud-triage")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _get_statuses(endpoint: Endpoint) -> dict[int, str]:
    statuses = _COMMON_STATUSES | dict(endpoint.other_statuses)
    if endpoint.role == "admin":
        statuses[403] = "The token's role is too low"
    return statuses
