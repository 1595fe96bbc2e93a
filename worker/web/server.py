"""The probe and metrics routes, and installation of all routes on Faust's aiohttp server."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faust
from aiohttp import web
from aiohttp.http import HttpProcessingError
from faust.web.base import BlueprintManager
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from worker.health import HealthMonitor
from worker.web.endpoints import MAX_REQUEST_BYTES

_MAX_HEADER_BYTES = 256 * 1024
"""A browser also sends the cookies of other applications on the same domain."""

OPTIONS: dict[str, Any] = {
    "client_max_size": MAX_REQUEST_BYTES,
    "handler_args": {"max_field_size": _MAX_HEADER_BYTES},
}

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_probe_routes(
    health: HealthMonitor,
    registry: CollectorRegistry,
    update_gauges: Callable[[], None],
    is_ready: Callable[[], bool],
) -> list[web.RouteDef]:
    """Return the routes /healthz, /readyz and /metrics."""
    executor = ThreadPoolExecutor(1, thread_name_prefix="metrics")  # A scrape resets the gauges.

    def scrape_metrics() -> bytes:
        update_gauges()
        return generate_latest(registry)

    async def check_liveness(request: web.Request) -> web.Response:
        if stalled_threads := health.get_stalled_threads():
            return web.Response(status=503, text=f"stuck: {', '.join(stalled_threads)}\n")
        return web.Response(text="ok\n")

    async def check_readiness(request: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not in the consumer group\n")

    async def get_metrics(request: web.Request) -> web.Response:
        body = await asyncio.wrap_future(executor.submit(scrape_metrics))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    return [
        web.get("/healthz", check_liveness),
        web.get("/readyz", check_readiness),
        web.get("/metrics", get_metrics),
    ]


def install_routes(app: faust.App, routes: Sequence[web.AbstractRouteDef]) -> None:
    driver: Any = app.web
    driver.blueprints = BlueprintManager()  # Removes Faust's own pages.
    driver.web_app.on_response_prepare.append(_add_security_headers)
    driver.web_app.add_routes(routes)
    logging.getLogger("aiohttp.server").addFilter(_redact_parser_error)


def _redact_parser_error(record: logging.LogRecord) -> bool:
    """Log only the type of an HTTP parser's error: its text quotes cookies and tokens."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg = "rejected a malformed HTTP request: %s"
        record.args = (type(error).__name__,)
        record.exc_info = None
    return True


async def _add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SECURITY_HEADERS)
    is_file = request.path.startswith("/static/")
    response.headers["Cache-Control"] = "no-cache" if is_file else "no-store"
