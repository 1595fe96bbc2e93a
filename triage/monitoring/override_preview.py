"""Estimates the effect of a timed capacity override, by moving it into the sampled past."""

from dataclasses import replace

import numpy as np

from triage.capacity.overrides import OverridePeriod
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, parse_duration_ms
from triage.monitoring.sampling import TrafficSample

_WEEK_MS = 7 * DAY_MS


def project_override(
    override: OverridePeriod | None, wall_ms: int, start_ms: int
) -> OverridePeriod | None:
    """Return what remains of `override` at `wall_ms`, moved so that it begins at `start_ms`.

    An override without an end covers the whole sample.
    """
    if override is None or override.end_ms is None:
        return override and OverridePeriod(override.reviews)
    return replace(override, start_ms=start_ms, end_ms=start_ms + override.end_ms - wall_ms)


def find_comparable_start(
    sample: TrafficSample, schedule: Schedule, now_ms: int, length_ms: int
) -> int:
    """Return the start of the sampled period that best stands for the next `length_ms`.

    That is the latest complete one from the same time of day, and with shifts or windows of
    several days from the same weekday. If the sample has none, it is the sample's last
    `length_ms`, or the whole of a shorter sample.
    """
    times_ms = [row.timestamp for row in sample.rows] or [now_ms]
    capacity = schedule.capacity
    is_weekly = capacity.shifts or parse_duration_ms(capacity.window) > DAY_MS
    for cycle_ms in (_WEEK_MS, DAY_MS) if is_weekly else (DAY_MS,):
        start_ms = now_ms + (-length_ms // cycle_ms) * cycle_ms
        if min(times_ms) <= start_ms < max(times_ms):
            return start_ms
    return max(max(times_ms) + 1 - length_ms, min(times_ms))


def select_windows(
    sample: TrafficSample, schedule: Schedule, start_ms: int, length_ms: int
) -> TrafficSample:
    """Return the rows of `sample` in the windows that overlap the `length_ms` from `start_ms`."""
    times_ms = np.array([row.timestamp for row in sample.rows], dtype=np.int64)
    selected_mask = np.zeros(len(times_ms), dtype=bool)
    for window, rows in schedule.split(times_ms):
        selected_mask[rows] = start_ms < window.end_ms and window.start_ms < start_ms + length_ms
    indices = np.flatnonzero(selected_mask)
    return TrafficSample([sample.rows[index] for index in indices], sample.weight[indices])
