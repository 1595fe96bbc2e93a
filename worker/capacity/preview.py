"""Compares the active capacity with a proposed override, on the sample of recent traffic."""

from dataclasses import dataclass

from triage.capacity.overrides import OverridePeriod
from triage.durations import SECOND_MS
from triage.monitoring.override_preview import (
    find_comparable_start,
    project_override,
    select_windows,
)
from triage.monitoring.sampling import PolicyEffect, TrafficSample
from triage.policy.schema import Policy
from worker.clock import Clock
from worker.config.snapshot import ConfigSnapshot


@dataclass(frozen=True)
class CapacityPreview:
    """`start_ms` is the time in `sample` that stands for now. `length_ms` is the proposal's."""

    sample: TrafficSample
    active_override: OverridePeriod | None
    start_ms: int
    length_ms: int | None

    def estimate_active(self, policy: Policy, pricing_policy: Policy | None = None) -> PolicyEffect:
        return self.sample.estimate_effect(policy, self.active_override, pricing_policy)

    def estimate_proposed(self, policy: Policy, reviews: int) -> PolicyEffect:
        if self.length_ms is None:
            return self.sample.estimate_effect(policy, reviews)
        end_ms = self.start_ms + self.length_ms
        return self.sample.estimate_effect(policy, OverridePeriod(reviews, self.start_ms, end_ms))


def build_preview(
    sample: TrafficSample, snapshot: ConfigSnapshot, clock: Clock, until_ms: int | None = None
) -> CapacityPreview:
    """With `until_ms`, the preview covers only the windows that such an override would affect."""
    wall_ms = clock.get_wall_ms()
    active = snapshot.get_override_period(clock)
    end_times_ms = (until_ms, active.end_ms if active else None)
    horizon_ms = max(end_ms or 0 for end_ms in end_times_ms) - wall_ms
    if horizon_ms <= 0:
        return CapacityPreview(sample, project_override(active, wall_ms, 0), 0, None)
    start_ms = find_comparable_start(sample, snapshot.schedule, clock.get_now_ms(), horizon_ms)
    length_ms = None
    if until_ms is not None:
        length_ms = max(round((until_ms - wall_ms) / SECOND_MS), 1) * SECOND_MS
        sample = select_windows(sample, snapshot.schedule, start_ms, horizon_ms)
    return CapacityPreview(sample, project_override(active, wall_ms, start_ms), start_ms, length_ms)
