"""The pacing histograms, shared between workers through Redis."""

import time
from collections.abc import Mapping

import numpy as np

from triage.capacity import pacing
from triage.capacity.overrides import SlotLimits, SlotUsage
from triage.capacity.schedule import Schedule, Window
from triage.durations import DAY_MS, MINUTE_MS
from triage.monitoring.sampling import TrafficSample
from triage.policy.schema import Policy
from worker.redis.client import RedisClient
from worker.redis.keys import RedisKeys

_STORED_DTYPE = np.dtype(">u4")  # As BITFIELD writes it.
_HISTORY_REFRESH_INTERVAL_S = 10


def get_histogram_ttl_ms(window: Window) -> int:
    """Return how long the histogram of `window` is needed, even for a weekly shift."""
    length_ms = window.end_ms - window.start_ms if window.staffed_ms is None else 7 * DAY_MS
    return (pacing.HISTORY_WINDOW_COUNT + 1) * length_ms + 10 * MINUTE_MS


class PacingState:
    """A worker adds its own cases to `pacer` at once; `refresh` reads those of all workers."""

    def __init__(self, redis: RedisClient, policy: Policy, keys: RedisKeys | None = None) -> None:
        self.basis = pacing.compute_basis(policy)
        self.pacer = pacing.Pacer(Schedule.from_policy(policy))
        self.policy = policy
        self._redis = redis
        self._keys = keys or redis.keys
        self._window: Window | None = None
        self._next_refresh_s = self._next_history_refresh_s = 0.0

    def refresh(self, window: Window) -> None:
        now = time.monotonic()
        if window != self._window or now > self._next_history_refresh_s:
            windows = self.pacer.get_relevant_windows(window)
            self._next_history_refresh_s = now + _HISTORY_REFRESH_INTERVAL_S
        elif now > self._next_refresh_s:
            windows = [window]
        else:
            return
        keys = [self._keys.get_pacing_key(self.basis, source.start_ms) for source in windows]
        for source, stored_bytes in zip(windows, self._redis.redis.mget(keys)):
            if stored_bytes:
                counts = np.zeros((pacing.BUCKET_COUNT, pacing.BIN_COUNT), dtype=np.int64)
                counts.reshape(-1)[: len(stored_bytes) // 4] = np.frombuffer(
                    stored_bytes, _STORED_DTYPE
                )
                if not np.array_equal(counts, self.pacer.counts.get(source.start_ms, ())):
                    self.pacer.counts[source.start_ms] = counts  # Forces a new forecast.
        bucket_s = (window.end_ms - window.intake_ms) / pacing.BUCKET_COUNT / 1000
        self._window = window
        self._next_refresh_s = now + min(bucket_s, 1)

    def is_seeded(self) -> bool:
        return bool(self._redis.redis.hget(self._keys.meta, "basis") == self.basis.encode())

    def seed_from(self, sample: TrafficSample, window: Window) -> None:
        """Rebuild the histograms from `sample`, because gains cannot be repriced."""
        counts = sample.build_rank_histograms(self.policy)
        self._seed(counts, window)
        self._window = None

    def restore(self, window: Window) -> None:
        """Write this worker's histograms to a wiped Redis. Any other Redis keeps its own."""
        if counts := self.pacer.counts.copy():
            self._seed(counts, window)

    def _seed(self, counts: Mapping[int, pacing.RankHistogram], window: Window) -> None:
        keys = self._keys
        self._redis.run_script(
            "seed_pacing",
            [keys.meta, *(keys.get_pacing_key(self.basis, start_ms) for start_ms in counts)],
            [
                self.basis,
                get_histogram_ttl_ms(window),
                *(histogram.astype(_STORED_DTYPE).tobytes() for histogram in counts.values()),
            ],
        )

    def compute_needed_to_win(
        self, window: Window, now_ms: int, limits: SlotLimits, usage: SlotUsage
    ) -> float:
        """Return the least gain, or probability if ranked by score, that gets a slot now."""
        rank_by = self.policy.capacity.rank_by
        policy_free_count, extra_free_count = limits.count_free_slots(usage)
        if not policy_free_count + extra_free_count:
            return np.inf
        if rank_by == "arrival":
            return 0.0
        rank = self.pacer.compute_min_winning_rank(
            window,
            now_ms,
            limits.policy or 0,
            policy_free_count,
            limits.extra_window,
            extra_free_count,
        )
        return rank if rank in (0, np.inf) else pacing.convert_rank_to_value(rank, rank_by)


class PacingProvider:
    """Keeps one `PacingState`, until the policy changes."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._state: PacingState | None = None

    def get_state(self, policy: Policy) -> PacingState:
        if self._state is None or self._state.policy.version != policy.version:
            self._state = PacingState(self._redis, policy)
        return self._state

    def restore(self, window: Window) -> None:
        if self._state:
            self._state.restore(window)
