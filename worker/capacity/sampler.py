"""Keeps the sample of recent transactions in Redis."""

import threading
from collections.abc import Iterable
from operator import itemgetter

import msgspec
import numpy as np

from triage.durations import DAY_MS
from triage.monitoring import sampling
from triage.monitoring.sampling import ROWS_PER_DAY, SampledTransaction, TrafficSample
from triage.transactions.batch import Transactions
from worker.redis.client import RedisClient, ScriptArgument
from worker.redis.keys import SAMPLE_DAYS


class TrafficSampler:
    """`add` selects candidates from each batch. `flush` sends them, off the hot path."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._random = np.random.default_rng()
        self._min_priorities: dict[int, float] = {}  # By day.
        self._candidates: dict[int, list[tuple[float, SampledTransaction]]] = {}
        self._lock = threading.Lock()

    def add(self, transactions: Transactions, now_ms: int) -> None:
        times_ms = np.minimum(transactions.timestamp_ms, now_ms)
        days = times_ms // DAY_MS
        priority = sampling.compute_sizes(transactions) / (1 - self._random.random(len(times_ms)))
        for day in range(max(int(days.min()), now_ms // DAY_MS - SAMPLE_DAYS + 1), days.max() + 1):
            rows = np.flatnonzero((priority > self._min_priorities.get(day, 0)) & (days == day))
            if len(rows):
                rows = rows[priority[rows].argsort()[-ROWS_PER_DAY:]]
                sampled = sampling.make_sampled_transactions(transactions[rows], times_ms[rows])
                self._add_candidates(day, zip(priority[rows].tolist(), sampled))

    def _add_candidates(
        self, day: int, new_candidates: Iterable[tuple[float, SampledTransaction]]
    ) -> None:
        with self._lock:
            candidates = self._candidates.setdefault(day, [])
            candidates += new_candidates
            if len(candidates) > ROWS_PER_DAY:
                candidates.sort(key=itemgetter(0))
                del candidates[:-ROWS_PER_DAY]
                self._min_priorities[day] = candidates[0][0]

    def flush_or_discard(self) -> None:
        """Flush, or discard the candidates if Redis is unavailable, so that memory is bounded."""
        self._redis.try_call(self.flush)
        if not self._redis.is_ready:
            self._candidates = {}

    def flush(self) -> None:
        with self._lock:
            candidates, self._candidates = self._candidates, {}
        for day in sorted(candidates)[-SAMPLE_DAYS:]:
            arguments: list[ScriptArgument] = [ROWS_PER_DAY, SAMPLE_DAYS * DAY_MS]
            for candidate in candidates[day]:
                arguments += candidate[0], msgspec.json.encode(candidate)
            keys = [self._redis.keys.get_sample_key(index) for index in (day, day - SAMPLE_DAYS)]
            self._min_priorities[day] = float(self._redis.run_script("add_sample", keys, arguments))
            self._min_priorities.pop(day - SAMPLE_DAYS, None)


def read_sample(redis: RedisClient, now_ms: int) -> TrafficSample:
    rows: list[SampledTransaction] = []
    weights = []
    decode = msgspec.json.Decoder(tuple[float, SampledTransaction]).decode
    for days_ago in reversed(range(SAMPLE_DAYS)):
        key = redis.keys.get_sample_key(now_ms // DAY_MS - days_ago)
        day = list(map(decode, redis.redis.zrange(key, 0, -1)))
        rows += [row for _, row in day]
        priority, size = np.array([(priority, row.size) for priority, row in day]).reshape(-1, 2).T
        weights.append(sampling.compute_weights(priority, size))
    return TrafficSample(rows, np.concatenate(weights))
