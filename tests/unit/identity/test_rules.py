import pytest

from worker.errors import ServiceError
from worker.identity import rules
from worker.identity.heartbeat import HEARTBEAT_TIMEOUT_S, HeartbeatMonitor
from worker.identity.model import Binding, Identity, RedisSnapshot, Target

IDENTITY = Identity("deployment-1", "cluster-a", "payments")
BINDING = Binding(1, IDENTITY, "dataset@run", "redis:6379")


@pytest.mark.parametrize(
    ("cluster_id", "input_topic", "expected_error"),
    [
        ("cluster-b", "payments", "cluster cluster-a, but --kafka is cluster cluster-b"),
        ("cluster-b", None, "cluster cluster-a, but --kafka is cluster cluster-b"),
        ("cluster-a", "refunds", "topic payments, but --input-topic is refunds"),
    ],
)
def test_either_copy_of_the_binding_rejects_other_options(cluster_id, input_topic, expected_error):
    target = Target("triage", cluster_id, input_topic)
    snapshot = RedisSnapshot("redis:6379", IDENTITY, "dataset@run", None)
    with pytest.raises(ServiceError, match=expected_error):
        rules.check_binding(target, BINDING)
    with pytest.raises(ServiceError, match=expected_error):
        rules.check_redis_owner(target, None, snapshot, lambda: False)


@pytest.mark.parametrize(
    ("worker_idle_ms", "redis_stamps", "kafka_stamps", "expected"),
    [
        (100, {"policy": 7, "started:v": 3}, {"policy": 5, "started:v": 3}, False),
        (100, {"policy": 7, "started:v": 3}, {"policy": 8, "started:v": 4}, True),
        (100, {"policy": 7}, {}, True),
        (100, {}, {"policy": 5}, False),
        (None, {"policy": 7}, {}, False),
    ],
)
def test_unbound_redis_is_foreign_if_its_worker_wrote_to_another_state_topic(
    worker_idle_ms, redis_stamps, kafka_stamps, expected
):
    snapshot = RedisSnapshot("redis:6379", None, "@run", worker_idle_ms)
    are_unrelated = rules.are_unrelated(redis_stamps, kafka_stamps)
    assert rules.is_foreign(None, snapshot, lambda: are_unrelated) == expected


@pytest.mark.parametrize(
    ("heartbeats", "expected"),
    [
        (["a 1", "a 2", "a 3"], "live"),
        (["a 1", "a 2", "a 2"], "unknown"),
        (["a 1", "a 2", "a 3", *["a 3"] * (HEARTBEAT_TIMEOUT_S + 1)], "stopped"),
        ([f"b {nonce}" for nonce in range(HEARTBEAT_TIMEOUT_S + 2)], "stopped"),
        (["a 1", *[None] * (HEARTBEAT_TIMEOUT_S + 1), "a 1"], "unknown"),
    ],
)
def test_liveness_follows_heartbeats_that_are_read_once_a_second(heartbeats, expected):
    monitor = HeartbeatMonitor(iter(heartbeats).__next__, iter(range(100)).__next__)
    assert [monitor.poll_liveness("a") for _ in heartbeats][-1] == expected
