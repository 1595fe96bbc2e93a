"""The review queue detects the loss of any of its keys, and is then filled again."""

import time
import uuid
from itertools import combinations

import pytest
from redis import ResponseError

from tests.support.cases import make_case
from worker.cases.index import CaseIndex
from worker.cases.queue import ReviewQueue
from worker.redis.client import RedisClient


def test_loss_of_any_queue_keys_is_detected_and_repaired(redis_server):
    redis = RedisClient(redis_server.url, uuid.uuid4().hex, timeout_s=60)
    queue = ReviewQueue(redis)
    now_ms = int(time.time() * 1000)
    times = {"opened_ms": now_ms, "urgent_ms": now_ms, "deadline_ms": now_ms + 3_600_000}
    cases = [
        make_case(id="claimed", **times, gain=30.0),
        make_case(id="urgent", **times),
        make_case(id="waiting", **times | {"urgent_ms": now_ms + 1_800_000}),
        make_case(id="overdue", **times | {"deadline_ms": now_ms}, gain=40.0),
        make_case(id="closed", **times, final=True, closed_ms=now_ms),
    ]
    index = CaseIndex()
    index.add_events(enumerate(cases))
    keys = redis.keys.queue[:10]
    for lost_keys in [*combinations(keys, 1), *combinations(keys, 2), keys]:
        assert queue.fill(index, 0)
        assert queue.claim("analyst-1", now_ms).id == "claimed"
        assert queue.get_page(0, 10)[0] == 4
        assert not queue.reset_if_damaged()

        assert redis.redis.unlink(*lost_keys) == len(lost_keys)
        with pytest.raises(ResponseError) as error:
            queue.claim("analyst-2", now_ms)
        assert "rebuilds it from Kafka" in str(redis.build_error(error.value))
        assert not queue.fill(index, 0)
        assert queue.reset_if_damaged()
