"""Approves the rows that the holdout selects, within one daily budget for all workers."""

import secrets
from functools import partial

import numpy as np

from triage.arrays import IntArray
from triage.capacity.schedule import Schedule
from triage.decisions.actions import Action
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from triage.durations import DAY_MS
from triage.policy.schema import CapacityConfig
from triage.safeguards.holdout import select_holdout_rows
from worker.clock import Clock
from worker.config.replicated_map import Put, ReplicatedMap
from worker.redis.client import TIMEOUT_S, RedisClient, ScriptArgument

_MIN_EXPOSURE = 1.0
"""The budget that a zero-amount card check spends, so that their number is bounded too."""
_KEY_ENTRY = "holdout-key"


class HoldoutBudget:
    def __init__(self, redis: RedisClient, config_map: ReplicatedMap, clock: Clock) -> None:
        self._redis = redis
        self._config_map = config_map
        self._clock = clock
        self._spent_by_day: dict[int, float] = {}
        """Redis's last reply, by the day's start, so that a wiped Redis gives no second budget."""

    def apply(self, decisions: Decisions, now_ms: IntArray) -> None:
        """While Redis is unavailable, declines stay declines."""
        if holdout := decisions.policy.holdout:
            self._redis.try_call(
                partial(self._spend_budget, decisions, now_ms, holdout.daily_budget)
            )

    def _spend_budget(self, decisions: Decisions, now_ms: IntArray, budget: float) -> None:
        transactions = decisions.transactions
        selected_rows = select_holdout_rows(decisions, now_ms, self._get_key())
        days = Schedule(CapacityConfig(timezone=decisions.policy.capacity.timezone), 0)
        for day, indices in days.split(now_ms[selected_rows]):
            rows = selected_rows[indices]
            min_spent = self._spent_by_day.get(day.start_ms, 0)
            deadline_ms = self._compute_deadline_ms()
            arguments: list[ScriptArgument] = [budget, min_spent, 2 * DAY_MS, deadline_ms]
            for row, exposure in zip(rows.tolist(), transactions.exposure[rows].tolist()):
                arguments += transactions.id[row], max(exposure, _MIN_EXPOSURE)
            key = self._redis.keys.get_holdout_key(day.start_ms)
            spent, *granted = self._redis.run_script("allocate_holdouts", [key], arguments)
            self._spent_by_day = {day.start_ms: float(spent)}
            granted_rows = rows[np.array(granted, dtype=bool)]
            decisions.override_action(granted_rows, Action.APPROVE, Reason.HOLDOUT)

    def _compute_deadline_ms(self) -> int:
        """Return when a call made now times out, on Redis's clock; 0 in a replay."""
        redis_ms = self._clock.get_wall_ms() + self._clock.redis_offset_ms
        return 0 if self._clock.is_replay else redis_ms + int(TIMEOUT_S * 1000)

    def _get_key(self) -> bytes:
        """Return the deployment's random key, which the first worker that needs it creates."""
        while (key := self._config_map.get(_KEY_ENTRY, bytes)) is None:
            self._redis.run_in_budget(partial(self._config_map.update, self._build_key_entry))
        return key

    def _build_key_entry(self, now_ms: int) -> dict[str, Put]:
        has_key = self._config_map.get_stamp(_KEY_ENTRY)
        return {} if has_key else {_KEY_ENTRY: Put(secrets.token_bytes(32))}
