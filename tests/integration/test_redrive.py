"""`fraud-triage redrive` on real Kafka."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import TopicPartition

from tests.support.message_limits import allow_large_messages
from tests.support.operations import apply_policy, get_kafka_flags
from tests.support.policies import PRICES, make_low_risk_transaction
from tests.support.services import Process, run_command, wait_until
from tests.support.services.worker import COMMAND, build_environment


def build_arguments(deployment, *options):
    return ["redrive", *get_kafka_flags(deployment), *options]


def run_redrive(deployment, *options):
    return run_command(*build_arguments(deployment, *options))


def get_pending_counts(deployment):
    rows = json.loads(run_redrive(deployment, "--json").stdout)
    return {row["reason"]: row["waiting"] for row in rows if row["waiting"]}


def test_redriven_dead_letter_is_decided_once_after_its_cause_is_fixed(deployment):
    sent_ms = int(time.time() * 1000) - 3_600_000
    trace_headers = [("traceparent", b"00-1-2-01")]
    large_transaction = make_low_risk_transaction(
        "large", other=random.Random(1).randbytes(10**6).hex()
    )
    allow_large_messages(deployment, "input")
    deployment.send([large_transaction | {"id": "gone"}, large_transaction], timestamp_ms=sent_ms)
    invalid_messages = [
        make_low_risk_transaction("percent", score=87),
        make_low_risk_transaction("dollars", currency="USD"),
        b"{",
    ]
    deployment.send(invalid_messages, key="k", headers=trace_headers, timestamp_ms=sent_ms)
    worker = deployment.start_worker()
    deployment.send_to("verdicts", [b"no verdict"])
    deployment.wait_for("dead-letters", 6)
    assert "never sent again: 1." in run_redrive(deployment).stdout
    assert deployment.read("retries") == []

    worker.stop()
    deployment.write_policy(PRICES + "scale = 100")
    worker = deployment.start_worker("--max-message-bytes", "3000000")
    for sent_count in (1, 0):
        assert (
            f"Sent {sent_count} " in run_redrive(deployment, "--send", "--reason", "score").stdout
        )
    (decision,) = deployment.wait_for("decisions", 1)
    assert (decision["probability"], decision["timestamp_ms"]) == (0.87, sent_ms)
    assert (decision.headers, deployment.read("retries")[0].key) == (dict(trace_headers), b"k")

    first_offset = TopicPartition(deployment.input_topic, 0, 1)
    deployment.kafka.admin.delete_records([first_offset])[first_offset].result()
    result = run_redrive(deployment, "--send")
    assert (result.returncode, result.stdout.split()[:2]) == (1, ["Sent", "2"]), result.stderr
    assert (
        f"1 not sent: only the start was copied, and {deployment.input_topic} no" in result.stderr
    )
    assert f"1 not sent: too large for {deployment.get_topic('retries')}" in result.stderr
    deployment.wait_for("dead-letters", 8)
    assert get_pending_counts(deployment) == {"too_large": 2, "currency": 1, "not_json": 1}

    allow_large_messages(deployment, "retries")
    policy_with_rate = PRICES.replace("[scores]", "exchange_rates = { USD = 1 }\n[scores]")
    apply_policy(deployment, worker, policy_with_rate)
    assert "Sent 3 " in run_redrive(deployment, "--send").stdout
    deployment.wait_for("dead-letters", 9)
    assert [(record["id"], record["timestamp_ms"]) for record in deployment.read("decisions")] == [
        (id, sent_ms) for id in ("percent", "large", "dollars")
    ]
    assert len(deployment.read("input")) == 4


def test_killed_or_concurrent_redrives_send_each_dead_letter_once(deployment):
    message_count = 20_000
    for suffix in ("dead-letters", "retries"):
        deployment.kafka.create_topic(deployment.get_topic(suffix))
    headers = [("reason", "score"), ("topic", deployment.input_topic)]
    deployment.send_to("dead-letters", range(message_count), headers=headers)
    with Process([COMMAND, *build_arguments(deployment, "--send")], build_environment()) as process:
        wait_until(
            lambda: deployment.kafka.fetch_committed_ends(deployment.get_topic("retries"), 1)[0],
            interval=0,
        )
        process.kill()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_redrive(deployment, "--send"), range(2)))
    assert run_redrive(deployment, "--send").returncode == 0
    retries = deployment.wait_for("retries", message_count)
    assert sorted(record.json for record in retries) == list(range(message_count))
