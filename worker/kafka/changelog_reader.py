"""Continuously reads NAME.reviews and NAME.state, which are the source of truth.

Every worker reads both in full, without joining a group. It therefore has every case and every
configuration change in memory, and can rebuild Redis.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import OffsetSpec

from worker.health import HealthMonitor
from worker.kafka.connection import KafkaConnection
from worker.kafka.connection_probe import ConnectionProbe, close_in_background
from worker.kafka.consumer_errors import raise_if_permanent
from worker.kafka.offsets import fetch_offsets
from worker.kafka.topics import ORDERED_PARTITION

log = logging.getLogger(__name__)

_MIN_RECONNECT_INTERVAL_S = 1
_LEADER_CHANGE_CODES = (KafkaError.FENCED_LEADER_EPOCH, KafkaError.NOT_LEADER_FOR_PARTITION)


class ChangelogReader:
    def __init__(
        self,
        kafka: KafkaConnection,
        group: str,
        topics: Sequence[str],
        health: HealthMonitor,
    ) -> None:
        self._readers: dict[str, list[Callable[[list[Message]], None]]] = {t: [] for t in topics}
        self._health = health
        self._kafka = kafka
        self._admin = kafka.create_admin_client()
        self._admin_creation_time = 0.0
        self._group = group
        self._positions = dict.fromkeys(topics, 0)
        self._consumer = self._create_consumer()
        self._probe = ConnectionProbe(kafka, topics[0], "the changelog's consumer")
        self._progress = threading.Condition()

    def add_reader(self, topic: str, read: Callable[[list[Message]], None]) -> None:
        """Also pass the messages of `topic` to `read`. Call this before the first `poll`."""
        self._readers[topic].append(read)

    def poll(self) -> None:
        messages = self._consumer.consume(1, 0.5)
        messages += self._consumer.consume(2000, 0)
        if not messages and self._probe.is_disconnected(self._consumer):
            close_in_background(self._consumer)
            self._consumer = self._create_consumer()
        for topic, readers in self._readers.items():
            if topic_messages := [
                message
                for message in messages
                if message.error() is None and message.topic() == topic
            ]:
                for read in readers:
                    read(topic_messages)
        with self._progress:
            for message in messages:
                self._update_position(message)
            self._progress.notify_all()

    def probe_broker(self) -> None:
        """Report an outage or a recovery of Kafka to the health monitor."""
        self._admin.poll(0)
        self.fetch_end_offset(next(iter(self._readers)))

    def fetch_end_offset(self, topic: str) -> int | None:
        """Return the high watermark of `topic`, or None if Kafka is unreachable."""
        return self._fetch_offset(topic, OffsetSpec.latest())

    def fetch_start_offset(self, topic: str) -> int | None:
        return self._fetch_offset(topic, OffsetSpec.earliest())

    def _fetch_offset(self, topic: str, spec: OffsetSpec) -> int | None:
        key = (topic, ORDERED_PARTITION)
        try:
            offset = fetch_offsets(self._admin, [key], spec, timeout_s=3)[key]
        except KafkaException as error:
            # After a leader change, the old client keeps sending the stale leader epoch.
            if time.monotonic() - self._admin_creation_time > _MIN_RECONNECT_INTERVAL_S:
                self._admin = self._kafka.create_admin_client()
                self._admin_creation_time = time.monotonic()
                if error.args[0].code() in _LEADER_CHANGE_CODES:
                    return self._fetch_offset(topic, spec)
            self._health.report_outage("kafka", error.args[0].str())
            return None
        self._health.report_recovery("kafka")
        return offset

    def try_catch_up(self, topic: str, timeout_s: float) -> bool:
        """Wait until `topic` is read to its current end. Return False after `timeout_s`."""
        if (end_offset := self.fetch_end_offset(topic)) is None:
            return False
        with self._progress:
            return self._progress.wait_for(lambda: self._positions[topic] >= end_offset, timeout_s)

    def get_position(self, topic: str) -> int:
        return self._positions[topic]

    def catch_up(self, topic: str) -> None:
        while not self.try_catch_up(topic, 2):
            self._health.sleep(0.05)

    def wait_until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        with self._progress:
            return bool(self._progress.wait_for(condition, timeout_s))

    def close(self) -> None:
        self._consumer.close()

    def _create_consumer(self) -> Consumer:
        consumer = self._kafka.create_consumer(self._group, {"enable.partition.eof": True})
        consumer.assign(
            [
                TopicPartition(topic, ORDERED_PARTITION, position or OFFSET_BEGINNING)
                for topic, position in self._positions.items()
            ]
        )
        return consumer

    def _update_position(self, message: Message) -> None:
        error = message.error()
        offset = message.offset() or 0
        if error is None or error.code() == KafkaError._PARTITION_EOF:
            self._positions[message.topic() or ""] = offset + (error is None)
        else:
            raise_if_permanent(error, list(self._readers))
            log.warning("Kafka: %s", error.str())
