"""Slot allocation: which transactions in the band are reviewed.

The worker and the backtest both call `allocate_slots`. They differ only in the `SlotCounter`: one
in Redis shared by all workers, or `InMemorySlotCounter` for a replay.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from triage.arrays import BoolArray, FloatArray, IntArray
from triage.capacity import pacing
from triage.capacity.overrides import OverridePeriod, SlotLimits, SlotUsage, compute_slot_limits
from triage.capacity.schedule import Window
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason

_INFINITE_RESERVE = 1e18


@dataclass(frozen=True, slots=True)
class ExtraSlotRequests:
    """Requests for the extra slots of a raise. `pacing.ExtraDemand` defines the two arrays.

    With shifts, the extra staff work from `staffed_ms` to `end_ms`, and take `review_ms` a case.
    Their backlog is that of the extra slots used from `start_ms` on.
    """

    reserve: FloatArray
    share: FloatArray
    start_ms: int
    staffed_ms: int
    end_ms: int
    review_ms: int


@dataclass(frozen=True, slots=True)
class SlotRequests:
    """The rows that ask one window for slots, in order of arrival.

    A row wins if at least `slots_needed` are left. A shift's people take `review_ms` for each
    case, one after another, and must get to this one before `latest_start_ms`.
    """

    window: Window
    reviews: int | None
    rows: IntArray
    now_ms: IntArray
    slots_needed: IntArray
    latest_start_ms: IntArray
    review_ms: int
    histogram_cells: dict[Window, IntArray]
    counted_from_ms: int | None = None
    extra: ExtraSlotRequests | None = None

    @property
    def limits(self) -> SlotLimits:
        policy_limit = self.window.reviews if self.extra else self.reviews
        from_ms = self.window.end_ms if self.counted_from_ms is None else self.counted_from_ms
        return SlotLimits(self.reviews, policy_limit, from_ms)


type SlotCounter = Callable[[SlotRequests], BoolArray | None]
"""Returns the mask of granted requests, or None if the counter is unavailable."""


def compute_event_clock_ms(timestamps_ms: IntArray, clock_ms: int, wall_ms: int) -> IntArray:
    """Return each row's event time: the running maximum of the timestamps up to `wall_ms`."""
    past = np.where(timestamps_ms <= wall_ms, timestamps_ms, 0)
    return np.maximum(np.maximum.accumulate(past), clock_ms)


def compute_deadlines_ms(timestamps_ms: IntArray, now_ms: IntArray, deadline_ms: int) -> IntArray:
    return np.minimum(timestamps_ms, now_ms) + deadline_ms


def allocate_slots(
    decisions: Decisions,
    now_ms: IntArray,
    pacer: pacing.Pacer,
    counter: SlotCounter,
    *,
    reviews: int | None = None,
    override: OverridePeriod | None = None,
    replay: bool = False,
) -> None:
    """Leaves `review` on the rows that win a slot, and gives the rest their two-way action.

    `now_ms` has a time for each row; `replay` says that it is an event clock. `reviews` replaces
    each window's own number. `override`, which excludes `reviews`, is active for the whole batch.
    """
    band_rows = decisions.review_rows
    for window, indices in pacer.schedule.split(now_ms[band_rows]):
        rows = band_rows[indices]
        now = now_ms[rows]
        timestamps = decisions.transactions.timestamp_ms[rows]
        limits = compute_slot_limits(window, override)
        if reviews is not None:
            limits = replace(limits, total=reviews, policy=reviews)
        slots_needed = np.ones(len(rows), dtype=np.int64)
        histogram_cells = dict[Window, IntArray]()
        extra_window = limits.extra_window
        demand = None
        if decisions.policy.capacity.rank_by != "arrival":
            rank = pacing.compute_ranks(decisions, rows)
            times = now if replay else np.minimum(timestamps, now)
            if extra_window:
                slots_needed, histogram_cells, demand = pacer.compute_raise_demand(
                    rank, times, window, extra_window
                )
            else:
                slots_needed, histogram_cells = pacer.compute_slots_needed(
                    rank, times, window, limits.policy
                )

        deadline = compute_deadlines_ms(timestamps, now, pacer.schedule.deadline_ms)
        unexpired_mask = deadline > now
        latest_start_ms = np.minimum(deadline, window.end_ms)[unexpired_mask]
        decisions.apply_two_way_action(rows[~unexpired_mask], Reason.STALE)
        extra = None
        if extra_window:
            demand = demand or pacing.ExtraDemand.create_empty(len(rows))
            # A slot dated before `counted_from_ms`, by clock skew, would escape the limit.
            reserve = np.where(now < limits.counted_from_ms, _INFINITE_RESERVE, demand.reserve)
            extra = _build_extra_requests(
                window,
                extra_window,
                limits.counted_from_ms,
                reserve[unexpired_mask],
                demand.share[unexpired_mask],
            )
        rows = rows[unexpired_mask]
        review_ms = _compute_review_ms(window, limits.policy)
        requests = SlotRequests(
            window,
            limits.total,
            rows,
            now[unexpired_mask],
            slots_needed[unexpired_mask],
            latest_start_ms,
            review_ms,
            histogram_cells,
        )
        granted_mask = counter(
            replace(requests, counted_from_ms=limits.counted_from_ms, extra=extra)
        )
        if granted_mask is None:
            decisions.apply_two_way_action(rows, Reason.REVIEW_UNAVAILABLE)
        else:
            decisions.apply_two_way_action(rows[~granted_mask], Reason.CAPACITY)


