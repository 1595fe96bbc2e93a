"""Constructs the API's resources and the console's pages from the worker's components."""

from aiohttp import web

from worker.cases.index import CaseIndex
from worker.cases.queue import ReviewQueue
from worker.cases.service import CaseBackend, CaseService
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.health import HealthMonitor
from worker.observability.metrics import Metrics
from worker.observability.stalls import StallReporter
from worker.redis.client import RedisClient
from worker.web.api.capacity import CapacityResource
from worker.web.api.cases import CasesResource
from worker.web.api.lists import ListsResource
from worker.web.api.openapi import build_openapi_document
from worker.web.auth.authentication import Authenticator
from worker.web.auth.sessions import SessionManager
from worker.web.console.pages.capacity import CapacityPage
from worker.web.console.pages.cases import CaseListPage, CasePage, ReviewPage
from worker.web.console.pages.history import HistoryPage
from worker.web.console.pages.lists import ListsPage
from worker.web.console.pages.model import ModelPage
from worker.web.console.pages.overview import OverviewPage
from worker.web.console.pages.policy import PolicyPage
from worker.web.console.rendering import Layout
from worker.web.console.routes import create_console_routes
from worker.web.console.savings_estimate import SavingsEstimator
from worker.web.endpoints import create_api_routes


def create_web_routes(
    *,
    redis: RedisClient,
    config: ConfigProvider,
    clock: Clock,
    cases: CaseIndex,
    queue: ReviewQueue,
    case_backend: CaseBackend,
    health: HealthMonitor,
    stalls: StallReporter,
    metrics: Metrics,
    file_policy_version: str,
) -> list[web.AbstractRouteDef]:
    """Return the routes of the API, its OpenAPI document and the console."""
    config_map = config.config_map
    service = CaseService(
        case_backend, queue, config_map, lambda: config.get_snapshot().policy, clock
    )
    capacity = CapacityResource(redis, config, clock)
    lists = ListsResource(config_map, clock, case_backend)
    endpoints = [*capacity.endpoints, *CasesResource(service).endpoints, *lists.endpoints]

    estimator = SavingsEstimator(redis, config, clock)
    case_page = CasePage(service, config, clock)
    pages = [  # In the order of the navigation.
        OverviewPage(redis, config, clock, cases, estimator),
        ReviewPage(case_page),
        CaseListPage(redis, queue, cases),
        case_page,
        CapacityPage(capacity, config, clock, estimator),
        PolicyPage(redis, config, clock, file_policy_version),
        ModelPage(redis, config, estimator),
        ListsPage(lists, config_map, clock),
        HistoryPage(config_map, clock),
    ]

    async def get_openapi_document(request: web.Request) -> web.Response:
        return web.json_response(build_openapi_document(endpoints))

    authenticator = Authenticator(redis, config, clock)
    sessions = SessionManager(authenticator, config, clock)
    layout = Layout(redis, config, clock, cases, health, stalls, metrics)
    return [
        web.get("/api/openapi.json", get_openapi_document),
        *create_api_routes(endpoints, authenticator),
        *create_console_routes(pages, endpoints, sessions, layout),
    ]
