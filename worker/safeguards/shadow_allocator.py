"""Allocates the shadow's review slots, from a counter and pacing state under its own keys."""

from dataclasses import replace

from triage.arrays import BoolArray, IntArray
from triage.capacity.allocation import SlotRequests, allocate_slots
from triage.capacity.overrides import compute_slot_limits
from triage.decisions.batch import Decisions
from triage.policy.schema import Policy
from worker.capacity.pacing_state import PacingState
from worker.capacity.sampler import read_sample
from worker.capacity.slot_counter import RedisSlotCounter
from worker.clock import Clock
from worker.config.snapshot import ConfigSnapshot
from worker.redis.client import REDIS_ERRORS, LostWritesError, RedisClient
from worker.redis.keys import RedisKeys

_MAX_PLACEHOLDER_COUNT = 20_000


class ShadowAllocator:
    def __init__(self, redis: RedisClient, keys: RedisKeys, policy: Policy, clock: Clock) -> None:
        self._redis = redis
        self._keys = keys
        self._clock = clock
        self._pacing = PacingState(redis, policy, keys)
        self._counter: RedisSlotCounter | None = None

    def allocate(
        self, decisions: Decisions, now_ms: IntArray, ids: list[str], snapshot: ConfigSnapshot
    ) -> bool:
        """Return False without Redis: the live policy has no reviews then, so it is no baseline.

        `ids` has the ID of each row of `decisions`. A failure does not affect the live policy.
        """
        if not self._redis.is_ready or not len(rows := decisions.review_rows):
            return self._redis.is_ready
        first_ms = int(now_ms[rows[0]])

        def request_slots(requests: SlotRequests) -> BoolArray:
            request_ids = list(map(ids.__getitem__, requests.rows.tolist()))
            return counter.allocate(requests, request_ids, self._pacing.basis, 0).granted

        try:
            with self._redis.limit_time("shadow"):
                counter = self._counter = self._counter or self._create_counter(first_ms, snapshot)
                self._pacing.refresh(self._pacing.pacer.schedule.get_window(first_ms))
                allocate_slots(
                    decisions,
                    now_ms,
                    self._pacing.pacer,
                    request_slots,
                    override=snapshot.get_override_period(self._clock),
                    replay=self._clock.is_replay,
                )
        except (LostWritesError, *REDIS_ERRORS):
            self._counter = None
            return False
        return True

    def _create_counter(self, now_ms: int, snapshot: ConfigSnapshot) -> RedisSlotCounter:
        if self._redis.redis.hsetnx(self._keys.meta, "revision", self._pacing.policy.version):
            window = self._pacing.pacer.schedule.get_window(now_ms)
            self._pacing.seed_from(read_sample(self._redis, now_ms), window)
            self._match_live_usage(now_ms, snapshot)
        return RedisSlotCounter(self._redis, self._keys)

    def _match_live_usage(self, now_ms: int, snapshot: ConfigSnapshot) -> None:
        """Spend the same share of the current window's slots as the live policy has spent."""
        live_window = snapshot.schedule.get_window(now_ms)
        window = self._pacing.pacer.schedule.get_window(now_ms)
        override = snapshot.get_override_period(self._clock)
        live_limits = compute_slot_limits(live_window, override)
        limits = compute_slot_limits(window, override)
        elapsed = replace(live_window, end_ms=now_ms)
        usage = RedisSlotCounter(self._redis).fetch_usage(elapsed, live_limits.counted_from_ms)
        policy_count = total_count = _scale_count(
            usage.counted_count, live_limits.total, limits.total
        )
        if limits.extra_window:
            policy_count = _scale_count(usage.policy_count, live_limits.policy, limits.policy)
        members = [f"earlier {index}" for index in range(min(total_count, _MAX_PLACEHOLDER_COUNT))]
        if members:
            self._redis.redis.zadd(self._keys.slots, dict.fromkeys(members, window.start_ms))
        if extra_members := dict.fromkeys(members[policy_count:], limits.counted_from_ms):
            self._redis.redis.zadd(self._keys.extra_slots, extra_members)


def _scale_count(used_count: int, live_limit: int | None, shadow_limit: int | None) -> int:
    """Return the same share of `shadow_limit` as `used_count` is of `live_limit`."""
    if not shadow_limit:
        return 0
    return used_count * shadow_limit // live_limit if live_limit else used_count
