"""A deployment resumes exactly after Kafka loses its offsets, or stops and names the flag."""

import json
import re

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, Producer
from confluent_kafka.admin import NewPartitions

from tests.support.operations import run_until_refused
from tests.support.policies import make_low_risk_transaction
from tests.support.waiting import wait_until

SHORT_SESSION_FLAGS = ("--kafka-option", "session.timeout.ms=3000")


def delete_groups(deployment, suffixes=("", ":closer")):
    """Wait until each group has no members, and delete it with its offsets."""

    def try_delete_group(group):
        try:
            deployment.kafka.admin.delete_consumer_groups([group])[group].result()
        except KafkaException:
            return False
        return True

    for suffix in suffixes:
        wait_until(lambda suffix=suffix: try_delete_group(deployment.name + suffix))


def delete_topic(deployment, suffix):
    deployment.kafka.delete_topics([deployment.get_topic(suffix)])
    wait_until(lambda: deployment.get_topic(suffix) not in deployment.kafka.list_topics())


def send_transactions(deployment, ids, partition=0, suffix="input"):
    deployment.send_to(
        suffix, [make_low_risk_transaction(transaction_id) for transaction_id in ids], partition
    )


def wait_for_ids(deployment, last_ids):
    """Return the sorted IDs of all decisions, once `last_ids` are among them."""
    records = deployment.wait_for(
        "decisions", lambda records: {record["id"] for record in records} >= last_ids
    )
    return sorted(record["id"] for record in records)


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_deleted_groups_resume_exactly_despite_start_at_latest(deployment):
    send_transactions(deployment, ["skipped"], partition=1)
    worker = deployment.start_worker("--start-at", "latest")
    send_transactions(deployment, ["input-1"])
    send_transactions(deployment, ["retry-1"], suffix="retries")
    deployment.send_to("verdicts", [{"id": "verdict-1", "verdict": "fraud"}])
    wait_for_ids(deployment, {"input-1", "retry-1"})
    deployment.wait_for("dead-letters", 1)
    assert worker.stop() == 0

    delete_groups(deployment)
    topic = deployment.input_topic
    deployment.kafka.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    wait_until(lambda: deployment.kafka.list_topics()[topic] == 3)
    send_transactions(deployment, ["input-2"])
    send_transactions(deployment, ["idle-partition"], partition=1)
    producer = Producer(deployment.kafka.config)  # The deployment's has cached two partitions.
    producer.produce(topic, json.dumps(make_low_risk_transaction("added-partition")), partition=2)
    assert producer.flush(30) == 0
    send_transactions(deployment, ["retry-2"], suffix="retries")
    deployment.send_to("verdicts", [{"id": "verdict-2", "verdict": "fraud"}])
    worker = deployment.start_worker("--start-at", "latest")

    new_ids = {"input-2", "idle-partition", "added-partition", "retry-2"}
    assert wait_for_ids(deployment, new_ids) == sorted({"input-1", "retry-1", *new_ids})
    dead_letters = deployment.wait_for("dead-letters", 2)
    assert [record["id"] for record in dead_letters] == ["verdict-1", "verdict-2"]
    assert "expired or were deleted" in worker.read_log()


@pytest.mark.parametrize(
    "option", ["partition.assignment.strategy=range", "group.protocol=consumer"]
)
def test_offsets_deleted_for_one_topic_are_restored(deployment, option):
    worker = deployment.start_worker("--kafka-option", option)
    send_transactions(deployment, ["input-1"])
    send_transactions(deployment, ["retry-1"], suffix="retries")
    wait_for_ids(deployment, {"input-1", "retry-1"})
    assert worker.stop() == 0
    admin = deployment.kafka.admin
    group = deployment.name
    request = [ConsumerGroupTopicPartitions(group)]
    committed = admin.list_consumer_group_offsets(request)[group].result().topic_partitions
    delete_groups(deployment, [""])
    retained = [partition for partition in committed if partition.topic != deployment.input_topic]
    request = [ConsumerGroupTopicPartitions(group, retained)]
    admin.alter_consumer_group_offsets(request)[group].result()

    send_transactions(deployment, ["input-2"])
    send_transactions(deployment, ["retry-2"], suffix="retries")
    deployment.start_worker("--kafka-option", option)
    expected_ids = ["input-1", "input-2", "retry-1", "retry-2"]
    assert wait_for_ids(deployment, {"input-2", "retry-2"}) == expected_ids


