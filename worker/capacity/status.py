"""Where the window stands. The command, the API and the metrics all show this."""

import math

import msgspec

from triage.capacity.overrides import compute_slot_limits
from worker.capacity.pacing_state import PacingState
from worker.capacity.slot_counter import RedisSlotCounter
from worker.clock import Clock
from worker.config.overrides import Override
from worker.config.snapshot import ConfigSnapshot
from worker.redis.client import RedisClient


class CapacityStatus(msgspec.Struct):
    """`reviews` is null without a limit; `needed_to_win` when nothing can win a slot now.

    `used` counts against `reviews`. `opened` also has the cases opened on the extra slots of an
    earlier raise. `extra_left` is the part of the free slots that the active raise has added.
    `shift_start_ms` is null without shifts. No case opens before `intake_start_ms`, because it
    would expire before that shift starts.
    """

    reviews: int | None
    used: int
    opened: int
    extra_left: int
    policy_reviews: int | None
    override: Override | None
    window_start_ms: int
    window_end_ms: int
    now_ms: int
    timezone: str
    rank_by: str
    needed_to_win: float | None
    gain_turned_away: float
    currency: str
    policy_version: str
    shift_start_ms: int | None
    intake_start_ms: int


def get_capacity_status(
    redis: RedisClient, snapshot: ConfigSnapshot, clock: Clock
) -> CapacityStatus:
    policy = snapshot.policy
    now_ms = clock.get_now_ms()
    wall_ms = clock.get_wall_ms()
    window = snapshot.schedule.get_window(now_ms)
    limits = compute_slot_limits(window, snapshot.get_override_period(clock))
    slots = RedisSlotCounter(redis)
    usage = slots.fetch_usage(window, limits.counted_from_ms)
    pacing_state = PacingState(redis, policy)
    pacing_state.refresh(window)
    needed = (
        0.0
        if limits.total is None
        else pacing_state.compute_needed_to_win(window, now_ms, limits, usage)
    )
    if window.staffed_ms is not None:
        review_start_ms = window.staffed_ms
        if not limits.count_free_slots(usage)[1]:  # Extra slots have a backlog of their own.
            review_start_ms = max(
                review_start_ms, slots.fetch_backlog_end_ms(window, limits.policy)
            )
        if review_start_ms >= min(now_ms + snapshot.schedule.deadline_ms, window.end_ms):
            needed = math.inf
    return CapacityStatus(
        reviews=limits.total,
        used=usage.counted_count,
        opened=usage.total_count,
        extra_left=limits.count_free_slots(usage)[1],
        policy_reviews=window.reviews,
        override=snapshot.override and snapshot.override.get_if_active(wall_ms),
        window_start_ms=window.start_ms,
        window_end_ms=window.end_ms,
        now_ms=now_ms,
        timezone=policy.capacity.timezone,
        rank_by=policy.capacity.rank_by,
        needed_to_win=needed if math.isfinite(needed) else None,
        gain_turned_away=slots.fetch_rejected_gain(window),
        currency=policy.costs.currency,
        policy_version=snapshot.version,
        shift_start_ms=window.staffed_ms,
        intake_start_ms=window.intake_ms,
    )
