"""The identity check that a worker or a command makes before its first write."""

import time
from dataclasses import replace

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException

from worker.errors import ServiceError
from worker.identity import rules
from worker.identity.heartbeat import HEARTBEAT_TIMEOUT_S, HeartbeatChannel, HeartbeatMonitor
from worker.identity.kafka_binding import BindingLog
from worker.identity.model import RedisSnapshot, StartupResult, Target
from worker.identity.redis_binding import bind_redis, read_entry_stamps, read_redis_snapshot
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.topics import Topics, count_input_partitions
from worker.redis.client import REDIS_ERRORS, RedisClient, is_configuration_error

_POLL_INTERVAL_S = 0.2
_LIVENESS_TIMEOUT_S = 10 * HEARTBEAT_TIMEOUT_S
_GROUP_TIMEOUT_S = 20


class IdentityCheck:
    """Only `reserve_redis` writes. `has_input` is False for a command without --input-topic."""

    def __init__(self, kafka: KafkaConnection, topics: Topics, has_input: bool = True) -> None:
        self._kafka = kafka
        self._topics = topics
        self.admin = connect_admin_client(kafka)
        try:
            cluster_id = self.admin.list_topics(topics.state, timeout=CALL_TIMEOUT_S).cluster_id
        except KafkaException as error:
            raise ServiceError(
                f"cannot read the cluster id of Kafka at {kafka.servers}: {error.args[0].str()}; "
                "check --kafka"
            ) from None
        self.target = Target(topics.name, cluster_id or "", topics.input if has_input else None)
        self.log = BindingLog()

    def read_log(self) -> None:
        self.log = BindingLog()
        for messages in BoundedTopicReader(
            self._kafka, self.admin, self._topics.reader_group, self._topics.state
        ):
            self.log.read_messages(messages)

    def check_kafka(self) -> None:
        self.read_log()
        rules.check_binding(self.target, self.log.binding)
        if self.target.input_topic and self.log.entry_stamps and not self.log.binding:
            self._check_committed_topics()

    def check_deployment(self, redis: RedisClient) -> RedisSnapshot:
        """Raise unless Kafka, `redis` and the options match.

        If `redis` is not the active Redis, it takes a few seconds to see whether that is in use.
        """
        monitor = HeartbeatMonitor(HeartbeatChannel(self._kafka, self._topics).read_latest)
        deadline = time.monotonic() + _LIVENESS_TIMEOUT_S
        previous_redis_id = None
        while time.monotonic() < deadline:
            snapshot = read_redis_snapshot(redis)
            if snapshot.redis_id != previous_redis_id:
                previous_redis_id = snapshot.redis_id
                self.check_kafka()
                self._check_redis_owner(redis, snapshot)
            if rules.may_activate_redis(
                self.target, self.log.binding, snapshot, monitor.poll_liveness
            ):
                return snapshot
            time.sleep(_POLL_INTERVAL_S)
        raise ServiceError(
            f"cannot read the offsets of group {self.target.name}:redis, which show whether "
            f"another Redis is in use; grant Read on groups that start with {self.target.name}:"
        )

    def reserve_redis(self, redis: RedisClient) -> StartupResult:
        """Check a starting worker, and bind an unbound Redis before any topic is created.

        An unreachable Redis is checked later, by `RedisBinder`.
        """
        try:
            snapshot = self.check_deployment(redis)
            binding = self.log.binding
            if snapshot.identity is None:
                count_input_partitions(self.admin, self._kafka, self._topics)
                redis.check_settings()
                identity = rules.build_identity(self.target, binding.identity if binding else None)
                bound = bind_redis(redis, snapshot, identity)
                # A worker that started at the same time may have won, and used Redis since.
                self._check_redis_owner(redis, replace(bound, worker_idle_ms=None))
        except REDIS_ERRORS as error:
            if is_configuration_error(error):
                raise redis.build_error(error) from None
            self.check_kafka()
            return StartupResult(self.target, None)
        return StartupResult(self.target, binding.redis_id if binding else None)

    def has_unrelated_entries(self, redis: RedisClient) -> bool:
        return rules.are_unrelated(read_entry_stamps(redis), self.log.entry_stamps)

    def _check_redis_owner(self, redis: RedisClient, snapshot: RedisSnapshot) -> None:
        rules.check_redis_owner(
            self.target, self.log.binding, snapshot, lambda: self.has_unrelated_entries(redis)
        )

    def _check_committed_topics(self) -> None:
        """Release 0.1.0 stored no binding, but its consumer group shows which topic it read."""
        name = self._topics.name
        input_topic = self._topics.input
        replies = self.admin.list_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(name)], request_timeout=_GROUP_TIMEOUT_S
        )
        try:
            partitions = replies[name].result().topic_partitions
        except KafkaException as error:
            raise ServiceError(
                f"cannot read the offsets of group {name}: {error.args[0].str()}; grant Read on it"
            ) from None
        topics = {partition.topic for partition in partitions} - {self._topics.retries}
        if topics and input_topic not in topics:
            raise ServiceError(
                f"deployment {name} has read input topic {', '.join(sorted(topics))}, but "
                f"--input-topic is {input_topic}; correct --input-topic, or use another --name; "
                f"{rules.MOVE_HINT}"
            )
