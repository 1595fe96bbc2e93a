"""Races between workers on one Redis, which real workers would meet only by chance."""

import uuid
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.policies import make_policy_toml
from triage import parse_policy
from triage.capacity.allocation import SlotRequests
from triage.capacity.schedule import Window
from worker.capacity.slot_counter import RedisSlotCounter
from worker.config.policies import apply_policy
from worker.config.replicated_map import ReplicatedMap
from worker.config.snapshot import ConfigSnapshot
from worker.redis.client import LostWritesError, RedisClient


@pytest.fixture
def redis(redis_server):
    client = RedisClient(redis_server.url, uuid.uuid4().hex, timeout_s=60)
    apply_policy(ReplicatedMap(client), parse_policy(make_policy_toml()), "risk-lead", None)
    return client


def request_slot(counter, id, now_ms, limit=1):
    start_ms = now_ms // 1000 * 1000
    window = Window(start_ms, start_ms + 1000, limit, start_ms)
    one = np.array([1])
    requests = SlotRequests(window, limit, one, one * now_ms, one, one * window.end_ms, 0, {})
    return bool(counter.allocate(requests, [id], "basis", 0).granted[0])


def test_slot_of_a_later_window_does_not_count_in_an_earlier_one(redis):
    leading_counter = RedisSlotCounter(redis)
    lagging_counter = RedisSlotCounter(redis)
    assert request_slot(lagging_counter, "first", 900)
    assert request_slot(leading_counter, "replayed", 1001)
    assert not request_slot(lagging_counter, "replayed", 999)
    assert request_slot(lagging_counter, "first", 999)


def test_loss_that_one_worker_detects_stops_the_others(redis):
    redis.redis.hset(redis.keys.meta, "epoch", "first")
    counters = [RedisSlotCounter(redis), RedisSlotCounter(redis)]
    for counter in counters:
        counter.epoch = "first"
    assert request_slot(counters[0], "a", 100, limit=5)
    redis.redis.zrem(redis.keys.slots, "a")
    for counter in counters:
        with pytest.raises(LostWritesError):
            request_slot(counter, "b", 200, limit=5)


def test_policy_is_readable_after_every_message_of_a_change(redis):
    writer = ReplicatedMap(redis)
    reader = ReplicatedMap(redis)
    observed_limits = []
    for reviews in (1, 2):
        apply_policy(writer, parse_policy(make_policy_toml(reviews=reviews)), "risk-lead", None)
        for key, value in writer.get_unpublished().items():
            message = SimpleNamespace(
                key=key.encode, value=lambda v=value: v, topic=lambda: "state"
            )
            for config_map in (writer, reader):
                config_map.read([message])
            if reader.get("policy", str):
                observed_limits.append(ConfigSnapshot.read(reader).policy.capacity.reviews)
    assert list(dict.fromkeys(observed_limits)) == [1, 2]
    assert observed_limits == sorted(observed_limits)


def test_failed_call_marks_redis_down_and_lost_writes_only_suspend_it(redis):
    def raise_lost_writes():
        raise LostWritesError

    assert redis.try_call(redis.redis.ping) is None
    redis.mark_ready()
    assert redis.try_call(redis.redis.ping) is True
    assert redis.try_call(raise_lost_writes) is None
    assert (redis.is_ready, redis.is_up) == (False, True)
    redis.mark_ready()
    assert redis.try_call(lambda: redis.redis.incr(redis.keys.meta)) is None
    assert (redis.is_ready, redis.is_up) == (False, False)
