"""`fraud-triage run`: output records, dead letters, the capacity limit, startup and shutdown."""

import json
import time

import pytest

from tests.support.operations import wait_for_metric
from tests.support.policies import (
    PRICES,
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
    select_review_records,
)
from tests.support.services import wait_until
from tests.support.services.worker import run_command
from triage import parse_policy


def test_decision_contains_its_prices_and_versions(deployment):
    policy = make_policy_toml(perfect=False)
    deployment.write_policy(policy)
    deployment.start_worker()
    now_ms = int(time.time() * 1000)
    deployment.send(
        [make_review_transaction("tx-1", 249.9, 0.31, timestamp=now_ms, model_version="v7")]
    )
    (decision,) = deployment.wait_for("decisions", 1)
    assert decision.key == b"tx-1"
    assert decision.json == {
        "id": "tx-1",
        "action": "review",
        "final": False,
        "reason": "uncertain",
        "probability": 0.31,
        "threshold": pytest.approx(34.99 / (34.99 + 264.9)),
        "cost_fp": 34.99,
        "cost_fn": 264.9,
        "expected_cost": pytest.approx(3 + 0.31 * 0.05 * 264.9 + 0.69 * 0.02 * 34.99),
        "score": 0.31,
        "amount": 249.9,
        "policy_version": parse_policy(policy).version,
        "model_version": "v7",
        "timestamp_ms": now_ms,
    }
    (case,) = deployment.wait_for("reviews", 1)
    assert (case.key, case["event"], case["two_way_action"]) == (b"tx-1", "opened", "decline")
    assert case["deadline_ms"] == now_ms + 86_400_000


def test_invalid_messages_become_dead_letters_and_the_rest_of_the_batch_is_decided(deployment):
    invalid_messages = [
        (b"{not json", "not_json"),
        (b"", "not_json"),
        (b'{"id":"a","score":0.1,"amount":1}{"id":"x"}', "not_json"),
        (b"[1]", "not_json"),
        (b'{"score":0.1,"amount":1}', "id"),
        (b'{"id":"b","score":NaN,"amount":1}', "score"),
        (b'{"id":"c","score":1.5,"amount":1}', "score"),
        (b'{"id":"d","score":1e999,"amount":1}', "score"),
        (b'{"id":"e","score":0.1,"amount":-1}', "amount"),
        (b'{"id":"f","score":0.1}', "amount"),
        (b'{"id":"g","score":0.1,"amount":1,"cost_fp":-1}', "cost_fp"),
        (b'{"id":"h","score":0.1,"amount":1,"currency":"USD"}', "currency"),
    ]
    messages = [
        message
        for index, (value, _) in enumerate(invalid_messages)
        for message in (value, make_low_risk_transaction(f"ok-{index}"))
    ]
    deployment.send([*messages, None], key=b"key")
    worker = deployment.start_worker()
    dead_letters = sorted(
        deployment.wait_for("dead-letters", len(invalid_messages)),
        key=lambda record: int(record.headers["offset"]),
    )
    assert [
        (record.value, record.headers["reason"].decode()) for record in dead_letters
    ] == invalid_messages
    assert [int(record.headers["offset"]) for record in dead_letters] == list(
        range(0, 2 * len(invalid_messages), 2)
    )
    assert {
        (record.key, record.headers["topic"], record.headers["partition"])
        for record in dead_letters
    } == {(b"key", deployment.input_topic.encode(), b"0")}
    decisions = deployment.wait_for("decisions", len(invalid_messages))
    assert [record["id"] for record in decisions] == [
        f"ok-{index}" for index in range(len(invalid_messages))
    ]
    wait_for_metric(worker, "triage_tombstones_total", 1)
    assert worker.scrape_metrics().get_value("triage_dead_letters_total", reason="score") == 3


