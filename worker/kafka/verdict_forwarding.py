"""Delays expiry until verdicts on extra partitions are forwarded to `ORDERED_PARTITION`."""

import logging
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from worker.kafka.bounded_reader import READ_TO_END_SETTINGS
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.offsets import Offsets, fetch_offsets
from worker.kafka.topics import ORDERED_PARTITION, Topics

log = logging.getLogger(__name__)


class ForwardingBarrier:
    """Any worker may hold an extra partition. It forwards a verdict and commits it atomically."""

    def __init__(self, kafka: KafkaConnection, topics: Topics) -> None:
        self._kafka = kafka
        self._topics = topics
        self._admin = kafka.create_admin_client()
        self._target: tuple[int, Offsets] | None = None
        """A time and the end offsets at that time. Later verdicts do not extend the wait."""
        self._forwarded_offsets: Offsets = {}

    def fetch_forwarded_time_ms(self, now_ms: int) -> int | None:
        """Return a time before which all verdicts are forwarded, or None to be called again."""
        try:
            self._target = self._target or (now_ms, self._fetch_end_offsets())
            time_ms, end_offsets = self._target
            if not self._is_forwarded(end_offsets):
                return None
        except KafkaException as error:
            log.warning(
                "cannot check %s before expiry: %s", self._topics.verdicts, error.args[0].str()
            )
            # The old client may have cached a former leader.
            self._admin = self._kafka.create_admin_client()
            return None
        self._target = None
        self._forwarded_offsets = end_offsets
        return time_ms

    def _fetch_end_offsets(self) -> Offsets:
        topic = self._topics.verdicts
        indices = self._admin.list_topics(topic, CALL_TIMEOUT_S).topics[topic].partitions
        partitions = [(topic, index) for index in indices if index != ORDERED_PARTITION]
        return fetch_offsets(self._admin, partitions, OffsetSpec.latest())

    def _is_forwarded(self, end_offsets: Offsets) -> bool:
        """Committed offsets can stay below `end_offsets`, which count transaction markers too."""
        pending = {
            key[1]: offset
            for key, offset in end_offsets.items()
            if offset > self._forwarded_offsets.get(key, 0)
        }
        if not pending:
            return True
        topic = self._topics.verdicts
        with closing(
            self._kafka.create_consumer(self._topics.verdict_group, READ_TO_END_SETTINGS)
        ) as consumer:
            committed = consumer.committed(
                [TopicPartition(topic, index) for index in pending], CALL_TIMEOUT_S
            )
            for tp in committed:
                tp.offset = tp.offset if tp.offset >= 0 else OFFSET_BEGINNING
            consumer.assign([TopicPartition(topic, tp.partition, tp.offset) for tp in committed])
            while pending and (message := consumer.poll(CALL_TIMEOUT_S)) is not None:
                if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if (message.offset() or 0) < pending.pop(message.partition() or 0, 0):
                    return False
        return not pending
