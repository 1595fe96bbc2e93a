"""Simulates transactions and analysts: first the past, then in real time."""

import time
from itertools import islice, pairwise

import numpy as np

from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS
from worker.cases.queue import ReviewQueue
from worker.demo.feed import Feed
from worker.demo.payments import TransactionGenerator
from worker.kafka.topics import ORDERED_PARTITION
from worker.messages import Verdict

_DEFAULT_RATE = 15
_PAST_TRANSACTIONS_PER_DAY = 30_000
_PAST_MS = 39 * HOUR_MS
"""From an early afternoon, this is all of today and yesterday."""
_CHARTED_STEP_MS = 20 * MINUTE_MS
"""Analysts catch up after each step, and each step is a round trip through the worker."""

_ANALYSTS = ("simulated-analyst-1", "simulated-analyst-2", "simulated-analyst-3")
_ANALYST_SHARES = (0.42, 0.34, 0.24)
_CASES_LEFT_FOR_USERS = 12
_NO_VERDICT_SHARE = 0.03
_WRONG_VERDICT_SHARE = 0.03
_TICK_S = 0.2


class Simulation:
    def __init__(self, feed: Feed, queue: ReviewQueue, generator: TransactionGenerator) -> None:
        self._feed = feed
        self._queue = queue
        self._generator = generator
        self._random = np.random.default_rng(2)

    def simulate_past(self, now_ms: int) -> None:
        """Send the traffic up to `now_ms`, with a daily cycle, to a worker on the event clock."""
        hourly_steps = range(now_ms - _PAST_MS, now_ms - DAY_MS, HOUR_MS)
        charted_steps = range(now_ms - DAY_MS, now_ms + 1, _CHARTED_STEP_MS)
        for start_ms, end_ms in pairwise([*hourly_steps, *charted_steps]):
            load_factor = 1 + 0.5 * np.cos(2 * np.pi * (now_ms - end_ms) / DAY_MS)
            count = int(load_factor * _PAST_TRANSACTIONS_PER_DAY * (end_ms - start_ms) / DAY_MS)
            times_ms = np.sort(self._generator.random.integers(start_ms, end_ms, count))
            self._feed.send(self._generator.generate_batch(times_ms), ORDERED_PARTITION)
            self._feed.wait_for_decisions()
            for id in self._select_cases_to_review():
                self._review_case(id)

    def simulate_present(self, seconds: float | None, per_second: float = _DEFAULT_RATE) -> None:
        """Send `per_second` transactions a second for `seconds`, or indefinitely for None."""
        start_s = time.monotonic()
        while seconds is None or time.monotonic() - start_s < seconds:
            next_tick_s = time.monotonic() + _TICK_S
            count = self._generator.random.poisson(per_second * _TICK_S)
            self._feed.send(
                self._generator.generate_batch(np.full(count, time.time_ns() // 1_000_000))
            )
            for id in self._select_cases_to_review():
                if (case := self._queue.get(id)) and not case.holder:  # A user may have claimed it.
                    self._review_case(id)
            self._feed.poll()
            while time.monotonic() < next_tick_s:
                self._feed.poll()
        self._feed.wait_for_decisions()

    def _select_cases_to_review(self) -> list[str]:
        open_cases = self._feed.open_cases
        return list(islice(open_cases, max(len(open_cases) - _CASES_LEFT_FOR_USERS, 0)))

    def _review_case(self, id: str) -> None:
        random = self._random
        is_fraud = self._feed.open_cases.pop(id)
        if random.random() >= _NO_VERDICT_SHARE:
            verdict = "fraud" if is_fraud != (random.random() < _WRONG_VERDICT_SHARE) else "genuine"
            analyst = str(random.choice(_ANALYSTS, p=_ANALYST_SHARES))
            self._feed.send_verdict(Verdict(id, verdict, analyst))
