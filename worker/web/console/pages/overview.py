"""The Overview page: slot usage, and today's queue, verdicts and expected costs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from triage.arrays import FloatArray
from triage.capacity.overrides import SlotLimits, compute_slot_limits
from triage.capacity.pacing import BUCKET_COUNT
from triage.capacity.schedule import Window
from triage.formatting import format_integer
from worker.capacity.daily_totals import fetch_daily_totals, get_local_day
from worker.capacity.pacing_state import PacingState
from worker.capacity.status import CapacityStatus, get_capacity_status
from worker.cases.index import CaseIndex
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.redis.client import RedisClient
from worker.web.console.activity import QueueActivity, summarize_activity
from worker.web.console.charts import (
    Chart,
    compute_round_times,
    create_time_scale,
    create_value_scale,
)
from worker.web.console.formatting import format_duration, to_local_time
from worker.web.console.page import ConsolePage, View
from worker.web.console.savings_estimate import SavingsEstimator
from worker.web.endpoints import ApiRequest

_POINT_COUNT = 145
_MIN_PROFILE_CASE_COUNT = 100
_DEFAULT_ANALYST_REVIEWS = 50
_MAX_ANALYST_REVIEWS = 100_000
_OUTCOME_LABELS = {
    "genuine": "Genuine",
    "fraud": "Fraud",
    "expired": "Expired",
    "cancelled": "Cancelled",
}


class OverviewQuery(msgspec.Struct):
    """`analyst_reviews` is the number of reviews that one more analyst would do in a window."""

    analyst_reviews: Annotated[int, Meta(ge=1, le=_MAX_ANALYST_REVIEWS)] = _DEFAULT_ANALYST_REVIEWS


@dataclass(frozen=True)
class OverviewPage(ConsolePage):
    path = "/overview"
    query_type = OverviewQuery
    icon = "overview"

    redis: RedisClient
    config: ConfigProvider
    clock: Clock
    cases: CaseIndex
    estimator: SavingsEstimator

    def build_view(self, request: ApiRequest[OverviewQuery]) -> View:
        snapshot = self.config.get_snapshot()
        timezone = snapshot.policy.capacity.timezone
        day = get_local_day(timezone, self.clock.get_now_ms())
        activity = summarize_activity(self.cases, self.clock.get_now_ms, day.start_ms)
        analyst_reviews = request.arguments.analyst_reviews
        context = {
            "activity": activity,
            "depth_chart": _build_depth_chart(activity, timezone),
            "outcomes_chart": _build_outcomes_chart(activity, timezone),
            "status": None,
            "totals": None,
            "extra_gain": None,
            "analyst_reviews": analyst_reviews,
            "max_analyst_reviews": _MAX_ANALYST_REVIEWS,
        }
        if self.redis.is_ready:
            status = get_capacity_status(self.redis, snapshot, self.clock)
            window = snapshot.schedule.get_window(status.now_ms)
            limits = compute_slot_limits(window, snapshot.get_override_period(self.clock))
            profile = _compute_arrival_profile(PacingState(self.redis, snapshot.policy), window)
            chart, paced_count = _build_slots_chart(activity, status, window, limits, profile)
            context |= {
                "status": status,
                "slots_chart": chart,
                "paced_count": paced_count,
                "totals": fetch_daily_totals(self.redis, day),
                "extra_gain": self.estimator.estimate_extra_gain(analyst_reviews),
            }
        return View("overview", context)


def _compute_arrival_profile(pacing: PacingState, window: Window) -> FloatArray | None:
    """Return the cumulative share of cases at each bucket edge, or None without enough history."""
    pacing.refresh(window)
    counts = pacing.pacer.counts
    complete = [counts[start_ms] for start_ms in sorted(counts)[1:] if start_ms < window.start_ms]
    if sum(window_counts.sum() for window_counts in complete) < _MIN_PROFILE_CASE_COUNT:
        return None
    cumulative_counts: FloatArray = np.append(0, np.sum(complete, axis=(0, 2)).cumsum())
    return cumulative_counts / float(cumulative_counts[-1])


def _build_slots_chart(
    activity: QueueActivity,
    status: CapacityStatus,
    window: Window,
    limits: SlotLimits,
    arrival_profile: FloatArray | None,
) -> tuple[Chart, float]:
    """Return the chart, and the number of slots that the pace would have used by now."""
    reviews = status.reviews or 0
    edges = np.linspace(window.intake_ms, window.end_ms, BUCKET_COUNT + 1)
    shares = np.linspace(0, 1, BUCKET_COUNT + 1) if arrival_profile is None else arrival_profile
    pace = (limits.policy or 0) * shares
    if extra := limits.extra_window:
        start, end = np.interp([extra.intake_ms, extra.end_ms], edges, shares)
        pace += (extra.reviews or 0) * np.interp(shares, [start, end], [0, 1])
    times = np.linspace(window.start_ms, status.now_ms, _POINT_COUNT)
    lapsed_ms = activity.extra_opened_ms[activity.extra_opened_ms < limits.counted_from_ms]
    counts = np.searchsorted(activity.opened_ms, times) - np.searchsorted(lapsed_ms, times)
    used = np.append(counts[:-1] - counts[0], status.used)
    paced = np.interp(times, edges, pace)
    chart = Chart(
        f"{status.used:,} slots are used in this window"
        + (f", against {paced[-1]:,.0f} at the pace, of {reviews:,}" if reviews else ""),
        create_time_scale(window.start_ms, window.end_ms, status.timezone),
        create_value_scale(max(reviews, status.used)),
        _build_table(times, status.timezone, {"Used": used} | ({"Pace": paced} if reviews else {})),
    )
    chart.add_line("Used", "main", times, used, filled=True)
    if reviews:
        chart.add_line(
            "Even pace" if arrival_profile is None else "Usual pace", "neutral dashed", edges, pace
        )
    chart.add_dot("", "main", status.now_ms, status.used, f"{status.used:,} used")
    return chart, float(paced[-1])


def _build_depth_chart(activity: QueueActivity, timezone: str) -> Chart:
    times = np.linspace(activity.start_ms, activity.now_ms, _POINT_COUNT)
    depth = activity.count_open_cases(times.astype(np.int64))
    chart = Chart(
        f"{depth[-1]:,} cases are open now; the peak in this period was {depth.max():,}",
        create_time_scale(activity.start_ms, activity.now_ms, timezone),
        create_value_scale(int(depth.max())),
        _build_table(times, timezone, {"Open cases": depth}),
    )
    chart.add_line("Open cases", "second", times, depth, filled=True)
    return chart


def _build_outcomes_chart(activity: QueueActivity, timezone: str) -> Chart:
    times = compute_round_times(activity.start_ms, activity.now_ms, timezone, 30)
    edges = np.array(times)
    counts = {
        cause: np.histogram(activity.closed_ms_by_cause.get(cause, []), edges)[0]
        for cause in _OUTCOME_LABELS
    }
    counts = {
        cause: histogram
        for cause, histogram in counts.items()
        if cause != "cancelled" or histogram.any()
    }
    chart = Chart(
        f"Cases closed in each {format_duration(times.step)}: "
        + ", ".join(f"{histogram.sum():,} {cause}" for cause, histogram in counts.items()),
        create_time_scale(times[0], times[-1], timezone),
        create_value_scale(np.sum(list(counts.values()), axis=0).max()),
        _build_table(
            edges[:-1],
            timezone,
            {_OUTCOME_LABELS[cause]: histogram for cause, histogram in counts.items()},
            1,
        ),
    )
    series = [
        (_OUTCOME_LABELS[cause], cause, histogram.tolist()) for cause, histogram in counts.items()
    ]
    chart.add_bars(edges, series, format_integer, stacked=True)
    return chart


def _build_table(
    times_ms: FloatArray, timezone: str, columns: Mapping[str, Iterable[float]], row_step: int = 12
) -> list[list[str]]:
    rows = list(zip(times_ms, *columns.values()))[::row_step]
    return [
        ["Time", *columns],
        *(
            [f"{to_local_time(time_ms, timezone):%a %X}", *map(format_integer, row)]
            for time_ms, *row in rows
        ),
    ]
