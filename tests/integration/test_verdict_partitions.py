"""A verdict on an extra partition of NAME.verdicts takes precedence over expiry."""

import time

from confluent_kafka.admin import NewPartitions

from tests.support.policies import make_policy_toml, make_review_transaction
from tests.support.waiting import wait_until


def test_verdict_on_an_undiscovered_partition_precedes_expiry(deployment):
    deployment.write_policy(make_policy_toml("4s"))
    worker = deployment.start_worker("--kafka-option", "topic.metadata.refresh.interval.ms=12000")
    topic = deployment.get_topic("verdicts")
    wait_until(lambda: len(deployment.read("offsets")) >= 3)  # Both groups have their partitions.
    deployment.kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: deployment.kafka.list_topics()[topic] == 2)
    deployment.send([make_review_transaction("judged"), make_review_transaction("unjudged")])
    cases = deployment.wait_for("reviews", 2)
    deployment.send_to("verdicts", [{"id": "judged", "verdict": "genuine"}], partition=1)
    assert time.time() * 1000 < cases[0]["deadline_ms"]

    finals = deployment.wait_for("decisions", 4)[2:]
    assert {record["id"]: record["reason"] for record in finals} == {
        "judged": "verdict",
        "unjudged": "expired",
    }
    assert worker.stop() == 0
