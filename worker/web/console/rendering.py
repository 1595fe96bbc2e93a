"""Renders a page's view inside the layout, which has the navigation and the warning banners."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from triage.escaping import escape_text
from triage.formatting import format_window_name
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.config.tokens import Token
from worker.health import HealthMonitor
from worker.observability.metrics import Metrics
from worker.observability.stalls import Stall, StallReporter, fetch_stalls
from worker.redis.client import REDIS_ERRORS, RedisClient
from worker.safeguards.brake import get_brake_status
from worker.web.console.formatting import FILTERS
from worker.web.console.page import ConsolePage, View

_TEMPLATES = Environment(
    loader=PackageLoader("worker.web.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= FILTERS


@dataclass(frozen=True)
class Layout:
    """Supplies the template variables that every page has."""

    redis: RedisClient
    config: ConfigProvider
    clock: Clock
    cases: CaseIndex
    health: HealthMonitor
    stalls: StallReporter
    metrics: Metrics

    def build_context(
        self, token: Token, current_page: ConsolePage, pages: Sequence[ConsolePage]
    ) -> dict[str, object]:
        policy = self.config.get_snapshot().policy
        return {
            "token": token,
            "page": current_page.path[1:],
            "navigation": [page for page in pages if page.icon and token.has_role(page.role)],
            "deployment": self.redis.keys.name,
            "policy": policy,
            "currency": policy.costs.currency,
            "timezone": policy.capacity.timezone,
            "window_name": format_window_name(policy.capacity),
            "now_ms": self.clock.get_now_ms(),
            "is_replay": self.clock.is_replay,
            "open_case_count": self.cases.open_count,
            "is_redis_up": self.redis.is_ready,
            "is_kafka_up": self.health.is_up("kafka"),
            "stalls": self._get_stalls(),
            "is_brake_tripped": bool(policy.brake) and self._is_brake_tripped(),
        }

    def _get_stalls(self) -> list[Stall]:
        """Return the stalls of all workers or, without Redis, only this worker's."""
        with suppress(*REDIS_ERRORS):
            if self.redis.is_ready:
                return fetch_stalls(self.redis)
        return self.stalls.get_local_stalls()

    def _is_brake_tripped(self) -> bool:
        """Check every worker's brake or, without Redis, only this worker's."""
        with suppress(*REDIS_ERRORS):
            if self.redis.is_ready:
                return get_brake_status(self.redis).tripped
        return bool(self.metrics.registry.get_sample_value("triage_brake_tripped"))


def render_view(view: View, layout_context: Mapping[str, object]) -> web.Response:
    html = _TEMPLATES.get_template(f"{view.template}.html").render(layout_context, **view.context)
    html = escape_text(html, keep="\t\n\r")  # On the whole page, so that no template can omit it.
    return web.Response(status=view.status, text=html, content_type="text/html")
