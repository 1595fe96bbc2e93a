"""How a worker handles the Kafka and Redis state that exists at startup."""

import time

import pytest
from confluent_kafka import TopicPartition

from tests.faults.harness import FaultHarness
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import Deployment, Redis, reserve_port, wait_until
from worker.health import HealthMonitor
from worker.kafka.connection import KafkaConnection
from worker.kafka.session import TransactionalSession
from worker.kafka.topics import Topics, ensure_topics
from worker.lifecycle import Lifecycle


def get_startup_error(deployment):
    worker = deployment.start_worker(wait=False)
    assert worker.wait(120) == 1
    assert "Traceback" not in worker.read_log()
    return worker.read_log().splitlines()[-1]


def test_evicting_redis_is_refused_with_the_setting_to_change(kafka):
    with (
        Redis(config="maxmemory-policy allkeys-lru") as redis,
        Deployment(kafka, redis) as deployment,
    ):
        assert "set maxmemory-policy to noeviction" in get_startup_error(deployment)


def test_newer_format_in_redis_is_refused(deployment):
    deployment.redis.create_client().hset(f"{{{deployment.name}}}:meta", "format", 99)
    assert "format 99" in get_startup_error(deployment)


def test_first_start_needs_redis(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        redis.kill()
        assert "check --redis" in get_startup_error(deployment)


@pytest.mark.parametrize("wiped", [False, True])
def test_event_clock_does_not_go_back_over_a_restart(kafka, wiped):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        deployment.write_policy(make_policy_toml("1h"))
        worker = deployment.start_worker("--clock", "event")
        start_s = 1_700_000_000
        make_transaction = make_review_transaction if wiped else make_low_risk_transaction
        deployment.send([make_transaction("late", timestamp=start_s + 7200)])
        deployment.wait_for("decisions", 1)
        assert worker.stop() == 0
        if wiped:
            redis.create_client().flushall()
        worker.start()
        deployment.send([make_review_transaction("early", timestamp=start_s)])
        assert deployment.wait_for("decisions", 2)[1]["reason"] == "stale"


def test_input_that_kafka_deleted_before_it_was_read_is_reported(deployment):
    worker = deployment.start_worker()
    deployment.send([make_low_risk_transaction("read")])
    deployment.wait_for("decisions", 1)
    assert worker.stop() == 0
    assert "never read" not in worker.read_log()
    deployment.send([make_low_risk_transaction("deleted"), make_low_risk_transaction("kept")])
    kept = TopicPartition(deployment.input_topic, 0, 2)
    deployment.kafka.admin.delete_records([kept])[kept].result()
    worker.start()
    assert deployment.wait_for("decisions", 2)[1]["id"] == "kept"
    wait_until(lambda: "deleted messages that were never read" in worker.read_log())


def test_faust_environment_variables_are_ignored(deployment):
    faust_env = {"WEB_BIND": "127.0.0.2", "WEB_PORT": str(reserve_port()), "APP_VERSION": "1.2.3"}
    worker = deployment.start_worker(env=faust_env | {"BROKER_URL": "amqp://127.0.0.1"})
    deployment.send([make_low_risk_transaction("tx")])
    assert deployment.wait_for("decisions", 1)[0]["id"] == "tx"
    assert worker.call("GET", "/healthz").status == 200


def test_debug_option_logs_consumer_and_producer_activity(deployment):
    worker = deployment.start_worker("--kafka-option", "debug=cgrp,eos")
    wait_until(lambda: "|JOIN|" in worker.read_log() and "|TXNSTATE|" in worker.read_log())


def test_lag_shows_while_no_batch_can_be_committed(deployment):
    worker = deployment.start_worker()
    deployment.configure("decisions", "max.message.bytes", 100)  # Only an abort marker fits.
    deployment.send(
        [make_low_risk_transaction("tx")], timestamp_ms=int(time.time() * 1000) - 600_000
    )
    wait_until(lambda: worker.scrape_metrics().get_value("triage_consumer_lag_seconds") >= 600)


def test_lag_includes_a_partition_before_its_first_message(kafka, redis_server):
    """Runs in process, to read the lag between two polls."""
    with FaultHarness(kafka, redis_server, partitions=1) as harness:
        harness.send_transactions(7, make_low_risk_transaction)
        connection = KafkaConnection(kafka.bootstrap)
        topics = Topics(harness.name, harness.input_topic)
        ensure_topics(connection, topics)
        health = HealthMonitor(Lifecycle())
        session = TransactionalSession(connection, harness.name, topics, "id", health)
        session.producer.open()
        session.join()
        harness.wait_until(lambda: session.poll().after_rewind)
        harness.wait_until(lambda: session.consumer.get_lag().get((harness.input_topic, 0)) == 7)
        harness.wait_until(
            lambda: session.poll() and session.consumer.get_lag()[harness.input_topic, 0] == 0
        )
        session.close()