def test_group_deleted_while_the_worker_is_paused_is_restored(deployment):
    worker = deployment.start_worker(*SHORT_SESSION_FLAGS)
    send_transactions(deployment, ["before"])
    wait_for_ids(deployment, {"before"})
    worker.pause()
    try:
        delete_groups(deployment, [""])
        send_transactions(deployment, ["during"])
    finally:
        worker.resume()
    assert wait_for_ids(deployment, {"during"}) == ["before", "during"]


def test_recreated_input_topic_is_read_from_its_start(deployment):
    worker = deployment.start_worker()
    send_transactions(deployment, ["old"])
    wait_for_ids(deployment, {"old"})
    assert worker.stop() == 0
    delete_topic(deployment, "input")
    deployment.kafka.create_topic(deployment.input_topic)
    send_transactions(deployment, ["new-1", "new-2"])
    deployment.start_worker("--start-at", "latest")
    assert wait_for_ids(deployment, {"new-2"}) == ["new-1", "new-2", "old"]


def test_loss_without_checkpoints_needs_a_flag_that_applies_once(deployment):
    """Release 0.1.0 stored no NAME.offsets."""
    worker = deployment.start_worker()
    send_transactions(deployment, ["decided"])
    wait_for_ids(deployment, {"decided"})
    assert worker.stop() == 0
    delete_topic(deployment, "offsets")
    delete_groups(deployment)
    send_transactions(deployment, ["pending"])

    error_message = run_until_refused(deployment, "--start-at", "latest")
    assert f"{deployment.input_topic}[0] expired or were deleted" in error_message
    match = re.search(r"--resume-at (\w+):TIME .*? was at (\S+)\)", error_message)
    flag = ("--resume-at", ":".join(match.groups()))
    worker = deployment.start_worker(*flag)
    assert wait_for_ids(deployment, {"pending"}) == ["decided", "pending"]
    assert worker.stop() == 0

    delete_topic(deployment, "offsets")
    delete_groups(deployment)
    assert "belongs to another loss" in run_until_refused(deployment, *flag)


def test_deployment_without_checkpoints_or_output_starts_unless_it_would_skip(deployment):
    assert deployment.start_worker().stop() == 0
    delete_topic(deployment, "offsets")
    delete_groups(deployment, [""])
    send_transactions(deployment, ["pending"])
    assert "--resume-at" in run_until_refused(deployment, "--start-at", "latest")
    deployment.start_worker()
    assert wait_for_ids(deployment, {"pending"}) == ["pending"]


def test_moved_input_topic_starts_at_its_beginning_and_survives_a_loss(deployment):
    other_topic = deployment.get_topic("other")
    deployment.kafka.create_topic(other_topic)
    send_transactions(deployment, ["backlog"], suffix="other")
    worker = deployment.start_worker()
    send_transactions(deployment, ["before-move"])
    wait_for_ids(deployment, {"before-move"})
    assert worker.stop() == 0
    flags = ("--kafka", deployment.kafka.bootstrap, "--input-topic", other_topic, "--yes")
    wait_until(lambda: deployment.run_command("move", *flags).returncode == 0)

    worker = deployment.start_worker(input_topic=other_topic)
    wait_for_ids(deployment, {"backlog"})
    assert worker.stop() == 0
    delete_groups(deployment, [""])
    send_transactions(deployment, ["after-loss"], suffix="other")
    deployment.start_worker("--start-at", "latest", input_topic=other_topic)
    assert wait_for_ids(deployment, {"after-loss"}) == ["after-loss", "backlog", "before-move"]
