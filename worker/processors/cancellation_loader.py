"""Rebuilds `EarlyCancellations` from NAME.verdicts."""

import logging
import time

from confluent_kafka import Message

from worker.cases.early_cancellations import MAX_CANCELLATION_COUNT, EarlyCancellations
from worker.cases.state_machine import CancelRequest
from worker.errors import ServiceError
from worker.health import HealthMonitor
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import ORDERED_PARTITION, Topics
from worker.processors.verdict_decoding import decode_verdict

log = logging.getLogger(__name__)

_MAX_LOAD_ATTEMPTS = 3


class CancellationLoader:
    """Reads the part of NAME.verdicts that was consumed by other processes."""

    def __init__(
        self,
        kafka: KafkaConnection,
        topics: Topics,
        changelog: ChangelogReader,
        health: HealthMonitor,
    ) -> None:
        self.next_offset = 0
        """The messages before this offset were loaded, or consumed by this process."""
        self._kafka = kafka
        self._topics = topics
        self._changelog = changelog
        self._health = health

    def load_until(self, end_offset: int, cancellations: EarlyCancellations) -> None:
        """Add the cancellations before `end_offset` to `cancellations`.

        A Kafka outage is waited out. A range that stays unreadable while Kafka is up, such as a
        corrupt batch, is skipped, because it must not stop verdicts and expiry.
        """
        self.next_offset = max(self.next_offset, end_offset - MAX_CANCELLATION_COUNT, 0)
        failure_count = 0
        while self.next_offset < end_offset:
            try:
                self._read_cancellations(end_offset, cancellations)
            except ServiceError as error:
                log.warning("cannot load the cancellations before offset %d: %s", end_offset, error)
                failure_count += self._changelog.fetch_end_offset(self._topics.verdicts) is not None
                if failure_count == _MAX_LOAD_ATTEMPTS:
                    self.next_offset = end_offset
                self._health.sleep(1)

    def _read_cancellations(self, end_offset: int, cancellations: EarlyCancellations) -> None:
        topics = self._topics
        reader = BoundedTopicReader(
            self._kafka, self._kafka.create_admin_client(), topics.verdict_group, topics.verdicts
        )
        reader.restrict_offsets(ORDERED_PARTITION, self.next_offset, end_offset)
        for messages in reader:
            self._health.sleep(0)
            for message in messages:
                match decode_verdict(message.value() or b""):
                    case (transaction_id, CancelRequest() as cancellation):
                        cancellations.add(transaction_id, cancellation, get_sent_ms(message))
        self.next_offset = end_offset


def get_sent_ms(message: Message) -> int:
    """Return the record timestamp of `message`, or the current time if it has none."""
    timestamp_ms = message.timestamp()[1]
    return timestamp_ms if timestamp_ms > 0 else time.time_ns() // 1_000_000
