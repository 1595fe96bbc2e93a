"""A deployment is bound to one Kafka cluster, one input topic and one Redis."""

import json

import pytest

from tests.support.operations import create_token, run_until_refused
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
    select_review_records,
)
from tests.support.redis_topologies import DelayedRedis
from tests.support.services import Deployment, Kafka, Redis, wait_until
from tests.support.services.worker import run_command


@pytest.fixture(scope="module")
def other_kafka():
    """Test brokers have one fixed cluster id, as brokers from one container image do."""
    with Kafka() as cluster:
        yield cluster


def run_with_options(deployment, command, *args, kafka=None, redis=None, input_topic=None):
    options = ["--kafka", (kafka or deployment.kafka).bootstrap, "--name", deployment.name]
    options += ["--redis", (redis or deployment.redis).url]
    if command != "monitor":
        options += ["--input-topic", input_topic or deployment.input_topic]
    return run_command(command, *options, *args)


def get_doctor_failure(deployment, **options):
    result = run_with_options(deployment, "doctor", "--json", **options)
    assert result.returncode == 1, result.stdout
    (failure,) = (
        finding for finding in json.loads(result.stdout) if finding["subject"] == "identity"
    )
    assert failure["level"] == "FAIL"
    return failure["text"]


def get_startup_error(deployment, **options):
    return run_until_refused(deployment, **options).splitlines()[-1]


def fetch_config_entries(redis, name):
    return redis.create_client().hgetall(f"{{{name}}}:state")


def is_redis_up(worker):
    return worker.scrape_metrics().get_value("triage_dependency_up", dependency="redis") == 1


def send_review_transactions(deployment, prefix, count):
    """Send `count` review transactions. Return all decisions, once those are decided."""
    ids = [f"{prefix}-{index}" for index in range(count)]
    deployment.send(map(make_review_transaction, ids))
    return deployment.wait_for(
        "decisions", lambda records: set(ids) <= {record["id"] for record in records}
    )


def wait_until_rebuilt(redis, name, slot_count):
    wait_until(lambda: redis.create_client().zcard(f"{{{name}}}:slots") == slot_count)


def test_other_cluster_is_refused_before_and_after_upgrade_until_moved(kafka, other_kafka):
    with Redis() as redis, Deployment(kafka, redis) as production:
        name = production.name
        other_kafka.create_topic(production.input_topic)
        staging_options = {
            "kafka": other_kafka.bootstrap,
            "policy": production.write_policy(make_policy_toml("2h"), "staging.toml"),
        }
        token = create_token(production, "lead", "admin")
        worker = production.start_worker()
        entries = fetch_config_entries(redis, name)

        assert "belongs to another deployment" in get_startup_error(production, **staging_options)
        assert "another deployment" in get_doctor_failure(production, kafka=other_kafka)
        rejection = run_with_options(production, "move", "--yes", kafka=other_kafka)
        assert rejection.returncode != 0 and "stop the workers" in rejection.stderr
        production.send([make_low_risk_transaction("tx")])
        production.wait_for("decisions", 1)
        assert worker.stop() == 0

        # Release 0.1.0 stored the same data, without the binding.
        redis.create_client().hdel(f"{{{name}}}:meta", "identity", "dataset_id")
        production.send_to("state", [None], key="binding")
        assert "belongs to another deployment" in get_startup_error(production, **staging_options)
        assert fetch_config_entries(redis, name) == entries
        topics = [topic for topic in other_kafka.list_topics() if topic.startswith(name)]
        assert topics == [production.input_topic]
        worker.start()
        assert worker.call("GET", "/api/capacity", token=token).status == 200
        assert worker.stop() == 0

        wait_until(
            lambda: run_with_options(production, "move", "--yes", kafka=other_kafka).returncode == 0
        )
        moved_worker = production.start_worker(kafka=other_kafka.bootstrap)
        assert moved_worker.call("GET", "/api/capacity", token=token).status == 200
        assert "another deployment" in run_with_options(production, "monitor").stderr
        assert b"honesty" not in fetch_config_entries(redis, name)


def test_running_worker_neither_reads_nor_writes_another_deployments_redis(kafka, other_kafka):
    with (
        DelayedRedis() as endpoint,
        Redis() as other_redis,
        Deployment(kafka, endpoint) as deployment,
    ):
        other_kafka.create_topic(deployment.input_topic)
        deployment.write_policy(make_policy_toml(reviews=5))
        worker = deployment.start_worker()
        other_policy = deployment.write_policy(make_policy_toml("2h"), "other.toml")
        deployment.start_worker(
            kafka=other_kafka.bootstrap, redis=other_redis.url, policy=other_policy
        )
        other_token = create_token(deployment, "other", "admin", redis=other_redis)
        other_entries = fetch_config_entries(other_redis, deployment.name)

        original_redis, endpoint.server = endpoint.server, other_redis
        original_redis.create_client().client_kill_filter(_type="normal")
        wait_until(lambda: "belongs to another deployment" in worker.read_log())
        assert not is_redis_up(worker)
        assert send_review_transactions(deployment, "away", 1)[0]["reason"] == "review_unavailable"
        assert worker.call("GET", "/api/capacity", token=other_token).status == 401
        assert fetch_config_entries(other_redis, deployment.name) == other_entries

        endpoint.server = original_redis
        other_redis.create_client().client_kill_filter(_type="normal")
        wait_until(lambda: is_redis_up(worker))
        assert len(select_review_records(send_review_transactions(deployment, "back", 1))) == 1
        assert not [
            record for record in deployment.read("state") if record.key.startswith(b"token:")
        ]