@pytest.mark.parametrize("deployment", [4], indirect=True)
def test_two_workers_send_exactly_the_limit_to_review(deployment):
    deployment.write_policy(make_policy_toml(reviews=37))
    workers = [deployment.start_worker(), deployment.start_worker()]
    wait_until(
        lambda: (
            [worker.scrape_metrics().get_value("triage_partitions") for worker in workers] == [2, 2]
        )
    )
    deployment.send(
        make_review_transaction(f"tx-{index}", score=(0.3, 0.1)[index % 2])
        for index in range(20_000)
    )
    decisions = deployment.wait_for("decisions", 20_000)
    assert len({record["id"] for record in decisions}) == len(decisions) == 20_000
    assert len(select_review_records(decisions)) == 37
    assert {
        (record["score"], record["action"])
        for record in decisions
        if record["reason"] == "capacity"
    } == {
        (0.3, "decline"),
        (0.1, "approve"),
    }
    for worker in workers:
        wait_for_metric(worker, "triage_decisions_total", 10_000)
        wait_for_metric(worker, "triage_capacity_used", 37)
        wait_for_metric(worker, "triage_queue_cases", 37)


def test_sigterm_drains_the_batch_and_a_restart_resumes_exactly(deployment):
    deployment.send(make_low_risk_transaction(f"tx-{index}") for index in range(60_000))
    worker = deployment.start_worker()
    deployment.wait_for("decisions", 1)
    assert worker.stop() == 0
    assert {json.loads(line)["level"] for line in worker.read_log().splitlines()} == {"info"}
    deployment.start_worker()
    deployment.send([make_low_risk_transaction("last")])
    decisions = deployment.wait_for("decisions", lambda records: records[-1]["id"] == "last")
    assert [record["id"] for record in decisions] == [
        *(f"tx-{index}" for index in range(60_000)),
        "last",
    ]


def test_only_a_new_group_starts_at_the_latest_offset(deployment):
    deployment.send([make_low_risk_transaction("old")])
    assert deployment.start_worker("--start-at", "latest").stop() == 0
    deployment.send([make_low_risk_transaction("while-down")])
    deployment.start_worker("--start-at", "latest")
    assert [record["id"] for record in deployment.wait_for("decisions", 1)] == ["while-down"]


def test_counters_start_at_zero_and_a_case_past_its_deadline_on_arrival_is_stale(deployment):
    policy = make_policy_toml("1h")
    deployment.write_policy(policy)
    worker = deployment.start_worker()
    metrics = worker.scrape_metrics()
    assert metrics.get_value("triage_decisions_total", action="review", reason="uncertain") == 0
    assert metrics.get_value("triage_dead_letters_total", reason="score") == 0
    assert metrics.get_value("triage_policy_info", version=parse_policy(policy).version) == 1
    assert worker.call("GET", "/healthz").status == 200
    assert worker.call("GET", "/router/").status == 404  # Faust's own pages are disabled.

    now_s = time.time()
    deployment.send(
        [
            make_review_transaction("late", timestamp=now_s - 7200),
            make_review_transaction("ahead", timestamp=now_s * 2),
        ]
    )
    assert get_outcomes(deployment.wait_for("decisions", 2)) == [
        ("late", "decline", "stale"),
        ("ahead", "review", "uncertain"),
    ]
    (case,) = deployment.wait_for("reviews", 1)
    assert case["deadline_ms"] == case["opened_ms"] + 3_600_000


@pytest.mark.parametrize(
    ("overrides", "exit_code", "message"),
    [
        ({"policy": PRICES.replace("false_positive", "false_postive")}, 2, "false_postive"),
        ({"--input-topic": "absent"}, 1, "input topic absent does not exist"),
        ({"--listen": "8300"}, 2, "HOST:PORT"),
        ({"--redis": "localhost"}, 2, "redis://HOST:PORT"),
        ({"--name": "a b"}, 2, "--name"),
    ],
)
def test_invalid_run_option_is_a_one_line_error(deployment, overrides, exit_code, message):
    flags = {
        "--kafka": deployment.kafka.bootstrap,
        "--redis": deployment.redis.url,
        "--name": deployment.name,
        "--input-topic": deployment.input_topic,
        "--listen": "127.0.0.1:0",
    } | overrides
    flags["--policy"] = deployment.write_policy(flags.pop("policy", PRICES))
    result = run_command("run", *(part for flag in flags.items() for part in flag))
    assert result.returncode == exit_code
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
