"""Estimates what more reviews would save, on the sample of recent traffic."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from triage.durations import DAY_MS
from triage.monitoring.sampling import PolicyEffect, TrafficSample
from triage.policy.schema import Policy
from worker.capacity.sampler import read_sample
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.redis.client import RedisClient
from worker.web.console.cache import cache_by_cost
from worker.web.console.formatting import format_duration


@dataclass(frozen=True)
class ScaledSample:
    """A sum over `sample`, multiplied by `scale`, is the value for `period`, such as "a day"."""

    sample: TrafficSample
    scale: float
    period: str


@dataclass(frozen=True)
class ExtraGain:
    """The expected net saving of additional reviews, for `period`."""

    gain: float
    period: str


@dataclass(frozen=True, eq=False)
class SavingsEstimator:
    """A `policy_version` argument is only a cache key."""

    redis: RedisClient
    config: ConfigProvider
    clock: Clock

    @cache_by_cost
    def get_sample(self) -> TrafficSample:
        return read_sample(self.redis, self.clock.get_now_ms())

    @cache_by_cost
    def get_scaled_sample(self, policy_version: str) -> ScaledSample:
        """Use only complete windows, if any: a partial one would get a full window's slots."""
        now_ms = self.clock.get_now_ms()
        schedule = self.config.get_snapshot().schedule
        sample = self.get_sample()
        times_ms = np.array([row.timestamp for row in sample.rows], dtype=np.int64)
        first_ms = int(times_ms.min(initial=now_ms))
        start_ms = schedule.get_window(first_ms).end_ms
        end_ms = schedule.get_window(now_ms).start_ms
        indices = np.flatnonzero((times_ms >= start_ms) & (times_ms < end_ms))
        if end_ms - start_ms < DAY_MS or not len(indices):
            return ScaledSample(sample, 1, f"in the last {format_duration(now_ms - first_ms)}")
        sample = TrafficSample([sample.rows[index] for index in indices], sample.weight[indices])
        return ScaledSample(sample, DAY_MS / (end_ms - start_ms), "a day")

    def estimate_extra_gain(self, extra_review_count: int) -> ExtraGain | None:
        """Estimate `extra_review_count` more reviews a window. None without a limit or a sample."""
        snapshot = self.config.get_snapshot()
        override = snapshot.get_override_period(self.clock)
        # The estimate is a daily rate, which a timed override does not change.
        override_reviews = override.reviews if override and override.end_ms is None else None
        return self._compute_extra_gain(snapshot.version, override_reviews, extra_review_count)

    @cache_by_cost
    def _compute_extra_gain(
        self, policy_version: str, override_reviews: int | None, extra_review_count: int
    ) -> ExtraGain | None:
        policy = self.config.get_snapshot().policy
        scaled = self.get_scaled_sample(policy_version)
        if not scaled.sample.rows:
            return None
        raised = _estimate_extra_reviews(
            scaled.sample, policy, override_reviews, extra_review_count
        )
        if raised is None:
            return None
        current = scaled.sample.estimate_effect(policy, override_reviews)
        return ExtraGain(scaled.scale * (raised.gain - current.gain), scaled.period)


def _estimate_extra_reviews(
    sample: TrafficSample, policy: Policy, override_reviews: int | None, extra_review_count: int
) -> PolicyEffect | None:
    capacity = policy.capacity
    if (reviews := capacity.reviews if override_reviews is None else override_reviews) is not None:
        return sample.estimate_effect(policy, reviews + extra_review_count)
    if not capacity.shifts:
        return None
    shifts = tuple(
        replace(shift, reviews=shift.reviews + extra_review_count) for shift in capacity.shifts
    )
    return sample.estimate_effect(replace(policy, capacity=replace(capacity, shifts=shifts)))