def test_other_input_topic_is_refused_until_moved(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        other_topic = deployment.get_topic("other")
        kafka.create_topic(other_topic)
        worker = deployment.start_worker()
        deployment.send([make_low_risk_transaction("first")])
        deployment.wait_for("decisions", 1)
        assert worker.stop() == 0
        redis.create_client().flushall()

        expected = f"input topic {deployment.input_topic}, but --input-topic is {other_topic}"
        assert expected in get_startup_error(deployment, input_topic=other_topic)
        assert expected in get_doctor_failure(deployment, input_topic=other_topic)
        preview = run_with_options(deployment, "move", input_topic=other_topic).stdout
        assert f"Input topic: {deployment.input_topic} -> {other_topic}" in preview
        assert redis.create_client().dbsize() == 0

        assert (
            run_with_options(deployment, "move", "--yes", input_topic=other_topic).returncode == 0
        )
        deployment.start_worker(input_topic=other_topic)
        deployment.send_to("other", [make_low_risk_transaction("second")])
        assert deployment.wait_for("decisions", 2)[1]["id"] == "second"


def test_input_topic_of_release_0_1_is_known_from_its_consumer_group(deployment):
    deployment.kafka.create_topic(deployment.get_topic("other"))
    deployment.start_worker()
    deployment.send([make_low_risk_transaction("tx")])
    deployment.wait_for("decisions", 1)
    deployment.workers[0].stop()
    deployment.redis.create_client().hdel(f"{{{deployment.name}}}:meta", "identity", "dataset_id")
    deployment.send_to("state", [None], key="binding")
    refusal = get_startup_error(deployment, input_topic=deployment.get_topic("other"))
    assert f"has read input topic {deployment.input_topic}" in refusal


def test_second_redis_is_refused_until_the_first_is_gone_or_moved(kafka):
    with (
        Redis() as first_redis,
        Redis() as second_redis,
        Deployment(kafka, first_redis, 2) as deployment,
    ):
        deployment.write_policy(make_policy_toml(reviews=20))
        old_worker = deployment.start_worker()
        send_review_transactions(deployment, "a", 8)
        assert f"another Redis, at 127.0.0.1:{first_redis.port}" in get_startup_error(
            deployment, redis=second_redis.url
        )
        assert "another Redis" in get_doctor_failure(deployment, redis=second_redis)
        assert second_redis.create_client().dbsize() == 0

        first_redis.kill()
        new_worker = deployment.start_worker(redis=second_redis.url)
        wait_until_rebuilt(second_redis, deployment.name, 8)
        first_redis.start()
        wait_until(lambda: "are using another Redis" in old_worker.read_log())

        wait_until(lambda: run_with_options(deployment, "move", "--yes").returncode == 0)
        wait_until(
            lambda: "was moved from Redis" in new_worker.read_log() and is_redis_up(old_worker)
        )
        assert new_worker.stop() == 0
        assert len(select_review_records(send_review_transactions(deployment, "b", 30))) == 20


def test_workers_started_concurrently_on_two_redis_servers_keep_the_limit(kafka):
    with (
        Redis() as first_redis,
        Redis() as second_redis,
        Deployment(kafka, first_redis, 2) as deployment,
    ):
        deployment.write_policy(make_policy_toml(reviews=20))
        workers = [
            deployment.start_worker(wait=False, redis=server.url)
            for server in (first_redis, second_redis)
        ]
        wait_until(lambda: any("another" in worker.read_log() for worker in workers))
        wait_until(lambda: any(worker.is_ready() and is_redis_up(worker) for worker in workers))
        assert len(select_review_records(send_review_transactions(deployment, "tx", 80))) == 20


def test_move_discards_what_another_deployment_wrote_to_a_flushed_redis(kafka, other_kafka):
    with Redis() as redis, Deployment(kafka, redis) as production:
        other_kafka.create_topic(production.input_topic)
        token = create_token(production, "lead", "admin")
        worker = production.start_worker()
        assert worker.stop() == 0
        redis.create_client().flushall()
        staging_token = production.create_token("staging", "admin")
        assert production.start_worker(kafka=other_kafka.bootstrap).stop() == 0

        assert "belongs to another deployment" in get_startup_error(production)
        wait_until(
            lambda: "They are deleted" in run_with_options(production, "move", "--yes").stdout
        )
        worker.start()
        assert worker.call("GET", "/api/capacity", token=token).status == 200
        assert worker.call("GET", "/api/capacity", token=staging_token).status == 401
