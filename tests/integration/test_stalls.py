"""Kafka faults that leave a worker's threads running: it recovers, or reports the stall."""

import json
import sys
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Producer

from tests.support.kafka_proxy import KafkaProxy
from tests.support.operations import create_token, wait_for_metric
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import wait_until
from worker.health import HealthMonitor
from worker.kafka import consumer
from worker.kafka.connection import KafkaConnection
from worker.kafka.session import TransactionalSession
from worker.kafka.topics import Topics, ensure_topics
from worker.lifecycle import Lifecycle

CONSOLE_HEADERS = {"X-Requested-With": "console"}
SHORT_TIMEOUTS_LAUNCHER = [
    sys.executable,
    "-c",
    "from worker.kafka import connection_probe; from worker.observability import stalls; "
    "from worker.cli.main import main; "
    "connection_probe.PROBE_INTERVAL_S = 0.5; stalls.MAX_WAIT_S = 3; main()",
]


def open_session(deployment, worker_id="worker", **options):
    kafka = KafkaConnection(deployment.kafka.bootstrap, options)
    topics = Topics(deployment.name, deployment.input_topic)
    ensure_topics(kafka, topics)
    health = HealthMonitor(Lifecycle())
    session = TransactionalSession(kafka, deployment.name, topics, worker_id, health)
    session.producer.open()
    return closing(session)


def poll_messages(session):
    return wait_until(lambda: session.poll().messages, interval=0)


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_open_upstream_transaction_is_reported_until_it_ends(deployment):
    worker = deployment.start_worker(launcher=SHORT_TIMEOUTS_LAUNCHER)
    token = create_token(deployment, "analyst", "analyst")
    sign_in = partial(worker.call, "POST", "/session", token=token, headers=CONSOLE_HEADERS)
    cookie = wait_until(lambda: sign_in().headers["Set-Cookie"])
    upstream = Producer(deployment.kafka.config | {"transactional.id": f"{deployment.name}-up"})
    upstream.init_transactions()
    upstream.begin_transaction()
    blocked = json.dumps(make_low_risk_transaction("blocked"))
    upstream.produce(deployment.input_topic, blocked, partition=0)
    upstream.flush()
    deployment.send([make_low_risk_transaction("flowing")], partition=1)
    deployment.wait_for("decisions", 1)

    def has_banner():
        page = worker.call("GET", "/cases", headers={"Cookie": cookie.partition(";")[0]})
        return "Decisions have stalled." in page.text

    cause = f"{deployment.input_topic}[0] has not advanced from offset 0"
    wait_until(lambda: cause in worker.read_log() and has_banner())
    samples = worker.scrape_metrics()
    assert samples.get_value("triage_consumer_lag_seconds") > 3
    assert samples.get_value("triage_commit_wait_seconds", agent="decisions") > 3
    assert worker.call("GET", "/healthz").status == 200
    doctor = deployment.run_command(
        *("doctor", "--kafka", deployment.kafka.bootstrap),
        *("--input-topic", deployment.input_topic, "--json"),
    )
    (failure,) = [result for result in json.loads(doctor.stdout) if result["level"] == "FAIL"]
    assert cause in failure["text"]

    upstream.commit_transaction()
    deployment.wait_for("decisions", 2)
    wait_for_metric(worker, "triage_consumer_lag_seconds", 0)
    wait_until(lambda: "decisions have resumed" in worker.read_log() and not has_banner())


def test_clients_that_lost_every_broker_are_replaced(deployment):
    """With metadata.recovery.strategy=none, librdkafka's occasional failure occurs every time."""
    deployment.write_policy(make_policy_toml())
    with KafkaProxy(deployment.kafka.bootstrap) as proxy:
        worker = deployment.start_worker(
            *("--kafka-option", "metadata.recovery.strategy=none"),
            *("--kafka-option", "topic.metadata.refresh.interval.ms=200"),
            *("--kafka-option", "session.timeout.ms=3000"),
            kafka=proxy.bootstrap,
            launcher=SHORT_TIMEOUTS_LAUNCHER,
        )
        token = create_token(deployment, "analyst", "analyst")
        deployment.send([make_review_transaction("before")])
        deployment.wait_for("reviews", 1)
        proxy.hides_broker = True
        wait_for_metric(worker, "triage_dependency_up", 0, dependency="kafka")
        proxy.hides_broker = False

        deployment.send([make_review_transaction("after")])
        verdict = {"verdict": "fraud"}
        wait_until(
            lambda: (
                worker.call("POST", "/api/cases/before/verdict", verdict, token=token).status == 200
            ),
            120,
        )
        records = deployment.wait_for("decisions", 3)
        outcomes = {(record["id"], record["action"]) for record in records}
        assert outcomes == {("before", "review"), ("before", "decline"), ("after", "review")}
        assert "has no connection; replacing it" in worker.read_log()
        assert worker.running


def test_consumer_that_stays_out_of_its_group_is_replaced(deployment, monkeypatch, caplog):
    deployment.send([make_low_risk_transaction("tx")])
    with open_session(deployment) as session:  # It never subscribes.
        with monkeypatch.context() as patch:
            patch.setattr(consumer, "REJOIN_TIMEOUT_S", 0)
            session.poll()
        assert f"out of group {deployment.name}" in caplog.text
        assert len(poll_messages(session)) == 1


def test_fenced_worker_names_the_flag_and_retries_with_a_smaller_batch(deployment, caplog):
    deployment.send([make_low_risk_transaction(f"tx-{index}") for index in range(80)])
    with open_session(deployment, "twin") as session:
        session.join()
        wait_until(lambda: session.poll() and session.consumer.joined, interval=0)
        failed_count = len(poll_messages(session))
        with open_session(deployment, "twin"):
            assert not session.commit([])
        assert "another worker uses --worker-id twin" in caplog.text
        assert len(poll_messages(session)) <= max(failed_count // 8, 1)
        assert session.commit([])


def test_batch_is_limited_in_bytes(deployment, monkeypatch):
    monkeypatch.setattr(consumer, "MAX_BATCH_BYTES", 100_000)
    deployment.send([b"x" * 23_000] * 40)
    with open_session(deployment) as session:
        session.join()
        batch_sizes = []
        while sum(batch_sizes) < 40:
            batch_sizes.append(len(poll_messages(session)))
            assert session.commit([])
    assert max(batch_sizes) == 100_000 // 23_000


def test_member_without_partitions_has_joined_under_the_consumer_protocol(deployment):
    """The verdict topic has one partition, so one of two members gets none."""
    kafka = KafkaConnection(deployment.kafka.bootstrap, {"group.protocol": "consumer"})
    topics = Topics(deployment.name, deployment.input_topic)
    ensure_topics(kafka, topics)
    health = HealthMonitor(Lifecycle())
    first, second = (
        TransactionalSession(kafka, topics.verdict_group, topics, worker_id, health)
        for worker_id in ("first", "second")
    )
    with closing(first), closing(second):
        first.producer.open()
        first.join()
        wait_until(lambda: first.poll() and first.consumer.assigned)
        assert not second.consumer.joined
        second.join()
        wait_until(lambda: second.poll() and second.consumer.joined, 30)
        assert not second.consumer.assigned
