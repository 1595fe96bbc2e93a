"""Reads a topic with isolation.level=read_committed, like a downstream consumer."""

import json
import time
from dataclasses import dataclass
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition


@dataclass(frozen=True)
class Record:
    """A message. `record["action"]` is short for `record.json["action"]`."""

    key: bytes | None
    value: bytes | None
    headers: dict[str, bytes | None]
    partition: int
    offset: int
    timestamp_ms: int

    @classmethod
    def from_message(cls, message):
        headers = dict(message.headers() or ())
        position = message.partition(), message.offset()
        return cls(message.key(), message.value(), headers, *position, message.timestamp()[1])

    @cached_property
    def json(self):
        return json.loads(self.value)

    def __getitem__(self, field):
        return self.json[field]

    def __contains__(self, field):
        return field in self.json

    def get(self, field, default=None):
        return self.json.get(field, default)


class Reader:
    """`start` maps partitions to their start offsets."""

    def __init__(self, kafka, topic, start=None):
        self.kafka = kafka
        self.topic = topic
        self._records = []
        self._start = dict(start or {})
        self._positions = {}
        self._consumer = Consumer(
            kafka.config
            | {
                "group.id": "test-reader",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "isolation.level": "read_committed",
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 10,
            }
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def read(self):
        """Return every record up to the current end; none if the topic does not exist."""
        self._records += map(Record.from_message, self.poll_messages())
        return list(self._records)

    def poll_messages(self, timeout=120):
        """Yield the raw messages since the last call, for topics too large to keep in memory."""
        partition_count = self.kafka.list_topics().get(self.topic)
        if not partition_count:
            return
        end_offsets = self.kafka.fetch_committed_ends(self.topic, partition_count)
        if added := end_offsets.keys() - self._positions.keys():
            self._positions |= {partition: self._start.get(partition, 0) for partition in added}
            # With unknown leaders, the client would retry its offset query only after 500 ms.
            self._consumer.list_topics(self.topic, timeout=timeout)
            self._consumer.incremental_assign(
                [
                    TopicPartition(self.topic, index, self._start.get(index, OFFSET_BEGINNING))
                    for index in added
                ]
            )
        last_progress = time.monotonic()
        while any(self._positions[partition] < end for partition, end in end_offsets.items()):
            assert time.monotonic() - last_progress < timeout, f"timed out reading {self.topic}"
            for message in self._consumer.consume(10_000, timeout=0.02):
                if not (error := message.error()):
                    last_progress = time.monotonic()
                    self._positions[message.partition()] = message.offset() + 1
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._positions[message.partition()] = message.offset()

    def close(self):
        self._consumer.close()
