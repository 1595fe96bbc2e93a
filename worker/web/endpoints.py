"""Request handling for the API and the console: threads, roles, arguments and errors."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from triage.errors import InputError
from triage.escaping import escape_json
from worker.cases.service import CaseClosedError, CaseNotFoundError, LeaseNotHeldError
from worker.config.changes import ConflictError
from worker.config.lists import ListConflictError
from worker.config.tokens import Role, Token
from worker.redis.client import REDIS_ERRORS
from worker.web.auth.authentication import Authenticator

MAX_REQUEST_BYTES = 64 * 1024
_THREAD_COUNT = 96
"""A verdict occupies a thread until its outcome is committed."""


class Problem(msgspec.Struct):
    error: str


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.problem = Problem(message)


@dataclass(frozen=True)
class ApiRequest[Arguments = None]:
    """`id` is from the path or the query. `arguments` is the JSON body or, for GET, the query."""

    actor: str
    role: Role
    id: str
    arguments: Arguments


@dataclass(frozen=True)
class Endpoint:
    """`handler` runs on a thread, and returns a `response_type`, or None for HTTP 204.

    The name of `handler` is the OpenAPI operation ID, and its docstring is the description.
    """

    method: str
    path: str
    role: Role
    handler: Callable[[ApiRequest[Any]], object]
    request_type: type | None = None
    response_type: type | None = None
    other_statuses: Mapping[int, str] = field(default_factory=dict)


type Responder = Callable[[web.Request, bytes], web.Response]
"""Called on a thread with a request and its body."""


def create_routes(responders: Mapping[tuple[str, str], Responder]) -> list[web.RouteDef]:
    """Route to `responders` by method and path.

    Each call creates a thread pool, so that slow pages cannot delay a verdict.
    """
    executor = ThreadPoolExecutor(_THREAD_COUNT, thread_name_prefix="web")

    async def handle_request(responder: Responder, request: web.Request) -> web.Response:
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return build_json_response(
                ApiError(413, f"the request is over {MAX_REQUEST_BYTES:,} bytes")
            )
        return await asyncio.wrap_future(executor.submit(responder, request, body))

    return [
        web.route(method, path.replace("{id}", "{id:[^/]+}"), partial(handle_request, responder))
        for (method, path), responder in responders.items()
    ]


def create_api_routes(
    endpoints: Sequence[Endpoint], authenticator: Authenticator
) -> list[web.RouteDef]:
    def build_response(endpoint: Endpoint, request: web.Request, body: bytes) -> web.Response:
        token = authenticator.authenticate_bearer(request)
        return build_json_response(call_endpoint(endpoint, token, request, body, is_strict=True))

    return create_routes(
        {
            (endpoint.method, endpoint.path): partial(build_response, endpoint)
            for endpoint in endpoints
        }
    )


def call_endpoint(
    endpoint: Endpoint,
    token: Token | None,
    request: web.Request,
    body: bytes,
    *,
    is_strict: bool = False,
) -> object:
    """Authorize `token`, and return the result of the handler of `endpoint`, or an `ApiError`.

    With `is_strict`, a parameter that the handler would not receive is an error.
    """
    if token is None:
        return ApiError(401, "send Authorization: Bearer TOKEN, from `fraud-triage token create`")
    if not token.has_role(endpoint.role):
        return ApiError(403, f"this needs the {endpoint.role} role")
    # The console sends IDs in the query, because a browser would remove the ID ".." from a path.
    resource_id = request.match_info.get("id") or request.query.get("id", "")
    try:
        if is_strict:
            _reject_unused_parameters(endpoint, request, body)
        arguments = _parse_arguments(endpoint, request, body)
        return endpoint.handler(ApiRequest(token.who, token.role, resource_id, arguments))
    except ApiError as error:
        return error
    except CaseNotFoundError as error:
        return ApiError(404, str(error))
    except (CaseClosedError, LeaseNotHeldError, ListConflictError) as error:
        return ApiError(409, str(error))
    except ConflictError as error:  # Only the summary: the refreshed page shows the diff.
        return ApiError(409, str(error).splitlines()[0].removesuffix(":"))
    except InputError as error:
        return ApiError(400, str(error))
    except REDIS_ERRORS:
        return ApiError(503, "Redis is unreachable; try again shortly")


def build_json_response(result: object) -> web.Response:
    if result is None:
        return web.Response(status=204)
    status, value = (
        (result.status, result.problem) if isinstance(result, ApiError) else (200, result)
    )
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    body = escape_json(msgspec.json.encode(value)).encode()
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)


def _reject_unused_parameters(endpoint: Endpoint, request: web.Request, body: bytes) -> None:
    """Check the query and an unexpected body. `request_type` rejects a body's unknown fields."""
    query_type = endpoint.request_type if endpoint.method == "GET" else None
    has_body_type = endpoint.request_type is not None and query_type is None
    query_names = getattr(query_type, "__struct_fields__", ())
    for name in request.query:
        if name not in query_names:
            remedy = "takes only a JSON body" if has_body_type else "takes none"
            if query_names:
                remedy = f"takes {', '.join(query_names)}"
            raise InputError(f"unknown query parameter {name!r:.60}; this call {remedy}")
        if len(request.query.getall(name)) > 1:
            raise InputError(f"the query parameter {name!r} is repeated; send it once")
    if not has_body_type and b"".join(body.split()) not in (b"", b"{}", b"null"):
        raise InputError("this call takes no body; send none, or {}")


def _parse_arguments(endpoint: Endpoint, request: web.Request, body: bytes) -> object:
    if endpoint.request_type is None:
        return None
    try:
        if endpoint.method == "GET":
            return msgspec.convert(dict(request.query), endpoint.request_type, strict=False)
        return msgspec.json.decode(body or b"{}", type=endpoint.request_type)
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from None
