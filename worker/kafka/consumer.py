"""A consumer group member that polls batches, and can rewind to its committed offsets."""

import logging
import sys
import time
from collections import deque
from itertools import filterfalse, groupby
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from worker.errors import ServiceError
from worker.health import HealthMonitor
from worker.kafka.batch_size import MAX_BATCH_BYTES
from worker.kafka.checkpoints import CheckpointLog
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.connection_probe import ConnectionProbe, close_in_background
from worker.kafka.consumer_errors import raise_if_permanent
from worker.kafka.offsets import Offsets, PartitionKey

log = logging.getLogger(__name__)

REJOIN_TIMEOUT_S = 30
_POLL_TIMEOUT_S = 0.2
_CHUNK_COUNT = 1000
"""The most messages that are consumed between two checks of `MAX_BATCH_BYTES`."""


class _ConsumerLost(Exception):
    """The client will not recover by itself, and must be replaced."""


class GroupConsumer:
    def __init__(
        self,
        kafka: KafkaConnection,
        group: str,
        topics: list[str],
        checkpoints: CheckpointLog,
        health: HealthMonitor,
    ) -> None:
        self.topics = topics
        self.joined = False
        self.assigned: frozenset[PartitionKey] = frozenset()
        self.offsets: list[TopicPartition] = []
        """The offsets to commit once the last poll's messages are processed."""
        self.group_metadata: Any = None
        """The membership at the last poll. The group rejects offsets under a stale one."""
        self.rewound = False
        self.deleted_count = 0
        """The number of offsets that Kafka deleted before this consumer read them."""
        self._deletion_ends: Offsets = {}
        """Where each partition's last counted deletion ends, so that a rewind counts none twice."""
        self._group = group
        self._health = health
        self._kafka = kafka
        self._consumer = self._create_consumer()
        self._probe = ConnectionProbe(kafka, topics[0], f"the consumer of group {group}")
        self._has_member_epoch = kafka.options.get("group.protocol") == "consumer"
        self._membership_time_s = 0.0
        """When the consumer last subscribed, or was last seen to be a member."""
        self._messages: list[Message] = []
        self._positions: Offsets = {}
        """Tracked here, because the client's positions are stale after a seek."""
        self._rebalanced = self._closing = False
        self._checkpoints = checkpoints
        self._assigned_offsets: Offsets = {}
        """Start offsets of newly assigned partitions. The next transaction commits them."""

    def join(self) -> None:
        """Subscribe. Call this just before polling: an idle member is assigned partitions too."""
        self._consumer.subscribe(self.topics, self._on_assign, self._on_revoke, self._on_revoke)
        self._membership_time_s = time.monotonic()

    def poll(self, max_count: int) -> list[Message]:
        """Wait for one message, then return the buffered ones, up to `max_count`.

        The next poll clears the returned list, so that two batches are never in memory together.
        """
        self._messages.clear()
        # Read first, so that it is never newer than the membership that read the batch.
        self.group_metadata = self._consumer.consumer_group_metadata()
        try:
            if not (messages := self._consume_batch(max_count)) and not self._rebalanced:
                self._check_membership()
        except _ConsumerLost:
            self._replace_consumer()
            messages = []
        if messages:
            self._report_deleted_messages(messages)
        if events := list(filter(Message.error, messages)):
            messages = list(filterfalse(Message.error, messages))
            for event in events:
                self._handle_event(event, cast("KafkaError", event.error()))
        self._messages = messages
        if self._rebalanced:
            self._rebalanced = False
            self.rewind()
            messages.clear()
            self.offsets = []  # `group_metadata` is stale; the next poll commits the assignment.
            return messages
        offsets = self._assigned_offsets | _compute_next_offsets(messages)
        self.offsets = [TopicPartition(*key, offset) for key, offset in offsets.items()]
        for key, offset in offsets.items():
            self._positions[key] = max(offset, self.get_position(*key))
        return messages

    def record_commit(self) -> None:
        if self.offsets:
            self._assigned_offsets = {}
            self.offsets = []
            self.joined = True

    def rewind(self) -> None:
        """Seek to the committed offsets. This waits for the previous owner's open transaction."""
        first_offsets = {
            (message.topic(), message.partition()): message.offset()
            for message in reversed(self._messages)
        }
        try:
            committed = self._fetch_committed([TopicPartition(*key) for key in self.assigned])
        except _ConsumerLost:
            self._replace_consumer()
            committed = []
        for tp in committed:
            key = tp.topic, tp.partition
            if tp.offset >= 0 and key in self._assigned_offsets:  # The commit may have succeeded.
                self._assigned_offsets[key] = tp.offset
            offset = tp.offset if tp.offset >= 0 else first_offsets.get(key)
            if offset is not None and key in first_offsets:
                self._consumer.seek(TopicPartition(*key, offset))
                self._positions[key] = offset
            elif offset is not None:
                self._positions.setdefault(key, offset)
        self.rewound = True

    def get_position(self, topic: str, partition: int) -> int:
        """Return the next offset to read, or -1 if it is unknown."""
        return self._positions.get((topic, partition), -1)

    def get_positions(self) -> Offsets:
        return {key: self.get_position(*key) for key in self.assigned}

    def get_lag(self) -> dict[PartitionKey, int]:
        """Return each assigned partition's lag, as of the last fetch."""
        lag = {}
        for tp in self.assigned:
            start, end = self._consumer.get_watermark_offsets(TopicPartition(*tp), cached=True)
            lag[tp] = max(end - max(self.get_position(*tp), start, 0), 0)
        return lag

    def close(self) -> None:
        self._closing = True
        self._consumer.close()

    def _create_consumer(self) -> Consumer:
        overrides = {"enable.partition.eof": True, "logger": log}
        return self._kafka.create_consumer(self._group, overrides)

    def _consume_batch(self, max_count: int) -> list[Message]:
        """Consume until `max_count`, `MAX_BATCH_BYTES`, a rebalance or an empty buffer."""
        messages = self._consumer.consume(1, 0 if self._assigned_offsets else _POLL_TIMEOUT_S)
        byte_count = sum(map(len, messages))
        while 0 < len(messages) < max_count and not self._rebalanced:
            fitting_count = (MAX_BATCH_BYTES - byte_count) * len(messages) // max(byte_count, 1)
            chunk_count = min(fitting_count, max_count - len(messages), _CHUNK_COUNT)
            if chunk_count <= 0:
                break
            chunk = self._consumer.consume(chunk_count, 0)
            messages += chunk
            byte_count += sum(map(len, chunk))
            if len(chunk) < chunk_count:
                break
        return messages

    def _check_membership(self) -> None:
        """Raise `_ConsumerLost` if the consumer is disconnected, or fails to join its group."""
        if self._has_member_epoch and not self.assigned:  # An empty assignment has no callback.
            self.joined = _parse_member_epoch(self._consumer.consumer_group_metadata()) > 0
        if self.joined or self.assigned:
            self._membership_time_s = time.monotonic()
        if self._probe.is_disconnected(self._consumer):
            raise _ConsumerLost
        absence_s = time.monotonic() - max(self._membership_time_s, self._probe.failure_time_s)
        if absence_s > REJOIN_TIMEOUT_S:
            log.warning(
                "Kafka responds, but the consumer has been out of group %s for %d s; replacing it",
                *(self._group, absence_s),
            )
            raise _ConsumerLost

    def _replace_consumer(self) -> None:
        """Give up the assignment, and join the group again with a new client."""
        old_consumer = self._consumer
        self._on_revoke(old_consumer, [TopicPartition(*key) for key in self.assigned])
        self._consumer = self._create_consumer()
        close_in_background(old_consumer)
        self.join()

    def _report_deleted_messages(self, messages: list[Message]) -> None:
        """Count the offsets that `messages` skip between a partition's position and its start.

        Other gaps are transaction markers, aborted messages or compaction.
        """
        for key in self.assigned:
            position = max(
                self.get_position(*key),
                self._assigned_offsets.get(key, -1),
                self._deletion_ends.get(key, -1),
            )
            start_offset, _ = self._consumer.get_watermark_offsets(
                TopicPartition(*key), cached=True
            )
            if not 0 <= position < start_offset:
                continue
            # Messages that were fetched before their deletion are still delivered.
            offsets = [
                message.offset() or 0
                for message in messages
                if (message.topic(), message.partition()) == key
            ]
            passed_count = min(start_offset, max(offsets, default=0)) - position
            skipped_count = passed_count - sum(offset < start_offset for offset in offsets)
            if skipped_count > 0:
                self.deleted_count += skipped_count
                self._deletion_ends[key] = position + passed_count
                log.warning(
                    "Kafka may have deleted messages that were never read; check retention.ms: "
                    "%s[%d] was read to offset %d, and now starts at offset %d",
                    *(*key, position, start_offset),
                )

    def _fetch_committed(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        while partitions:
            try:
                committed = self._consumer.committed(partitions, CALL_TIMEOUT_S)
                if not any(tp.error for tp in committed):
                    return committed
                cause = next(tp.error for tp in committed if tp.error)
            except KafkaException as error:
                cause = error.args[0]
            self._health.report_outage(
                "kafka",
                f"waiting for the offsets of group {self._group}: {cause.str()}; if Kafka is up "
                "and this lasts, look for a hanging transaction with kafka-transactions.sh "
                "find-hanging",
                self._group,
            )
            self._health.sleep(0.2)
            if self._probe.is_disconnected(self._consumer):
                raise _ConsumerLost
        return []

    def _handle_event(self, event: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:  # Past any markers and aborted messages.
            self._positions[event.topic() or "", event.partition() or 0] = event.offset() or 0
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise ServiceError(f"Kafka refuses the consumer group {self._group}; grant Read on it")
        else:
            raise_if_permanent(error, self.topics)
            log.warning("Kafka: %s", error.str())

    def _resolve_offsets(self, committed: list[TopicPartition]) -> Offsets:
        while True:
            try:
                return self._checkpoints.resolve_offsets(committed)
            except KafkaException as error:
                cause = f"waiting for the checkpoints of group {self._group}: {error.args[0].str()}"
                self._health.report_outage("kafka", cause, self._group)
                self._health.sleep(0.2)

    def _assign_offsets(self, offsets: Offsets) -> None:
        partitions = [TopicPartition(*key, offset) for key, offset in offsets.items()]
        try:
            self._consumer.incremental_assign(partitions)
        except KafkaException:  # partition.assignment.strategy is an eager one.
            self._consumer.assign(partitions)

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is not self._consumer:
            return
        if partitions and not self._closing:
            committed = self._fetch_committed(partitions)
            offsets = self._resolve_offsets(committed)
            if any(tp.offset < 0 < offsets[tp.topic, tp.partition] for tp in committed):
                self._assign_offsets(offsets)
            self._assigned_offsets |= offsets
        self.assigned |= {(tp.topic, tp.partition) for tp in partitions}
        self.joined = self.joined or not self._assigned_offsets
        self._rebalanced = True

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if consumer is not self._consumer:
            return
        self.assigned -= {(tp.topic, tp.partition) for tp in partitions}
        self._positions = {
            key: position for key, position in self._positions.items() if key in self.assigned
        }
        for tp in partitions:
            self._assigned_offsets.pop((tp.topic, tp.partition), None)
        self.joined = bool(self.assigned)
        self._rebalanced = True
        self._membership_time_s = time.monotonic()


def _parse_member_epoch(group_metadata: bytes) -> int:
    """Return the integer after the prefix "CGMDv2:". It is positive for a member of the group."""
    return int.from_bytes(group_metadata.partition(b":")[2][:4], sys.byteorder, signed=True)


def _compute_next_offsets(messages: list[Message]) -> Offsets:
    last_messages: dict[PartitionKey, Message] = {}
    for topic, topic_messages in groupby(messages, Message.topic):  # Messages arrive in long runs.
        for partition, run in groupby(topic_messages, Message.partition):
            (last_messages[topic or "", partition or 0],) = deque(run, maxlen=1)
    return {key: (message.offset() or 0) + 1 for key, message in last_messages.items()}