def _compute_review_ms(window: Window, reviews: int | None) -> int:
    """Return the time that a shift has for each of `reviews` cases; 0 without shifts."""
    if window.staffed_ms is None or not reviews:
        return 0
    return max((window.end_ms - window.staffed_ms) // reviews, 1)


def _build_extra_requests(
    window: Window,
    extra_window: Window,
    counted_from_ms: int,
    reserve: FloatArray,
    share: FloatArray,
) -> ExtraSlotRequests:
    staffed_ms = extra_window.staffed_ms or 0
    if staffed_ms >= extra_window.end_ms:  # The raise ends before the shift, which does the work.
        extra_window = replace(extra_window, end_ms=window.end_ms)
    review_ms = _compute_review_ms(extra_window, extra_window.reviews)
    start_ms = max(extra_window.start_ms, counted_from_ms)
    return ExtraSlotRequests(reserve, share, start_ms, staffed_ms, extra_window.end_ms, review_ms)


@dataclass
class InMemorySlotCounter:
    """The counter for one process, over transactions whose ids are all different."""

    used: dict[Window, int] = field(default_factory=lambda: defaultdict(int))
    _extra_times_ms: dict[Window, list[int]] = field(default_factory=lambda: defaultdict(list))
    _backlogs: dict[Window, tuple[int, int]] = field(default_factory=dict)
    """By window: `review_ms`, and until when the shift is busy. Another `review_ms` resets it."""

    def __call__(self, requests: SlotRequests) -> BoolArray:
        window = requests.window
        granted_mask = np.full(len(requests.rows), requests.reviews is None)
        if requests.reviews is not None:
            extra_times_ms = self._extra_times_ms[window]
            lapsed_count = bisect_left(extra_times_ms, requests.limits.counted_from_ms)
            extra_count = len(extra_times_ms)
            usage = SlotUsage(self.used[window], extra_count, extra_count - lapsed_count)
            free_count, extra_free_count = requests.limits.count_free_slots(usage)
            policy_free_count = free_count
            review_ms, busy_until = self._backlogs.get(window, (None, 0))
            if review_ms != requests.review_ms:
                busy_until = window.staffed_ms or 0
            candidate_rows = np.flatnonzero(requests.slots_needed <= free_count)
            columns = (
                requests.slots_needed[candidate_rows],
                requests.now_ms[candidate_rows],
                requests.latest_start_ms[candidate_rows],
            )
            for row, slots_needed, now, latest_start_ms in zip(
                candidate_rows.tolist(), *(c.tolist() for c in columns)
            ):
                review_start_ms = max(busy_until, now)
                if slots_needed <= free_count and review_start_ms < latest_start_ms:
                    granted_mask[row] = True
                    free_count = free_count - 1
                    busy_until = review_start_ms + requests.review_ms
            if requests.review_ms:
                self._backlogs[window] = requests.review_ms, busy_until
            if requests.extra:
                policy_free_counts = policy_free_count - granted_mask.cumsum()
                self._allocate_extra(
                    requests, requests.extra, granted_mask, policy_free_counts, extra_free_count
                )
        self.used[window] += int(granted_mask.sum())
        return granted_mask

    def _allocate_extra(
        self,
        requests: SlotRequests,
        extra: ExtraSlotRequests,
        granted_mask: BoolArray,
        policy_free_counts: IntArray,
        free_count: int,
    ) -> None:
        """Give `free_count` extra slots to rows that are False in `won`, and set them there."""
        times_ms = self._extra_times_ms[requests.window]
        busy_until_ms = extra.staffed_ms
        for time_ms in times_ms[bisect_left(times_ms, extra.start_ms) :]:
            busy_until_ms = max(busy_until_ms, time_ms) + extra.review_ms
        reserve = np.maximum(extra.reserve - extra.share * policy_free_counts, 0)
        for row in np.flatnonzero(~granted_mask & (reserve < free_count)).tolist():
            now_ms = int(requests.now_ms[row])
            review_start_ms = max(busy_until_ms, now_ms)
            in_time = not extra.review_ms or review_start_ms < min(
                requests.latest_start_ms[row], extra.end_ms
            )
            if reserve[row] < free_count and in_time:
                granted_mask[row] = True
                free_count = free_count - 1
                busy_until_ms = review_start_ms + extra.review_ms
                times_ms.append(now_ms)
