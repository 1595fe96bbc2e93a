"""Produces outside any transaction, for verdicts and config entries, which are idempotent."""

import logging

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from worker.kafka.connection import KafkaConnection
from worker.kafka.connection_probe import ConnectionProbe
from worker.kafka.topics import ORDERED_PARTITION

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, kafka: KafkaConnection, probe_topic: str) -> None:
        self._kafka = kafka
        self._producer = self._create_producer()
        self._probe = ConnectionProbe(kafka, probe_topic, "the producer of verdicts and config")

    def send(self, topic: str, key: str | None, value: bytes | None) -> None:
        """Never blocks. A failure is only logged: callers retry until they read the result back."""
        try:
            self._producer.produce(topic, value, key, ORDERED_PARTITION, on_delivery=_log_failure)
        except (KafkaException, BufferError) as error:
            log.warning("cannot write to %s: %s", topic, error)

    def flush(self, timeout_s: float = 0) -> None:
        self._producer.flush(timeout_s)

    def check_connection(self) -> None:
        """Replace a producer that is disconnected while it has messages to send."""
        if len(self._producer) and self._probe.is_disconnected(self._producer):
            self._producer = self._create_producer()

    def _create_producer(self) -> Producer:
        return self._kafka.create_producer({"linger.ms": 0, "message.timeout.ms": 30_000})


def _log_failure(error: KafkaError | None, message: Message) -> None:
    if error:
        log.warning("cannot write to %s: %s", message.topic(), error)
