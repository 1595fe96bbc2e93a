"""Behaviours of redis-py and librdkafka that could lose messages or stop a worker."""

from concurrent.futures import Future
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException, Message

from tests.support.policies import make_low_risk_transaction
from tests.support.redis_topologies import DelayedRedis, RedisCluster, SentinelRedis
from tests.support.services import wait_until
from worker.errors import ServiceError
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.connection import KafkaConnection
from worker.redis.client import REDIS_ERRORS, RedisClient

REDIS_TIMEOUT_S = 60


def set_and_get(client):
    with suppress(*REDIS_ERRORS):
        return client.redis.set(client.keys.meta, "text") and client.redis.get(client.keys.meta)


def test_url_options_do_not_change_reply_types(deployment):
    url = f"{deployment.redis.url}?decode_responses=true&protocol=3&socket_timeout=60"
    assert set_and_get(RedisClient(url, deployment.name)) == b"text"


def test_sentinel_url_accepts_a_database_and_a_timeout():
    with SentinelRedis() as redis:
        assert (
            set_and_get(RedisClient(f"{redis.url}/2?socket_timeout=60", "triage", REDIS_TIMEOUT_S))
            == b"text"
        )
        assert list(redis.primary.create_client().info("keyspace")) == ["db2"]


def test_cluster_settings_are_checked_on_the_node_that_holds_the_keys():
    with RedisCluster() as redis:
        client = RedisClient(redis.url, "triage", REDIS_TIMEOUT_S)
        assert set_and_get(client)
        for node in [server.create_client() for server in redis.nodes]:
            node.config_set("maxmemory-policy", "allkeys-lru")
            if node.dbsize():
                with pytest.raises(ServiceError, match="evicts keys"):
                    client.check_settings()
            else:
                assert client.check_settings() == []
            node.config_set("maxmemory-policy", "noeviction")


def test_cluster_is_rediscovered_through_its_endpoint_after_all_nodes_move():
    with ExitStack() as stack:
        endpoint, old, new = map(
            stack.enter_context, (DelayedRedis(), RedisCluster(), RedisCluster())
        )
        endpoint.server = old.nodes[0]
        client = RedisClient(endpoint.url, "triage", REDIS_TIMEOUT_S)
        assert set_and_get(client)
        endpoint.server = new.nodes[0]
        old.close()
        wait_until(lambda: set_and_get(client), description="a reply from the new nodes")


def test_bounded_reader_survives_a_leader_change(deployment):
    """An admin client caches a leader epoch even after the broker has rejected it as stale."""
    deployment.send([make_low_risk_transaction("tx-1")])
    rejected_future = Future()
    rejected_future.set_exception(KafkaException(KafkaError(KafkaError.FENCED_LEADER_EPOCH)))
    stale_admin = SimpleNamespace(
        list_topics=deployment.kafka.admin.list_topics,
        list_offsets=lambda partitions, **_: dict.fromkeys(partitions, rejected_future),
    )
    kafka = KafkaConnection(deployment.kafka.bootstrap)
    assert BoundedTopicReader(
        kafka, stale_admin, deployment.name, deployment.input_topic
    ).end_offsets == {0: 1}


def test_bounded_reader_fails_on_a_batch_that_cannot_be_decompressed(deployment):
    deployment.send([make_low_risk_transaction("tx-1")])
    polled = [
        Message(partition=0, offset=0, error=KafkaError(KafkaError._BAD_COMPRESSION)),
        Message(partition=0, offset=1, error=KafkaError(KafkaError._PARTITION_EOF)),
    ]
    consumer = SimpleNamespace(assign=list, consume=lambda *_: polled, close=list)
    kafka = SimpleNamespace(servers=deployment.kafka.bootstrap, create_consumer=lambda *_: consumer)
    with pytest.raises(ServiceError, match=f"cannot read {deployment.input_topic}"):
        list(
            BoundedTopicReader(
                kafka, deployment.kafka.admin, deployment.name, deployment.input_topic
            )
        )
