"""Simulated cases for pacing, and the share of the optimal gain that it achieves."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from triage import decide, parse_policy
from triage.capacity.allocation import InMemorySlotCounter, allocate_slots
from triage.capacity.overrides import OverridePeriod
from triage.capacity.pacing import Pacer
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS

MONDAY_MS = 1_767_571_200_000  # 2026-01-05, midnight in UTC

SHAPES = {
    "flat": lambda hour: np.ones_like(hour),
    "daytime": lambda hour: 0.15 + np.exp(-(((hour - 13) / 5) ** 2)),
    "evening": lambda hour: 0.25 + np.exp(-(((hour - 20) / 3) ** 2)),
    "night": lambda hour: 1.5 + np.cos((hour - 2) * np.pi / 12),
}
GAINS = {
    "lognormal": lambda random, count: random.lognormal(2, 1.2, count),
    "exponential": lambda random, count: random.exponential(20, count) + 0.01,
    "pareto": lambda random, count: 5 * random.pareto(1.8, count) + 0.01,
}


@dataclass(frozen=True)
class Stream:
    times_ms: np.ndarray
    gain: np.ndarray

    def __add__(self, other):
        times_ms = np.append(self.times_ms, other.times_ms)
        return Stream(times_ms, np.append(self.gain, other.gain))[np.argsort(times_ms)]

    def __getitem__(self, rows):
        return Stream(self.times_ms[rows], self.gain[rows])


def simulate_traffic(seed, volumes, shape="daytime", gains="lognormal", period_ms=DAY_MS):
    """Return about `volumes[i]` cases for each period i, starting at `MONDAY_MS`."""
    random = np.random.default_rng(seed)
    hours = np.arange(1440) / 60
    arrival_rates = SHAPES[shape](hours)
    periods = np.repeat(np.arange(len(volumes)), random.poisson(volumes))
    minutes = random.choice(
        1440, len(periods), p=arrival_rates / arrival_rates.sum()
    ) + random.random(len(periods))
    times_ms = MONDAY_MS + np.sort((periods + minutes / 1440) * period_ms).astype(np.int64)
    return Stream(times_ms, GAINS[gains](random, len(periods)))


def simulate_attack(seed, day, hour, hours, case_count):
    """Return a burst of `case_count` cases whose gains are several times the average."""
    random = np.random.default_rng(seed)
    offsets_ms = np.sort(hour + hours * random.random(case_count)) * HOUR_MS
    times_ms = MONDAY_MS + day * DAY_MS + offsets_ms.astype(np.int64)
    return Stream(times_ms, random.lognormal(4, 0.8, case_count))


def make_policy(capacity, deadline="1d"):
    """Return a policy under which a score of 0.5 has a gain of half the amount."""
    return parse_policy(
        '[costs]\ncurrency = "EUR"\nfalse_positive = { rate = 1 }\nfalse_negative = { rate = 1 }\n'
        f'[scores]\ncalibrated = true\n[review]\ncost = 0\ndeadline = "{deadline}"\n'
        f"[capacity]\n{capacity}"
    )


def make_override(reviews, start_hour, end_hour):
    """Return an override whose hours count from the start of the day after `MONDAY_MS`."""
    start_ms, end_ms = (MONDAY_MS + DAY_MS + hour * HOUR_MS for hour in (start_hour, end_hour))
    return OverridePeriod(reviews, start_ms, end_ms, start_ms)


def allocate_stream(stream, policy, now_ms=None, batch_size=10**9, overrides=(), counter=None):
    """Return the mask of cases granted a slot: on the event clock, or at wall time `now_ms`.

    Each of `overrides` is active from its start until its end, or until the next one starts.
    An integer in `overrides` is the time at which the active one is cleared.
    """
    pacer = Pacer(Schedule.from_policy(policy))
    counter = counter or InMemorySlotCounter()
    granted = []
    clock_ms = stream.times_ms if now_ms is None else np.broadcast_to(now_ms, len(stream.gain))
    changes = {}
    for override in overrides:
        start_ms = getattr(override, "start_ms", override)
        changes = {time_ms: active for time_ms, active in changes.items() if time_ms < start_ms}
        changes[start_ms] = None if override is start_ms else override
        if getattr(override, "end_ms", None):
            changes[override.end_ms] = None
    change_rows = np.searchsorted(clock_ms, list(changes)).tolist()
    edges = sorted({*range(0, len(stream.gain), batch_size), *change_rows, len(stream.gain)})
    for start, end in pairwise(edges):
        rows = slice(start, end)
        active = [None, *changes.values()][np.searchsorted(change_rows, start, "right")]
        part = stream[rows]
        decisions = decide(policy, 0.5, amount=2 * part.gain, timestamp=part.times_ms)
        allocate_slots(
            decisions, clock_ms[rows], pacer, counter, override=active, replay=now_ms is None
        )
        granted.append(decisions.actions == "review")
    return np.concatenate(granted)


def compute_gain_share(stream, granted, policy, since_ms=0):
    """Return the gain of the `granted` cases, divided by the hindsight optimum."""
    achieved_gain = optimal_gain = 0.0
    for window, rows in Schedule.from_policy(policy).split(stream.times_ms):
        if window.start_ms >= since_ms:
            reachable = rows[stream.times_ms[rows] >= window.intake_ms]
            achieved_gain += stream.gain[rows][granted[rows]].sum()
            optimal_gain += np.sort(stream.gain[reachable])[::-1][: window.reviews].sum()
    return achieved_gain / optimal_gain
