"""A durable copy of the consumer groups' offsets, in the compacted topic NAME.offsets.

Kafka expires an idle group's offsets, and an operator can delete them. A checkpoint commits in the
same transaction as the offset that it copies, so resuming from it is exact.
"""

import logging
from collections.abc import Collection, Sequence

import msgspec
from confluent_kafka import (
    OFFSET_BEGINNING,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from worker.formats import reject_newer_format
from worker.kafka.bounded_reader import read_to_end
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.offsets import Offsets, PartitionKey, fetch_offsets, format_offsets
from worker.kafka.producer import Records
from worker.kafka.topics import ORDERED_PARTITION, Topics

log = logging.getLogger(__name__)

_FORMAT = 1


class Checkpoint(msgspec.Struct):
    """`topic_id` changes if `topic` is recreated, and `log_id` if NAME.offsets is a mirror."""

    format: int
    group: str
    topic: str
    partition: int
    offset: int
    topic_id: str
    log_id: str


class CheckpointLog:
    """One group's checkpoints. Methods raise `KafkaException` when a retry may succeed."""

    def __init__(self, kafka: KafkaConnection, topics: Topics, group: str) -> None:
        self._kafka = kafka
        self._group = group
        self._log_topic = topics.offsets
        self._reader_group = topics.reader_group
        self._topic_ids: dict[str, str] = {}

    def build_records(self, offsets: Sequence[TopicPartition]) -> Records:
        """Return checkpoints for `offsets`, whose partitions `resolve_offsets` has been given."""
        group = self._group
        topic_ids = self._topic_ids
        log_id = topic_ids[self._log_topic]
        checkpoints = [
            Checkpoint(
                _FORMAT, group, tp.topic, tp.partition, tp.offset, topic_ids[tp.topic], log_id
            )
            for tp in offsets
        ]
        keys = [f"{group}/{tp.topic}/{tp.partition}" for tp in offsets]
        values = map(msgspec.json.encode, checkpoints)
        return Records(self._log_topic, keys, values, partition=ORDERED_PARTITION)

    def resolve_offsets(self, committed: Sequence[TopicPartition]) -> Offsets:
        """Return each partition's committed offset, else its checkpoint, else its start offset."""
        admin = self._kafka.create_admin_client()
        topic_names = {self._log_topic, *(tp.topic for tp in committed)}
        self._topic_ids |= fetch_topic_ids(admin, topic_names)
        offsets = {(tp.topic, tp.partition): tp.offset for tp in committed}
        if not (missing := [key for key, offset in offsets.items() if offset < 0]):
            return offsets
        offsets |= fetch_offsets(admin, missing, OffsetSpec.earliest())
        checkpoints = self.read_checkpoints(admin)
        restored = {
            key: checkpoints[key].offset
            for key in missing
            if key in checkpoints and checkpoints[key].topic_id == self._topic_ids[key[0]]
        }
        if restored:
            log.warning(
                "the offsets of group %s expired or were deleted; restored from %s: %s",
                *(self._group, self._log_topic, format_offsets(restored)),
            )
        return offsets | restored

    def read_checkpoints(self, admin: AdminClient) -> dict[PartitionKey, Checkpoint]:
        """Return the group's latest checkpoint for each partition."""
        log_id = fetch_topic_ids(admin, [self._log_topic])[self._log_topic]
        return {
            (checkpoint.topic, checkpoint.partition): checkpoint
            for checkpoint in map(self._decode_checkpoint, self._read_latest_values(admin))
            if checkpoint and (checkpoint.group, checkpoint.log_id) == (self._group, log_id)
        }

    def _read_latest_values(self, admin: AdminClient) -> list[bytes]:
        """Read to the high watermark: an open transaction hides later committed checkpoints."""
        log_partition = (self._log_topic, ORDERED_PARTITION)
        end_offset = fetch_offsets(admin, [log_partition], OffsetSpec.latest())[log_partition]
        if not end_offset:
            return []
        batches = read_to_end(
            self._kafka,
            self._reader_group,
            self._log_topic,
            positions={ORDERED_PARTITION: OFFSET_BEGINNING},
            end_offsets={ORDERED_PARTITION: end_offset},
            poll_timeout_s=0.05,
        )
        latest = {message.key(): message for batch in batches for message in batch}
        return [value for message in latest.values() if (value := message.value())]

    def _decode_checkpoint(self, value: bytes) -> Checkpoint | None:
        reject_newer_format(value, _FORMAT, self._log_topic)
        try:
            return msgspec.json.decode(value, type=Checkpoint)
        except ValueError, RecursionError:
            log.warning("ignoring a message in %s that is not a checkpoint", self._log_topic)
            return None


def fetch_topic_ids(admin: AdminClient, topic_names: Collection[str]) -> dict[str, str]:
    futures = admin.describe_topics(
        TopicCollection(list(topic_names)), request_timeout=CALL_TIMEOUT_S
    )
    return {topic: str(future.result().topic_id) for topic, future in futures.items()}
