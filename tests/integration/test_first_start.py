"""A start on an input topic that has old or deleted messages."""

import time
from datetime import UTC, datetime

from confluent_kafka import TopicPartition

from tests.support.policies import PRICES


def make_declined_transaction(transaction_id):
    return {"id": transaction_id, "score": 0.99, "amount": 10}


def test_first_start_logs_the_age_of_its_backlog_and_spends_no_holdout_on_it(deployment):
    deployment.write_policy(PRICES + "[holdout]\nshare = 0.5\nmax_amount = 100\ndaily_budget = 50")
    oldest_ms = round(time.time() - 2 * 86_400) * 1000
    backlog = [make_declined_transaction(f"old-{index}") for index in range(100)]
    deployment.send(backlog, timestamp_ms=oldest_ms)
    deployment.send([make_declined_transaction(f"new-{index}") for index in range(100)])
    worker = deployment.start_worker()
    decisions = deployment.wait_for("decisions", 200)
    holdout_ids = [record["id"] for record in decisions if record["reason"] == "holdout"]
    assert [id.partition("-")[0] for id in holdout_ids] == ["new"] * 5
    oldest = datetime.fromtimestamp(oldest_ms / 1000, UTC).isoformat(timespec="seconds")
    assert f"up to 200 messages, the oldest from {oldest}" in worker.read_log()


def test_messages_deleted_before_they_were_read_are_counted_once(deployment):
    worker = deployment.start_worker()
    assert worker.stop() == 0
    deployment.send([make_declined_transaction(f"tx-{index}") for index in range(4)])
    start_offset = TopicPartition(deployment.input_topic, 0, 3)
    deployment.kafka.admin.delete_records([start_offset])[start_offset].result()
    worker.start()
    assert deployment.wait_for("decisions", 1)[0]["id"] == "tx-3"
    for _ in range(2):
        assert worker.scrape_metrics().get_value("triage_deleted_unread_total") == 3
