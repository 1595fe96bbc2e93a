"""Keeps a running worker on its deployment's one active Redis.

A worker activates a Redis by naming it on NAME.state, and then rebuilds it from NAME.reviews, which
waits for open transactions. A batch that won slots confirms, after its cases are with the broker
and before its commit, that NAME.state names no other Redis. So each case is either counted by the
rebuild or aborted, and two Redis servers never allocate the same capacity.
"""

import logging
from collections.abc import Callable
from functools import partial

from worker.identity import rules
from worker.identity.heartbeat import HeartbeatChannel, HeartbeatMonitor, Liveness
from worker.identity.kafka_binding import BindingLog, publish_binding
from worker.identity.model import Binding, RedisSnapshot, StartupResult, Target
from worker.identity.redis_binding import bind_redis, read_entry_stamps, read_redis_snapshot
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import Topics
from worker.redis.client import RedisClient

log = logging.getLogger(__name__)

_CATCH_UP_TIMEOUT_S = 1


class RedisBinder:
    """`catch_up` reads NAME.state into `binding_log` up to its end, and returns False on timeout.

    `replaceable_redis_id` names a Redis that may be replaced without waiting for its heartbeat.
    """

    def __init__(
        self,
        target: Target,
        redis: RedisClient,
        binding_log: BindingLog,
        heartbeats: HeartbeatChannel,
        catch_up: Callable[[], bool],
        publish_binding: Callable[[Binding], None],
        replaceable_redis_id: str | None,
    ) -> None:
        self._target = target
        self._redis = redis
        self._log = binding_log
        self._catch_up = catch_up
        self._publish_binding = publish_binding
        self._heartbeats = heartbeats
        self._monitor = HeartbeatMonitor(heartbeats.read_latest)
        self._replaceable_redis_id = replaceable_redis_id
        self._redis_id = ""
        """The id of the verified Redis, or "" while there is none."""
        self._generation = -1
        """The generation of `binding_log` under which Redis was verified."""
        redis.guard_scripts(lambda: self._redis_id)

    def verify_redis(self, suspend_allocation: Callable[[], None]) -> bool:
        """Return whether the worker's Redis is the active one, and activate it where permitted.

        `suspend_allocation` is called first if Redis has to be rebuilt. Raise `RedisMismatchError`
        if this Redis must not be used, and `ServiceError` if the worker must stop.
        """
        snapshot = read_redis_snapshot(self._redis)
        if (snapshot.redis_id, self._log.generation) == (self._redis_id, self._generation):
            return True
        suspend_allocation()
        self._redis_id = ""
        if not self._catch_up() or not (active_snapshot := self._activate_redis(snapshot)):
            return False
        generation = self._log.generation
        binding = self._log.binding
        if not binding or binding.redis_id != active_snapshot.redis_id:
            return False  # Another worker activated its Redis at the same time.
        self._redis_id = self._replaceable_redis_id = binding.redis_id
        self._generation = generation
        return True

    def check_binding(self) -> None:
        """Raise if the deployment was moved to another input topic. Needs no Redis."""
        rules.check_binding(self._target, self._log.binding)

    def send_heartbeat(self) -> None:
        self._heartbeats.send_if_due(self._redis_id, self._log.next_offset)

    def create_fence(self) -> Callable[[], bool]:
        """Call this before a batch requests slots, and the result before the batch commits.

        The result returns False if another Redis has been activated in between.
        """
        generation = self._generation
        return lambda: self._catch_up() and self._log.generation == generation

    def _activate_redis(self, snapshot: RedisSnapshot) -> RedisSnapshot | None:
        binding = self._log.binding
        rules.check_binding(self._target, binding)
        rules.check_redis_owner(self._target, binding, snapshot, self._has_unrelated_entries)
        if not rules.may_activate_redis(self._target, binding, snapshot, self._poll_liveness):
            return None
        if snapshot.identity is None:
            identity = rules.build_identity(self._target, binding.identity if binding else None)
            snapshot = bind_redis(self._redis, snapshot, identity)
            if snapshot.identity != identity:
                return None
        if binding and binding.redis_id == snapshot.redis_id:
            return snapshot
        self._publish_binding(
            rules.build_binding(snapshot, binding.retired_dataset_id if binding else None)
        )
        log.info(
            "deployment %s is bound to Kafka cluster %s, input topic %s and Redis at %s",
            self._target.name,
            self._target.cluster_id,
            self._target.input_topic,
            snapshot.address,
        )
        return snapshot if self._catch_up() else None

    def _poll_liveness(self, redis_id: str) -> Liveness:
        if redis_id == self._replaceable_redis_id:
            return "stopped"
        return self._monitor.poll_liveness(redis_id)

    def _has_unrelated_entries(self) -> bool:
        return rules.are_unrelated(read_entry_stamps(self._redis), self._log.entry_stamps.copy())


def create_binder(
    kafka: KafkaConnection,
    topics: Topics,
    redis: RedisClient,
    changelog_reader: ChangelogReader,
    startup: StartupResult,
) -> RedisBinder:
    """Call this before `changelog_reader` starts."""
    binding_log = BindingLog()
    changelog_reader.add_reader(topics.state, binding_log.read_messages)
    return RedisBinder(
        startup.target,
        redis,
        binding_log,
        HeartbeatChannel(kafka, topics),
        partial(changelog_reader.try_catch_up, topics.state, _CATCH_UP_TIMEOUT_S),
        partial(publish_binding, kafka, topics.state),
        startup.replaceable_redis_id,
    )
