"""Allocates review slots for a batch from the shared counter, and refuses them without Redis."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from triage.arrays import BoolArray, IntArray
from triage.capacity.allocation import SlotRequests, allocate_slots
from triage.capacity.schedule import Window
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from worker.capacity.pacing_state import PacingProvider, PacingState
from worker.capacity.sampler import TrafficSampler, read_sample
from worker.capacity.slot_counter import RedisSlotCounter
from worker.cases.queue import ReviewQueue
from worker.clock import Clock
from worker.config.snapshot import ConfigSnapshot
from worker.redis.client import RedisClient
from worker.redis.keys import REFUSAL_RETENTION_MS

_MAX_LOCAL_REFUSALS = 200_000
_MIN_LEASE_MS = 3_000
_MAX_LEASE_MS = 60_000
"""The time allowed from allocation to confirmation. It doubles for each retry of a slower batch."""

type Check = Callable[[], bool]


@dataclass(frozen=True, slots=True)
class Allocation:
    """A batch's granted slots. Only slots of a limited window are in `windows_by_id`."""

    lease_expiry_s: float
    is_same_redis: Check
    windows_by_id: dict[str, Window] = field(default_factory=dict)
    already_allocated_rows: set[int] = field(default_factory=set)
    extra_rows: set[int] = field(default_factory=set)


class SlotAllocator:
    """`create_fence` returns a check that fails once another Redis has been activated."""

    def __init__(
        self,
        redis: RedisClient,
        counter: RedisSlotCounter,
        pacing: PacingProvider,
        sampler: TrafficSampler,
        queue: ReviewQueue,
        clock: Clock,
        create_fence: Callable[[], Check],
    ) -> None:
        self._redis = redis
        self._counter = counter
        self._pacing = pacing
        self._sampler = sampler
        self._queue = queue
        self._clock = clock
        self._create_fence = create_fence
        self._seeded_state: PacingState | None = None
        self._lease_ms = _MIN_LEASE_MS
        self._is_batch_counted = False
        """The batch in flight is in the pacing histogram, so a retry must not add it again."""
        self._local_refusals_ms: dict[str, int] = {}
        """When each ID was refused while Redis, which stores refusals, was unavailable."""

    def allocate(
        self, decisions: Decisions, now_ms: IntArray, snapshot: ConfigSnapshot
    ) -> Allocation:
        """Leave `review` on the rows of `decisions` that are granted a slot."""
        # A retried batch is paced differently, and a replay must match the backtest at any speed.
        lease_ms = _MAX_LEASE_MS if self._clock.is_replay else self._lease_ms
        allocation = Allocation(time.monotonic() + lease_ms / 1000, self._create_fence())
        state = self._pacing.get_state(snapshot.policy)
        is_retry = self._is_batch_counted

        def request_slots(requests: SlotRequests) -> BoolArray:
            ids = list(map(decisions.transactions.id.__getitem__, requests.rows.tolist()))
            self._is_batch_counted = True
            grants = self._counter.allocate(
                replace(requests, histogram_cells={}) if is_retry else requests,
                ids,
                state.basis,
                self._queue.filled_to,
                lease_ms,
            )
            rows = requests.rows
            allocation.already_allocated_rows.update(rows[grants.already_allocated].tolist())
            allocation.extra_rows.update(rows[grants.extra].tolist())
            if requests.reviews is not None:
                granted_ids = compress(ids, grants.granted.tolist())
                allocation.windows_by_id.update(dict.fromkeys(granted_ids, requests.window))
            return grants.granted

        if self._local_refusals_ms and len(now_ms):
            self._redis.try_call(partial(self._refuse_retries, decisions, int(now_ms[0])))
        if len(rows := decisions.review_rows):
            if snapshot.policy.capacity.rank_by != "arrival":
                self._redis.try_call(partial(self._refresh_pacing, state, int(now_ms[rows[0]])))
            allocate_slots(
                decisions,
                now_ms,
                state.pacer,
                lambda requests: self._redis.try_call(partial(request_slots, requests)),
                override=snapshot.get_override_period(self._clock),
                replay=self._clock.is_replay,
            )
        return allocation

    def confirm(self, allocation: Allocation) -> bool:
        """Return whether Redis still holds the slots. Call it after the flush, before the commit.

        A rebuild after this call waits for the transaction, and counts its cases. A loss before it
        is detected here. So no loss lets two workers spend one slot.
        """
        with self._redis.handle_errors():
            if self._counter.holds_slots(allocation.windows_by_id):
                return allocation.is_same_redis()
            if time.monotonic() < allocation.lease_expiry_s:
                self._redis.suspend()
            else:
                self._lease_ms = min(2 * self._lease_ms, _MAX_LEASE_MS)
        return False

    def record_commit(self, decisions: Decisions, now_ms: int) -> None:
        """`decisions` has at least one row."""
        self._is_batch_counted = False
        self._lease_ms = _MIN_LEASE_MS
        self._sampler.add(decisions.transactions, now_ms)
        rejected_gain = decisions.gain[decisions.reason == Reason.CAPACITY].sum()
        self._counter.rejected_gain += float(rejected_gain)
        for row in np.flatnonzero(decisions.reason == Reason.REVIEW_UNAVAILABLE).tolist():
            self._local_refusals_ms[decisions.transactions.id[row]] = now_ms
        if len(self._local_refusals_ms) > _MAX_LOCAL_REFUSALS:
            latest = list(self._local_refusals_ms.items())[-_MAX_LOCAL_REFUSALS // 2 :]
            self._local_refusals_ms = dict(latest)

    def _refuse_retries(self, decisions: Decisions, now_ms: int) -> None:
        cutoff_ms = now_ms - REFUSAL_RETENTION_MS
        rows = [
            row
            for row in decisions.review_rows.tolist()
            if self._local_refusals_ms.get(decisions.transactions.id[row], cutoff_ms) > cutoff_ms
        ]
        decisions.apply_two_way_action(np.array(rows, dtype=np.int64), Reason.CAPACITY)
        if next(reversed(self._local_refusals_ms.values())) <= cutoff_ms:
            self._local_refusals_ms.clear()

    def _refresh_pacing(self, state: PacingState, now_ms: int) -> None:
        window = state.pacer.schedule.get_window(now_ms)
        if state is not self._seeded_state and not state.is_seeded():
            self._sampler.flush()
            state.seed_from(read_sample(self._redis, now_ms), window)
        self._seeded_state = state
        state.refresh(window)
