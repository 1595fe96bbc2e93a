"""The slot counter: a hard limit on each window's reviews, across all workers."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import BoolArray, find_runs
from triage.capacity.allocation import SlotRequests
from triage.capacity.overrides import SlotUsage
from triage.capacity.schedule import Window
from worker.capacity.pacing_state import get_histogram_ttl_ms
from worker.redis.client import LostWritesError, RedisClient, ScriptArgument
from worker.redis.keys import REFUSAL_RETENTION_MS, RedisKeys


@dataclass(frozen=True, slots=True)
class SlotGrants:
    """`already_allocated` marks the granted rows whose ID held a slot: retries and duplicates.

    `extra` marks those whose slot a raise of the capacity added.
    """

    granted: BoolArray
    already_allocated: BoolArray
    extra: BoolArray


@dataclass(frozen=True, slots=True)
class SlotCounts:
    """One window's counts. `allocated` includes `released`; it decreases only on lost writes."""

    allocated: int = 0
    released: int = 0

    @property
    def used(self) -> int:
        return self.allocated - self.released


class RedisSlotCounter:
    """Counts under `keys`, which default to the live policy's."""

    def __init__(self, redis: RedisClient, keys: RedisKeys | None = None) -> None:
        self._redis = redis
        self._keys = keys or redis.keys
        self.epoch = ""
        """The epoch in which this worker last rebuilt Redis. In any other, it gets no slot."""
        self._cached_counts = (0, 0, SlotCounts())
        self.rejected_gain = self._reported_gain = 0.0
        """The gain of the rows that were refused a slot since this worker started."""

    def take_rejected_gain(self) -> float:
        """Return the increase of `rejected_gain` since the last call."""
        previous_gain, self._reported_gain = self._reported_gain, self.rejected_gain
        return float(self._reported_gain - previous_gain)

    def fetch_rejected_gain(self, window: Window) -> float:
        start_ms, gain = self._redis.redis.hmget(self._keys.meta, "window", "turned_away")
        return float(gain) if int(start_ms or -1) == window.start_ms else 0.0

    def fetch_backlog_end_ms(self, window: Window, policy_limit: int | None) -> int:
        """Return when the shift of `window` will have reviewed its cases; 0 if that is unknown."""
        shift, end_ms, is_stale = self._redis.redis.hmget(
            self._keys.meta, "shift", "busy_until", "busy_until_stale"
        )
        is_current = shift == f"{window.start_ms}/{policy_limit}".encode() and not is_stale
        return int(float(end_ms or 0)) if is_current else 0

    def get_counts(self, window: Window) -> SlotCounts:
        """Return the counts from the last Redis reply for `window`."""
        *bounds, counts = self._cached_counts
        return counts if bounds == [window.start_ms, window.end_ms] else SlotCounts()

    def cache_counts(self, window: Window, counts: SlotCounts) -> None:
        self._cached_counts = (window.start_ms, window.end_ms, counts)

    def fetch_count(self, window: Window) -> int:
        return self.fetch_counts(window).used

    def fetch_counts(self, window: Window) -> SlotCounts:
        """Read `released` first, so that `used` is never too low."""
        bounds = window.start_ms, window.end_ms - 1
        released = self._redis.redis.zcount(self._keys.released, *bounds)
        return SlotCounts(self._redis.redis.zcount(self._keys.slots, *bounds), released)

    def fetch_usage(self, window: Window, counted_from_ms: int) -> SlotUsage:
        """Return the used slots of `window`; its extra slots count from `counted_from_ms` on."""
        counted_extra_count, extra_count = (
            self._redis.redis.zcount(self._keys.extra_slots, start_ms, window.end_ms - 1)
            for start_ms in (counted_from_ms, window.start_ms)
        )
        return SlotUsage(self.fetch_count(window), extra_count, counted_extra_count)

    def allocate(
        self, requests: SlotRequests, ids: list[str], basis: str, filled_to: int, lease_ms: int = 0
    ) -> SlotGrants:
        """Grant slots to `requests` in one script call, or in a replay one per ten minutes.

        A slot that has no case after `lease_ms` is released by `SlotReconciler`; with 0, never.
        """
        grants = SlotGrants(*np.zeros((3, len(ids)), dtype=bool))
        histogram_updates = self._build_histogram_updates(requests, basis)
        for rows in find_runs(requests.now_ms // REFUSAL_RETENTION_MS) or [slice(0, 0)]:
            reply = self._run_allocation_script(
                requests, ids, rows, histogram_updates, filled_to, lease_ms
            )
            granted_numbers = np.array(reply, dtype=np.int64)
            is_extra, indices = np.divmod(np.abs(granted_numbers) - 1, len(ids[rows]))
            grants.granted[rows][indices] = True
            grants.already_allocated[rows][indices[granted_numbers < 0]] = True
            grants.extra[rows][indices] = is_extra
            histogram_updates = {}
        return grants

    def holds_slots(self, windows: dict[str, Window]) -> bool:
        """Return whether each id in `windows` holds a slot of its window."""
        times_ms = self._redis.redis.zmscore(self._keys.slots, list(windows))
        return all(
            allocated_ms is not None and window.start_ms <= allocated_ms < window.end_ms
            for allocated_ms, window in zip(times_ms, windows.values())
        )

    def _run_allocation_script(
        self,
        requests: SlotRequests,
        ids: list[str],
        rows: slice,
        histogram_updates: dict[str, list[int]],
        filled_to: int,
        lease_ms: int,
    ) -> list[int]:
        keys = self._keys
        window = requests.window
        limits = requests.limits
        extra = requests.extra
        times_ms = requests.now_ms[rows].tolist() or [0]
        times_ms = times_ms if times_ms[0] != times_ms[-1] else times_ms[:1]
        arguments: list[ScriptArgument] = [
            *(filled_to, self.get_counts(window).allocated, window.start_ms, window.end_ms),
            -1 if requests.reviews is None else requests.reviews,
            *(window.staffed_ms or 0, requests.review_ms, REFUSAL_RETENTION_MS),
            *(len(ids[rows]), int(len(times_ms) > 1), self.epoch, lease_ms),
            *(limits.policy or 0, limits.counted_from_ms),
            *(
                (extra.start_ms, extra.staffed_ms, extra.end_ms, extra.review_ms)
                if extra
                else (0,) * 4
            ),
            *(value for values in histogram_updates.values() for value in values),
            *ids[rows],
            *requests.slots_needed[rows].tolist(),
            *times_ms,
            *(requests.latest_start_ms[rows].tolist() if requests.review_ms or extra else ()),
            *(extra.reserve[rows].tolist() + extra.share[rows].tolist() if extra else ()),
        ]
        allocated, released, *granted_numbers = self._redis.run_script(
            "allocate_slots",
            [keys.meta, *keys.slot_sets, *keys.get_refusal_keys(times_ms[0]), *histogram_updates],
            arguments,
        )
        if allocated < 0:
            raise LostWritesError
        self.cache_counts(window, SlotCounts(allocated, released))
        return list(granted_numbers)

    def _build_histogram_updates(self, requests: SlotRequests, basis: str) -> dict[str, list[int]]:
        histogram_updates = {}
        for window, cells in requests.histogram_cells.items():
            pairs = np.column_stack(np.unique(cells, return_counts=True))
            key = self._keys.get_pacing_key(basis, window.start_ms)
            histogram_updates[key] = [
                get_histogram_ttl_ms(window),
                len(pairs),
                *pairs.ravel().tolist(),
            ]
        return histogram_updates
