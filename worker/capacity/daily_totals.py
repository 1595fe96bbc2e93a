"""Sums the expected costs of the committed decisions of the current local day, across workers."""

import secrets
from collections.abc import Collection
from functools import lru_cache

import msgspec
import numpy as np

from triage.capacity.allocation import compute_event_clock_ms
from triage.capacity.schedule import Schedule, Window
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from triage.decisions.rule import compute_approve_cost
from triage.durations import DAY_MS
from triage.policy.schema import CapacityConfig
from worker.clock import Clock
from worker.redis.client import RedisClient

_RETENTION_MS = 2 * DAY_MS


class DailyTotals(msgspec.Struct, frozen=True):
    """Sums over each transaction's first decision. The earliest was made at `first_ms`."""

    first_ms: int
    decision_count: int
    approve_all_cost: float
    expected_cost: float
    admitted_gain: float
    rejected_gain: float

    def merge(self, other: DailyTotals) -> DailyTotals:
        return DailyTotals(
            min(self.first_ms, other.first_ms),
            self.decision_count + other.decision_count,
            self.approve_all_cost + other.approve_all_cost,
            self.expected_cost + other.expected_cost,
            self.admitted_gain + other.admitted_gain,
            self.rejected_gain + other.rejected_gain,
        )


class DailyTotalsRecorder:
    """Stores this process's running totals in a hash field of its own.

    So a repeated `flush` counts nothing twice, and the next one restores a wiped Redis.
    """

    def __init__(self, redis: RedisClient, clock: Clock) -> None:
        self._clock = clock
        self._last_batch_ms = 0
        self._redis = redis
        self._field = secrets.token_hex(8)
        self._latest: tuple[Window, DailyTotals] | None = None

    def add(self, decisions: Decisions, repeat_rows: Collection[int]) -> None:
        """Add a committed, non-empty batch. Its `repeat_rows` were counted before."""
        end_ms = self._clock.get_now_ms()
        start_ms = self._last_batch_ms if self._clock.is_replay else end_ms  # A replay spans days.
        now_ms = compute_event_clock_ms(decisions.transactions.timestamp_ms, start_ms, end_ms)
        self._last_batch_ms = end_ms
        day = get_local_day(decisions.policy.capacity.timezone, end_ms)
        mask = now_ms >= day.start_ms
        mask[list(repeat_rows)] = False
        transactions = decisions.transactions
        approve_cost = compute_approve_cost(transactions.probability, transactions.prices)
        gain_by_reason = np.bincount(decisions.reason[mask], decisions.gain[mask], len(Reason))
        totals = DailyTotals(
            first_ms=int(now_ms[mask.argmax() if mask.any() else -1]),
            decision_count=int(np.count_nonzero(mask)),
            approve_all_cost=float(approve_cost.sum(where=mask)),
            expected_cost=float(decisions.expected_cost.sum(where=mask)),
            admitted_gain=float(gain_by_reason[Reason.UNCERTAIN]),
            rejected_gain=float(gain_by_reason[Reason.CAPACITY]),
        )
        if self._latest and self._latest[0] == day:
            totals = totals.merge(self._latest[1])
        self._latest = day, totals

    def flush(self) -> None:
        if self._latest:
            day, totals = self._latest
            key = self._redis.keys.get_totals_key(day.start_ms)
            self._redis.redis.hset(key, self._field, msgspec.json.encode(totals))
            self._redis.redis.pexpire(key, _RETENTION_MS)


def fetch_daily_totals(redis: RedisClient, day: Window) -> DailyTotals | None:
    """Return all workers' totals for `day`, or None if none has stored any."""
    merged = None
    for value in redis.redis.hvals(redis.keys.get_totals_key(day.start_ms)):
        totals = msgspec.json.decode(value, type=DailyTotals)
        merged = totals.merge(merged) if merged else totals
    return merged


def get_local_day(timezone: str, time_ms: int) -> Window:
    return _get_daily_schedule(timezone).get_window(time_ms)


@lru_cache(maxsize=4)
def _get_daily_schedule(timezone: str) -> Schedule:
    return Schedule(CapacityConfig(timezone=timezone), deadline_ms=0)
