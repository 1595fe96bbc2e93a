"""Reads a topic's committed messages once, up to fixed end offsets, without joining a group."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import filterfalse

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from worker.errors import ServiceError
from worker.kafka.connection import KafkaConnection
from worker.kafka.consumer_errors import raise_if_permanent
from worker.kafka.offsets import fetch_offsets
from worker.kafka.topics import describe_topic

READ_TO_END_SETTINGS = {"enable.partition.eof": True, "fetch.wait.max.ms": 20}

_BATCH_SIZE = 20_000
_STALL_TIMEOUT_S = 30
"""Longer than a crashed worker's open transaction blocks readers."""


def read_to_end(
    kafka: KafkaConnection,
    group: str,
    topic: str,
    positions: dict[int, int],
    end_offsets: Mapping[int, int],
    poll_timeout_s: float,
) -> Iterator[list[Message]]:
    """Yield batches of messages, and advance `positions` in place until they reach `end_offsets`.

    A batch may extend beyond `end_offsets`. Raise `KafkaException` if no position advances for
    `_STALL_TIMEOUT_S`.
    """
    with closing(kafka.create_consumer(group, READ_TO_END_SETTINGS)) as consumer:
        consumer.assign([TopicPartition(topic, *position) for position in positions.items()])
        deadline = time.monotonic() + _STALL_TIMEOUT_S
        while remaining_count := _count_remaining(positions, end_offsets):
            events = consumer.consume(_BATCH_SIZE, poll_timeout_s)
            messages = list(filterfalse(Message.error, events))
            for partition, message in _get_last_by_partition(messages).items():
                positions[partition] = (message.offset() or 0) + 1
            for event in filter(Message.error, events):
                if (error := event.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise_if_permanent(error, [topic])
                else:
                    partition = event.partition() or 0
                    positions[partition] = max(positions[partition], event.offset() or 0)
            yield messages
            if _count_remaining(positions, end_offsets) < remaining_count:
                deadline = time.monotonic() + _STALL_TIMEOUT_S
            elif time.monotonic() > deadline:
                cause = f"reading {topic} timed out after {_STALL_TIMEOUT_S} s without progress"
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))


def _count_remaining(positions: Mapping[int, int], end_offsets: Mapping[int, int]) -> int:
    return sum(max(end - positions[partition], 0) for partition, end in end_offsets.items())


def _get_last_by_partition(messages: list[Message]) -> dict[int, Message]:
    last_messages = dict(zip(map(Message.partition, messages), messages))
    return {partition or 0: message for partition, message in last_messages.items()}


class BoundedTopicReader:
    """Iterates over batches of `topic`, up to the end offsets at the time of construction.

    `start_offsets` and `end_offsets` are by partition, and empty if `topic` does not exist.
    """

    def __init__(self, kafka: KafkaConnection, admin: AdminClient, group: str, topic: str) -> None:
        self.topic = topic
        self._kafka = kafka
        self._admin = admin
        self._group = group
        metadata = describe_topic(admin, topic, kafka.servers)
        self._partitions = [(topic, index) for index in metadata.partitions] if metadata else []
        self.end_offsets = self._fetch_offsets(OffsetSpec.latest())
        self.start_offsets = self._fetch_offsets(OffsetSpec.earliest())
        self.oldest_ms: dict[int, int] = {}
        """The timestamp of the first message read from each partition."""
        self._positions = dict(self.start_offsets)

    @property
    def remaining_count(self) -> int:
        """An upper bound on the unread messages, since transaction markers have offsets too."""
        return _count_remaining(self._positions, self.end_offsets)

    def restrict_offsets(self, partition: int, start_offset: int, end_offset: int) -> None:
        """Read only `partition`, from `start_offset` up to but not including `end_offset`."""
        if partition in self.end_offsets:
            self.end_offsets = {partition: min(end_offset, self.end_offsets[partition])}
            self._positions = {partition: max(start_offset, self.start_offsets[partition])}

    def read_newest(self, count: int) -> list[Message]:
        """Return about `count` messages, from the end of each non-empty partition."""
        nonempty_count = sum(
            end > self.start_offsets[partition] for partition, end in self.end_offsets.items()
        )
        partition_share = -(-count // max(nonempty_count, 1))
        # Every other offset may be a transaction marker.
        for lookback in (partition_share, 2 * partition_share + 1):
            self._positions = {
                partition: max(self.start_offsets[partition], end - lookback)
                for partition, end in self.end_offsets.items()
            }
            is_from_start = self._positions == self.start_offsets
            messages = [message for batch in self for message in batch]
            if is_from_start or len(messages) > count / 2:
                break
        return messages

    def __iter__(self) -> Iterator[list[Message]]:
        if not self.remaining_count:
            return
        end_offsets = self.end_offsets
        try:
            for batch in read_to_end(
                self._kafka, self._group, self.topic, self._positions, end_offsets, 0.2
            ):
                for partition, message in _get_last_by_partition(batch[::-1]).items():
                    if partition not in self.oldest_ms:
                        self._record_first_message(partition, message)
                if messages := [
                    message
                    for message in batch
                    if (message.offset() or 0) < end_offsets[message.partition() or 0]
                ]:
                    yield messages
        except KafkaException as error:
            raise ServiceError(
                f"Kafka at {self._kafka.servers}: {error.args[0].str()}; try again"
            ) from None

    def _record_first_message(self, partition: int, message: Message) -> None:
        self.oldest_ms[partition] = message.timestamp()[1]
        # Retention may have advanced the start offset since it was fetched.
        if (offset := message.offset() or 0) > self.start_offsets[partition]:
            start_offset = self._fetch_offsets(OffsetSpec.earliest())[partition]
            self.start_offsets[partition] = min(offset, start_offset)

    def _fetch_offsets(self, spec: OffsetSpec) -> dict[int, int]:
        """Return the offsets for `spec` by partition. Retry during a leader election."""
        deadline = time.monotonic() + _STALL_TIMEOUT_S
        while True:
            try:
                offsets = fetch_offsets(
                    self._admin, self._partitions, spec, IsolationLevel.READ_COMMITTED, timeout_s=10
                )
                return {partition: offset for (_, partition), offset in offsets.items()}
            except KafkaException as error:
                if time.monotonic() > deadline:
                    raise ServiceError(f"cannot read {self.topic}: {error.args[0].str()}") from None
                time.sleep(0.2)
                # The old client may have cached a former leader.
                self._admin = self._kafka.create_admin_client()
