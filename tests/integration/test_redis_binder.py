"""`RedisBinder` on real Redis servers, with the order of events under the test's control."""

from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka import Message
from redis import ResponseError

from tests.support.services import Redis
from worker.config.replicated_map import BINDING_KEY, Put, ReplicatedMap
from worker.identity.binder import RedisBinder
from worker.identity.kafka_binding import BindingLog
from worker.identity.model import Target
from worker.redis.client import RedisClient, RedisMismatchError

TARGET = Target("triage", "cluster-a", "payments")


def start_binder(url, state_topic, target=TARGET):
    """`state_topic` is a list of messages. The binder replaces the active Redis without waiting."""
    redis_client = RedisClient(url, target.name, 60)
    log = BindingLog()

    def read_state_topic():
        log.read_messages(state_topic[log.next_offset :])
        return True

    def publish_binding(binding):
        value = msgspec.json.encode(binding)
        state_topic.append(Message(key=BINDING_KEY.encode(), value=value, offset=len(state_topic)))

    read_state_topic()
    heartbeats = SimpleNamespace(read_latest=lambda: "")
    active_id = log.binding and log.binding.redis_id
    binder = RedisBinder(
        target, redis_client, log, heartbeats, read_state_topic, publish_binding, active_id
    )
    assert binder.verify_redis(lambda: None)
    return binder, redis_client


def test_batch_cannot_commit_after_another_redis_was_activated_even_briefly():
    with Redis() as redis:
        state_topic = []
        binder, _ = start_binder(redis.url, state_topic)
        fence = binder.create_fence()
        start_binder(redis.url, state_topic)
        assert fence()

        start_binder(redis.url.replace("/0", "/1"), state_topic)
        assert not fence()
        start_binder(redis.url, state_topic)
        assert not fence()

        suspensions = []
        assert binder.verify_redis(lambda: suspensions.append(True))
        assert suspensions and binder.create_fence()() and not fence()


def test_flushed_redis_that_another_deployment_bound_is_neither_read_nor_written():
    with Redis() as redis:
        binder, redis_client = start_binder(redis.url, [])
        config_map = ReplicatedMap(redis_client)
        config_map.update(lambda _: {"policy": Put("production")})
        redis.create_client().flushall()
        _, other_client = start_binder(redis.url, [], Target("triage", "cluster-b", "payments"))
        ReplicatedMap(other_client).update(lambda _: {"token:staging": Put("admin")})

        with pytest.raises(ResponseError, match="UNVERIFIED"):
            config_map.sync()
        with pytest.raises(RedisMismatchError, match="cluster-b, but --kafka is cluster cluster-a"):
            binder.verify_redis(lambda: None)
        assert config_map.get("token:staging", str) is None
        assert redis.create_client().hkeys("{triage}:state") == [b"token:staging"]
