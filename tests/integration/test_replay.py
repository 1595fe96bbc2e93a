"""Replays of historical transactions through a worker on the event clock."""

import csv
import gzip
import time
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.support.policies import (
    REVIEW,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
    select_review_records,
)
from tests.support.reference_data import AMOUNT
from tests.support.services.worker import run_command

SHIFTS = """
[capacity]
timezone = "Europe/Paris"
shifts = [
  { days = ["mon", "tue", "wed", "thu", "fri"], start = "09:00", end = "17:00", reviews = 12 },
  { days = ["fri", "sat"], start = "22:00", end = "04:00", reviews = 5 },
]
"""


def read_rows(path):
    with gzip.open(path, "rt") as file:
        return [
            {**row, "score": float(row["score"]), "amount": float(row["amount"])}
            for row in csv.DictReader(file)
        ]


def replay_rows(deployment, policy, rows, batch_count=1):
    """Send `rows` in `batch_count` batches. Return their decisions, without the expiries."""
    deployment.write_policy(policy)
    deployment.start_worker("--clock", "event")
    batch_size = len(rows) // batch_count + 1
    for start in range(0, len(rows), batch_size):
        deployment.send(rows[start : start + batch_size])
        last_id = rows[start : start + batch_size][-1]["id"]
        records = deployment.wait_for(
            "decisions",
            lambda records, id=last_id: id in {record["id"] for record in records[-9000:]},
        )
    initial_decisions = [record for record in records if record["reason"] != "expired"]
    assert [record["id"] for record in initial_decisions] == [row["id"] for row in rows]
    return initial_decisions


@pytest.mark.reference_data
def test_ulb_replay_has_the_published_cost(deployment, reference_data):
    rows = read_rows(reference_data / "ulb.csv.gz")
    decisions = replay_rows(deployment, AMOUNT, rows)
    declined = np.array([record["action"] == "decline" for record in decisions])
    fraud = np.array([row["label"] == "1" for row in rows])
    missed_amount = np.array([row["amount"] for row in rows])[fraud & ~declined].sum()
    assert declined.sum() == 387
    assert missed_amount + 5 * (declined & ~fraud).sum() == pytest.approx(9211.67, abs=0.005)


@pytest.mark.reference_data
def test_ulb_replay_has_the_published_action_counts(deployment, reference_data):
    decisions = replay_rows(deployment, REVIEW, read_rows(reference_data / "ulb.csv.gz"))
    assert Counter(record["action"] for record in decisions) == {
        "approve": 139_609,
        "decline": 198,
        "review": 214,
    }


@pytest.mark.reference_data
@pytest.mark.parametrize(
    ("file", "slot_count", "min_share"),
    [("handbook", 8, 0.95), ("handbook", 22, 0.95), ("handbook", 44, 0.95), ("ulb", 59, 0.80)],
)
def test_pacing_reaches_the_minimum_share_of_the_optimal_gain(
    deployment, reference_data, file, slot_count, min_share
):
    rows = read_rows(reference_data / f"{file}.csv.gz")
    policy = make_policy_toml(perfect=False, reviews=slot_count, window="1d", rank_by="gain")
    daily_gains = defaultdict(list)
    reviewed_gains = defaultdict(list)
    for row, decision in zip(rows, replay_rows(deployment, policy, rows)):
        probability = row["score"]
        cost_fp = 10 + 0.1 * row["amount"]
        cost_fn = 15 + row["amount"]
        gain = min(probability * cost_fn, (1 - probability) * cost_fp) - (
            3 + probability * 0.05 * cost_fn + (1 - probability) * 0.02 * cost_fp
        )
        daily_gains[row["timestamp"][:10]].append(max(gain, 0))
        if decision["action"] == "review":
            reviewed_gains[row["timestamp"][:10]].append(gain)
    share = sum(map(sum, reviewed_gains.values())) / sum(
        sum(sorted(gains)[-slot_count:]) for gains in daily_gains.values()
    )
    print(f"gain share {share:.4f}")
    assert max(map(len, reviewed_gains.values())) <= slot_count
    assert share >= min_share


@pytest.mark.parametrize(
    ("policy", "batch_count"),
    [
        (make_policy_toml(reviews=15, window="1d", rank_by="gain"), 1),
        (make_policy_toml(reviews=15, window="1d", rank_by="gain"), 23),
        (make_policy_toml(reviews=2, window="4h", rank_by="score", timezone="Asia/Kolkata"), 5),
        (make_policy_toml("4h") + SHIFTS, 7),
    ],
    ids=["one backlog", "many batches", "by score", "shifts"],
)
def test_worker_decides_as_the_backtest_does(deployment, policy, batch_count):
    rng = np.random.default_rng(3)
    row_count = 12_000
    # The period includes a daylight saving transition.
    times = np.sort(rng.integers(0, 12 * 86_400, row_count)) + 1_698_000_000
    scores = rng.beta(0.3, 9, row_count).round(6)
    amounts = rng.lognormal(4, 1, row_count).round(2)
    rows = [
        {"id": f"tx-{index}", "timestamp": time_s, "score": score, "amount": amount}
        for index, (time_s, score, amount) in enumerate(
            zip(*(column.tolist() for column in (times, scores, amounts)))
        )
    ]
    for row in rows[1::5]:
        row["timestamp"] = None
    worker_decisions = replay_rows(deployment, policy, rows, batch_count)
    history = deployment.directory / "history.csv"
    output = deployment.directory / "decisions.csv"
    with history.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    result = run_command("backtest", history, "--policy", deployment.policy, "--decisions", output)
    assert result.returncode == 0, result.stderr
    with output.open() as file:
        backtest_decisions = list(csv.DictReader(file))
    fields = ("id", "action", "reason", "policy_version")
    assert [[record[field] for field in fields] for record in worker_decisions] == [
        [record[field] for field in fields] for record in backtest_decisions
    ]
    assert (
        50
        < len(select_review_records(worker_decisions))
        < sum(record["reason"] == "capacity" for record in worker_decisions)
    )


def test_row_without_a_timestamp_inherits_the_previous_one_across_a_restart(deployment):
    start_ms = 1_700_000_000_000
    hour_ms = 3_600_000
    deployment.write_policy(make_policy_toml("1h"))
    deployment.send(
        [
            make_low_risk_transaction("leading"),
            make_low_risk_transaction("first", timestamp=start_ms),
            make_review_transaction("below"),
        ]
    )
    worker = deployment.start_worker("--clock", "event")
    deployment.wait_for("decisions", 3)
    worker.restart()
    deployment.send([make_review_transaction("alone")])
    deployment.wait_for("decisions", 4)
    deployment.send([make_review_transaction("next", timestamp=start_ms + 1)])
    decisions = deployment.wait_for("decisions", 5)
    assert [decision["timestamp_ms"] - start_ms for decision in decisions] == [0, 0, 0, 0, 1]
    deadlines = [case["deadline_ms"] - start_ms for case in deployment.wait_for("reviews", 3)]
    assert deadlines == [hour_ms, hour_ms, hour_ms + 1]


def test_input_without_timestamps_uses_kafka_record_times(deployment):
    deployment.start_worker("--clock", "event")
    sent_ms = [int(time.time() * 1000) - age_ms for age_ms in (60_000, 30_000)]
    for row_count, record_time_ms in enumerate(sent_ms, 1):
        deployment.send([make_low_risk_transaction(f"tx-{row_count}")], timestamp_ms=record_time_ms)
        decisions = deployment.wait_for("decisions", row_count)
    assert [decision["timestamp_ms"] for decision in decisions] == sent_ms
