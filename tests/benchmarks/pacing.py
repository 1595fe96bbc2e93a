"""Compare the gain share of pacing with first come, first served, and time a pacing batch.

python -m tests.benchmarks.pacing [shares] [speed]

With FRAUD_TRIAGE_TEST_DATA set, `shares` also replays the public data sets.
"""

import os
import sys
import timeit
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from tests.support.reference_data import read_reference_cases
from tests.support.streams import (
    GAINS,
    MONDAY_MS,
    SHAPES,
    allocate_stream,
    compute_gain_share,
    make_policy,
    simulate_attack,
    simulate_traffic,
)
from triage.capacity.pacing import Pacer
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS

SIZES = ((5, 60), (25, 150), (150, 2000), (2000, 8000))  # (reviews, cases) per window
DAILY_CAPACITY = "reviews = {}"
WEEKDAY_CAPACITY = (
    'shifts = [{{days = ["mo","tu","we","th","fr"], start = "09:00", end = "17:00", reviews = {}}}]'
)


def slice_from(stream, time_ms):
    return stream[stream.times_ms >= time_ms]


def build_scenarios(generate_days, case_count, seed):
    """Map each scenario name to (stream, capacity TOML, index of the first measured day)."""
    noon_ms = MONDAY_MS + 12 * HOUR_MS
    return {
        "first day": (generate_days([case_count]), DAILY_CAPACITY, 0),
        "first day, from noon": (
            slice_from(generate_days([case_count]), noon_ms),
            DAILY_CAPACITY,
            0,
        ),
        "the day after that": (
            slice_from(generate_days([case_count] * 2), noon_ms),
            DAILY_CAPACITY,
            1,
        ),
        "steady days": (generate_days([case_count] * 6), DAILY_CAPACITY, 3),
        "quiet weekend and Monday": (
            generate_days([case_count] * 5 + [case_count / 4] * 2 + [case_count]),
            DAILY_CAPACITY,
            5,
        ),
        "attack of an hour": (
            generate_days([case_count] * 4) + simulate_attack(seed, 3, 10, 1, case_count),
            DAILY_CAPACITY,
            3,
        ),
        "attack on the first day": (
            generate_days([case_count]) + simulate_attack(seed, 0, 10, 1, case_count),
            DAILY_CAPACITY,
            0,
        ),
        "day after an attack": (
            generate_days([case_count] * 4) + simulate_attack(seed, 2, 18, 2, case_count),
            DAILY_CAPACITY,
            3,
        ),
        "day after a first-day attack": (
            generate_days([case_count] * 2) + simulate_attack(seed, 0, 18, 2, case_count),
            DAILY_CAPACITY,
            1,
        ),
        "10-second windows": (
            generate_days([case_count] * 5, period_ms=10_000),
            DAILY_CAPACITY + '\nwindow = "10s"',
            0,
        ),
        "7-day windows": (
            generate_days([case_count / 7] * 21),
            DAILY_CAPACITY + '\nwindow = "7d"',
            0,
        ),
        "weekday shift, 4h deadline": (generate_days([case_count] * 5), WEEKDAY_CAPACITY, 0),
    }


def compute_gain_shares(stream, capacity, first_day=0):
    deadline = "4h" if "shifts" in capacity else "1d"
    policies = (
        make_policy(f'rank_by = "{rank_by}"\n{capacity}', deadline)
        for rank_by in ("arrival", "gain")
    )
    since_ms = first_day and MONDAY_MS + first_day * DAY_MS
    return [
        compute_gain_share(stream, allocate_stream(stream, policy), policy, since_ms)
        for policy in policies
    ]


def print_gain_shares():
    results = {}
    for seed, ((review_count, case_count), shape, gains) in enumerate(
        product(SIZES, SHAPES, GAINS)
    ):
        generate_days = partial(simulate_traffic, seed, shape=shape, gains=gains)
        for name, (stream, capacity, first_day) in build_scenarios(
            generate_days, case_count, seed
        ).items():
            results.setdefault(name, []).append(
                compute_gain_shares(stream, capacity.format(review_count), first_day)
            )
    review_counts = ", ".join(str(review_count) for review_count, _ in SIZES)
    print(f"{'':30} first come   paced, at k = {review_counts}")
    for name, share_pairs in results.items():
        first_come, paced = np.array(share_pairs).T
        by_size = "  ".join(f"{share:.3f}" for share in paced.reshape(len(SIZES), -1).mean(axis=1))
        print(f"{name:30} {first_come.mean():10.3f}   {by_size}")
    if data_directory := os.environ.get("FRAUD_TRIAGE_TEST_DATA"):
        for name, sizes in (("handbook", (8, 22, 44)), ("ulb", (22, 59, 118))):
            stream = read_reference_cases(Path(data_directory), name)
            for review_count in sizes:
                first_come, paced = compute_gain_shares(stream, DAILY_CAPACITY.format(review_count))
                print(f"{f'{name}, k = {review_count}':30} {first_come:10.3f}   {paced:.3f}")


def print_batch_times():
    policy = make_policy(DAILY_CAPACITY.format(150))
    stream = simulate_traffic(0, [5000] * 8)
    pace = Pacer(Schedule.from_policy(policy))
    now_ms = MONDAY_MS + 7 * DAY_MS + 15 * HOUR_MS
    window = pace.schedule.get_window(now_ms)
    past = stream[stream.times_ms < now_ms]
    rank = np.log2(past.gain) * 8 + 64
    pace.compute_slots_needed(rank, past.times_ms, window, None)
    for batch_size in (1, 20, 200, 2000):
        process_batch = partial(
            pace.compute_slots_needed, rank[:batch_size], np.full(batch_size, now_ms), window, 150
        )
        duration_us = min(timeit.repeat(process_batch, number=5, repeat=60)) / 5 * 1e6
        print(f"{batch_size:5} cases: {duration_us:4.0f} µs per batch")


if __name__ == "__main__":
    for benchmark in sys.argv[1:] or ("shares", "speed"):
        {"shares": print_gain_shares, "speed": print_batch_times}[benchmark]()
