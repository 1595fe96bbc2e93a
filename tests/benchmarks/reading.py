"""Time field validation and the decision rule on columns decoded from JSON.

python -m tests.benchmarks.reading
"""

import json
import timeit
from functools import partial

import numpy as np

from tests.support.reference_data import REVIEW
from triage import decide, parse_policy
from triage.decisions.batch import decide_transactions
from triage.transactions.batch import read_transactions

POLICY = parse_policy(REVIEW)


def generate_columns(row_count):
    rng = np.random.default_rng(0)
    times = np.datetime64("2026-01-05", "ms") + rng.integers(10**8, size=row_count)
    return {
        "id": [f"payment-{row:012}" for row in range(row_count)],
        "score": rng.beta(0.2, 20, row_count).tolist(),
        "amount": rng.lognormal(3, 1, row_count).round(2).tolist(),
        "timestamp": [f"{time}Z" for time in times],
        "model_version": ["v7"] * row_count,
    }


def build_json_variants(row_count):
    valid_columns = generate_columns(row_count)

    def replace_one_percent(field, value):
        return {
            field: [
                value if row % 100 == 7 else original
                for row, original in enumerate(valid_columns[field])
            ]
        }

    changes = {
        "usual": {},
        "times in milliseconds": {
            "timestamp": [1_767_571_200_000 + row for row in range(row_count)]
        },
        "numbers as text": {
            field: list(map(str, valid_columns[field])) for field in ("score", "amount")
        },
        "integer ids": {"id": [2**53 + row for row in range(row_count)]},
        "1% without a score": replace_one_percent("score", None),
        "1% with a bad amount": replace_one_percent("amount", "n/a"),
        "1% without an id": replace_one_percent("id", None),
        "1% without a time": replace_one_percent("timestamp", None),
        "1% with a bad time": replace_one_percent("timestamp", "soon"),
    }
    return {name: json.dumps(valid_columns | change) for name, change in changes.items()}


def read_and_decide(batch):
    decide_transactions(read_transactions(batch, POLICY)[0], POLICY)


def measure_min_seconds(batch_json):
    """Return the minimum of 30 runs. Each decodes `batch_json` again: strings cache their hash."""
    return min(
        timeit.timeit(partial(read_and_decide, json.loads(batch_json)), number=1) for _ in range(30)
    )


if __name__ == "__main__":
    for (name, large), small in zip(
        build_json_variants(10_000).items(), build_json_variants(10).values()
    ):
        row_ns = measure_min_seconds(large) * 1e5
        small_batch_us = measure_min_seconds(small) * 1e6
        print(f"{name:24} {row_ns:5.0f} ns per row {small_batch_us:5.0f} µs for 10")
    score = np.random.default_rng(0).random(10**7)
    duration_s = timeit.timeit(
        lambda: decide(POLICY, score, amount=score * 99, currency="EUR"), number=1
    )
    print(f"ten million rows from arrays: {duration_s:.2f} s")
