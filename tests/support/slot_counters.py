"""The Redis slot counter, behind the interface of the in-memory one."""

import itertools
import uuid

from worker.capacity.slot_counter import RedisSlotCounter
from worker.redis.client import RedisClient


class RecordingSlotCounter:
    """A `SlotCounter` with its own Redis keys. It generates a new ID for each slot request."""

    def __init__(self, redis_server, lease_ms=0):
        self.redis_client = RedisClient(redis_server.url, uuid.uuid4().hex, timeout_s=60)
        self.redis_client.redis.hset(self.redis_client.keys.meta, "revision", "1")
        self.slots = RedisSlotCounter(self.redis_client)
        self.calls = []
        self._lease_ms = lease_ms
        self._id_sequence = itertools.count()

    def __call__(self, requests):
        ids = [f"tx-{next(self._id_sequence)}" for _ in requests.rows]
        grants = self.slots.allocate(requests, ids, "basis", 0, self._lease_ms)
        self.calls.append((requests, ids, grants))
        return grants.granted
