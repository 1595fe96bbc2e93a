"""Shows, through Kafka, whether any worker is still using the active Redis.

A heartbeat is the metadata of an offset commit in the group NAME:redis. Unlike a message on
NAME.state, it leaves nothing that each starting worker would have to read. Heartbeats only choose
between refusing and replacing a Redis; the capacity limit does not depend on their timing.
"""

import logging
import secrets
import time
from collections.abc import Callable
from functools import cached_property
from typing import Literal

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.connection_probe import ConnectionProbe, close_in_background
from worker.kafka.topics import ORDERED_PARTITION, Topics

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL_S = 0.5
HEARTBEAT_TIMEOUT_S = 3

type Liveness = Literal["live", "stopped", "unknown"]


class HeartbeatChannel:
    """Commits and reads heartbeats through a consumer that never joins its group.

    An admin client will not do: librdkafka 2.16 aborts the process if the connection drops during
    an admin request to a group coordinator.
    """

    def __init__(self, kafka: KafkaConnection, topics: Topics) -> None:
        self._kafka = kafka
        self._topic = topics.state
        self._group = f"{topics.name}:redis"
        self._is_commit_pending = False
        self._has_failed = False
        self._next_send_time = 0.0
        self._probe = ConnectionProbe(kafka, topics.state, f"the consumer of group {self._group}")

    @cached_property
    def _consumer(self) -> Consumer:
        return self._kafka.create_consumer(self._group, {"on_commit": self._finish_commit})

    def send_if_due(self, redis_id: str, offset: int) -> None:
        """Block only after a failure. `offset` is the position in NAME.state, to show no lag."""
        now = time.monotonic()
        if now < self._next_send_time:
            return
        self._consumer.poll(0)  # Calls `_finish_commit`.
        if self._is_commit_pending:
            return
        self._check_connection()
        partition = TopicPartition(
            self._topic, ORDERED_PARTITION, offset, f"{redis_id} {secrets.token_hex(4)}"
        )
        self._consumer.commit(offsets=[partition], asynchronous=True)
        self._is_commit_pending = True
        self._next_send_time = now + HEARTBEAT_INTERVAL_S

    def read_latest(self) -> str | None:
        """Return "REDIS_ID NONCE", "" if there is no heartbeat, or None if Kafka does not reply."""
        partition = TopicPartition(self._topic, ORDERED_PARTITION)
        self._check_connection()
        try:
            return self._consumer.committed([partition], CALL_TIMEOUT_S)[0].metadata or ""
        except KafkaException as error:
            log.warning("cannot read the heartbeat of group %s: %s", self._group, error)
            self._has_failed = True
            return None

    def _check_connection(self) -> None:
        if self._has_failed and self._probe.is_disconnected(self._consumer):
            close_in_background(self._consumer)
            del self._consumer
            self._is_commit_pending = False
        self._has_failed = False

    def _finish_commit(self, error: KafkaError | None, _: list[TopicPartition]) -> None:
        self._is_commit_pending = False
        if error:
            self._has_failed = True
            log.warning("cannot commit a heartbeat in group %s: %s", self._group, error)


class HeartbeatMonitor:
    """Watches the heartbeat for changes, so that no two machines' clocks are compared."""

    def __init__(
        self, read_latest: Callable[[], str | None], get_time: Callable[[], float] = time.monotonic
    ) -> None:
        self._read_latest = read_latest
        self._get_time = get_time
        self._redis_id: str | None = None
        self._heartbeat = ""
        self._change_time = 0.0
        self._change_count = 0

    def poll_liveness(self, redis_id: str) -> Liveness:
        heartbeat = self._read_latest()
        now = self._get_time()
        if heartbeat is None:
            self._redis_id = None
            return "unknown"
        if redis_id != self._redis_id:
            self._redis_id = redis_id
            self._change_time = now
            self._change_count = 0
        elif heartbeat != self._heartbeat and heartbeat.startswith(f"{redis_id} "):
            self._change_time = now
            self._change_count = self._change_count + 1
        self._heartbeat = heartbeat
        if now - self._change_time > HEARTBEAT_TIMEOUT_S:
            self._change_count = 0
            return "stopped"
        # One change may be a heartbeat that was sent just before that Redis was wiped or stopped.
        return "live" if self._change_count > 1 else "unknown"
