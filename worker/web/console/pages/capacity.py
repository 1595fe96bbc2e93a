"""The Capacity page: the active limit, and a preview of another limit on recent traffic."""

from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from msgspec import Meta

from triage.errors import InputError
from triage.formatting import format_money, format_window_name
from triage.monitoring.sampling import PolicyEffect
from triage.policy.field_types import MAX_REVIEWS
from worker.capacity.preview import CapacityPreview, build_preview
from worker.clock import Clock
from worker.config.changes import MAX_REASON_LENGTH
from worker.config.end_time import parse_until_ms
from worker.config.overrides import Override
from worker.config.snapshot import ConfigProvider
from worker.web.api.capacity import CapacityResource
from worker.web.console.cache import cache_by_cost
from worker.web.console.charts import Chart, create_value_scale
from worker.web.console.formatting import format_duration
from worker.web.console.page import ConsolePage, View
from worker.web.console.pages.history import list_latest_changes
from worker.web.console.savings_estimate import SavingsEstimator, ScaledSample
from worker.web.endpoints import ApiRequest

_CURVE_POSITIONS = (0, 0.04, 0.1, 0.2, 0.3, 0.4, 0.55, 0.75, 1)
"""Shares of the chart's width. They are densest at the start, where the curve bends most."""


class CapacityQuery(msgspec.Struct):
    reviews: Annotated[int, Meta(ge=0, le=MAX_REVIEWS)] | None = None
    until: str | None = None


@dataclass(frozen=True)
class _PreviewKey:
    """The cache key of a preview. `override` is the active one, and `until` the proposed end."""

    policy_version: str
    override: Override | None
    until: str | None


@dataclass(frozen=True, eq=False)
class CapacityPage(ConsolePage):
    path = "/capacity"
    query_type = CapacityQuery
    icon = "capacity"

    capacity: CapacityResource
    config: ConfigProvider
    clock: Clock
    estimator: SavingsEstimator

    def build_view(self, request: ApiRequest[CapacityQuery]) -> View:
        proposed = request.arguments.reviews
        status = self.capacity.show_capacity(request)
        key = _PreviewKey(status.policy_version, status.override, request.arguments.until)
        try:
            traffic, preview = self._prepare_preview(key)
        except InputError:  # An invalid `until` is reported when the form is submitted.
            key = replace(key, until=None)
            proposed = None
            traffic, preview = self._prepare_preview(key)
        context: dict[str, object] = {
            "status": status,
            "proposed": proposed,
            "traffic": traffic,
            "changes": list_latest_changes(self.config.config_map, self.clock, "capacity"),
            "max_reviews": MAX_REVIEWS,
            "max_reason_length": MAX_REASON_LENGTH,
        }
        if preview.sample.rows:
            before = self._estimate_effect(key, None)
            after = None if proposed is None else self._estimate_effect(key, proposed)
            chart = self._build_gain_chart(key, status.reviews, proposed, before)
            context |= {"before": before, "after": after, "chart": chart}
        return View("capacity", context)

    @cache_by_cost
    def _prepare_preview(self, key: _PreviewKey) -> tuple[ScaledSample, CapacityPreview]:
        snapshot = self.config.get_snapshot()
        end_ms = parse_until_ms(self.config.config_map, key.until, self.clock.get_wall_ms())
        if not end_ms:
            traffic = self.estimator.get_scaled_sample(key.policy_version)
            return traffic, build_preview(traffic.sample, snapshot, self.clock)
        preview = build_preview(self.estimator.get_sample(), snapshot, self.clock, end_ms)
        period = f"with a change for {format_duration(preview.length_ms or 0)}"
        return ScaledSample(preview.sample, 1, period), preview

    @cache_by_cost
    def _estimate_effect(self, key: _PreviewKey, reviews: int | None) -> PolicyEffect:
        """Estimate an override of `reviews`; with None, the active capacity."""
        _, preview = self._prepare_preview(key)
        policy = self.config.get_snapshot().policy
        if reviews is None:
            return preview.estimate_active(policy)
        return preview.estimate_proposed(policy, reviews)

    @cache_by_cost
    def _estimate_curve(self, key: _PreviewKey, max_reviews: float) -> dict[int, PolicyEffect]:
        _, preview = self._prepare_preview(key)
        policy = self.config.get_snapshot().policy
        limits = {round(max_reviews * share) for share in _CURVE_POSITIONS}
        return {limit: preview.estimate_proposed(policy, limit) for limit in limits}

    def _build_gain_chart(
        self, key: _PreviewKey, active: int | None, proposed: int | None, before: PolicyEffect
    ) -> Chart:
        """Chart the gain by limit, and mark the `active` and the `proposed` limit."""
        traffic, _ = self._prepare_preview(key)
        policy = self.config.get_snapshot().policy
        midpoint = before.reviews * traffic.scale / 2 if active is None else active
        x_scale = create_value_scale(max(2 * midpoint, proposed or 0), min_high=20)
        markers = [
            (name, style, limit)
            for name, style, limit in (("Now", "ink", active), ("Proposed", "second", proposed))
            if limit is not None
        ]
        effects = self._estimate_curve(key, x_scale.high) | {
            limit: self._estimate_effect(key, limit) for *_, limit in markers
        }
        gains = {limit: traffic.scale * effects[limit].gain for limit in sorted(effects)}
        x_title = f"Reviews per {format_window_name(policy.capacity)}"
        y_title = f"Saved, {policy.costs.currency} {traffic.period}"
        chart = Chart(
            f"What reviews save, up to {format_money(max(gains.values()))} at {max(gains):,}",
            x_scale,
            create_value_scale(max(gains.values())),
            [
                [x_title, y_title],
                *([f"{limit:,}", format_money(gain)] for limit, gain in gains.items()),
            ],
            x_title,
        )
        chart.add_line(y_title, "main", list(gains), list(gains.values()), filled=True)
        for name, style, limit in markers:
            tooltip = f"{limit:,} reviews save {format_money(gains[limit])}"
            chart.add_dot(name, style, limit, gains[limit], tooltip)
        return chart
