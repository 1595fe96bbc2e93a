"""Sets the gauges at each scrape, from memory, so that a scrape never waits for Kafka or Redis."""

import math

from triage.capacity.overrides import compute_slot_limits
from worker.capacity.slot_counter import RedisSlotCounter
from worker.capacity.status import get_capacity_status
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.calibration_report import get_calibration_report
from worker.config.lists import get_lists
from worker.config.snapshot import ConfigProvider, ConfigSnapshot
from worker.health import HealthMonitor
from worker.observability.metrics import Metrics, format_model_label
from worker.redis.client import RedisClient


class GaugeUpdater:
    def __init__(
        self,
        metrics: Metrics,
        config: ConfigProvider,
        clock: Clock,
        cases: CaseIndex,
        counter: RedisSlotCounter,
        redis: RedisClient,
        health: HealthMonitor,
    ) -> None:
        self._metrics = metrics
        self._config = config
        self._clock = clock
        self._cases = cases
        self._counter = counter
        self._redis = redis
        self._health = health

    def update(self, file_policy_version: str) -> None:
        snapshot = self._config.get_snapshot()
        now_ms = self._clock.get_now_ms()
        self._update_capacity(snapshot, now_ms)
        self._update_queue(now_ms)
        self._update_config(snapshot, file_policy_version)
        self._update_calibration()
        for dependency, is_up in (self._health.dependencies | {"redis": self._redis.is_up}).items():
            self._metrics.dependency_up.labels(dependency).set(is_up)

    def update_needed_to_win(self) -> None:
        """Called by a timer, because it reads Redis: this worker's histogram is stale when idle."""
        status = get_capacity_status(self._redis, self._config.get_snapshot(), self._clock)
        needed = status.needed_to_win
        self._metrics.needed_to_win.set(math.inf if needed is None else needed)

    def _update_capacity(self, snapshot: ConfigSnapshot, now_ms: int) -> None:
        metrics = self._metrics
        window = snapshot.schedule.get_window(now_ms)
        override = snapshot.get_override_period(self._clock)
        limits = compute_slot_limits(window, override)
        lapsed_count = sum(
            case.extra_slot and window.start_ms <= case.opened_ms < limits.counted_from_ms
            # No case has an extra slot before the first override.
            for case in (self._cases.get_all() if snapshot.override_start_ms else ())
        )
        metrics.capacity_reviews.set(math.inf if limits.total is None else limits.total)
        metrics.capacity_used.set(max(self._counter.get_counts(window).used - lapsed_count, 0))
        metrics.capacity_overridden.set(override is not None)
        metrics.window_elapsed.set((now_ms - window.start_ms) / (window.end_ms - window.start_ms))

    def _update_queue(self, now_ms: int) -> None:
        case = self._cases.get_next_expiring_case()
        self._metrics.queue_cases.set(self._cases.open_count)
        self._metrics.queue_age.set((now_ms - case.opened_ms) / 1000 if case else 0)
        self._metrics.next_deadline.set((case.deadline_ms - now_ms) / 1000 if case else math.inf)

    def _update_config(self, snapshot: ConfigSnapshot, file_policy_version: str) -> None:
        metrics = self._metrics
        config_map = self._config.config_map
        metrics.policy.clear()
        metrics.policy.labels(snapshot.version, snapshot.policy.costs.currency).set(1)
        metrics.policy_changed.set(config_map.get_stamp("policy") // 1000 / 1000)
        metrics.file_policy_active.set(snapshot.version == file_policy_version)
        metrics.shadow.clear()
        if snapshot.shadow:
            metrics.shadow.labels(snapshot.shadow.version).set(1)
        for kind, count in get_lists(config_map).count_values(self._clock.get_wall_ms()).items():
            metrics.list_values.labels(kind).set(count)

    def _update_calibration(self) -> None:
        metrics = self._metrics
        report = get_calibration_report(self._config.config_map)
        metrics.model_checked.set(report.checked_ms / 1000 if report else 0)
        for gauge in (metrics.model_loss, metrics.model_frauds, metrics.model_calibrated):
            gauge.clear()
        for model in report.models if report else ():
            label = format_model_label(model.model_version)
            metrics.model_loss.labels(label, "expected").set(model.expected_loss)
            metrics.model_loss.labels(label, "realised").set(model.realised_loss)
            metrics.model_frauds.labels(label, "expected").set(model.expected_frauds)
            metrics.model_frauds.labels(label, "realised").set(model.frauds)
            if model.honest is not None:
                metrics.model_calibrated.labels(label).set(model.honest)
