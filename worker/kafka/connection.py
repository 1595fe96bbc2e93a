"""Creates every Kafka client, with the settings that the delivery guarantees require."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from triage.errors import InputError
from worker.credentials import redact_secrets
from worker.kafka.serde.registry import SchemaRegistry

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 1_048_576
"""A broker's default message size limit, less the record overhead."""

CALL_TIMEOUT_S = 5
"""The timeout of a broker request that can be retried."""

_COMMON_DEFAULTS = {
    "client.id": "fraud-triage",
    "socket.nagle.disable": True,
    "reconnect.backoff.max.ms": 2000,
    "log_level": 2,  # Failures are logged once, by `error_cb`.
}
_CONSUMER_DEFAULTS = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 8000,
    "heartbeat.interval.ms": 1000,
    "fetch.wait.max.ms": 250,
    "fetch.queue.backoff.ms": 10,  # The default of 1 s would idle a worker with a backlog.
    "fetch.max.bytes": 2**20,  # Compressed size; several times larger in memory.
    "max.partition.fetch.bytes": 2**19,  # A larger record batch is still fetched, alone.
    "queued.max.messages.kbytes": 16 * 1024,
    "queued.min.messages": 20_000,  # One full batch.
    "topic.metadata.refresh.interval.ms": 30_000,  # The delay until added partitions are read.
}
_CONSUMER_REQUIRED = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": False,
}
_PRODUCER_DEFAULTS = {
    "compression.type": "lz4",
    "partitioner": "murmur2_random",  # The partitioner of the Java client.
    "message.max.bytes": MAX_RECORD_BYTES,
    "queue.buffering.max.messages": 0,  # Unlimited: the batch size bounds the queue.
    # The broker rejects a transaction's offsets until it has completed the previous transaction.
    "retry.backoff.ms": 2,
}
_PRODUCER_REQUIRED = {"enable.idempotence": True, "acks": "all"}
# A metadata request would otherwise create the topic, with the broker's default settings.
_COMMON_REQUIRED = {"allow.auto.create.topics": False}
REQUIRED_SETTINGS = _CONSUMER_REQUIRED | _PRODUCER_REQUIRED | _COMMON_REQUIRED
_CLASSIC_PROTOCOL_KEYS = (
    "partition.assignment.strategy",
    "session.timeout.ms",
    "heartbeat.interval.ms",
)


@dataclass(frozen=True)
class KafkaConnection:
    """A client factory. `options` are librdkafka settings, and may contain secrets.

    librdkafka refreshes OAuth tokens on its own threads, so no client has to be polled for that.
    """

    servers: str
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    registry: SchemaRegistry | None = None

    def create_consumer(self, group: str, overrides: Mapping[str, Any] | None = None) -> Consumer:
        defaults = _CONSUMER_DEFAULTS
        if self.options.get("group.protocol") == "consumer":  # The broker controls these settings.
            defaults = {
                key: value for key, value in defaults.items() if key not in _CLASSIC_PROTOCOL_KEYS
            }
        return self._create_client(
            Consumer, defaults, {**_CONSUMER_REQUIRED, "group.id": group}, overrides
        )

    def create_producer(self, overrides: Mapping[str, Any] | None = None) -> Producer:
        return self._create_client(Producer, _PRODUCER_DEFAULTS, _PRODUCER_REQUIRED, overrides)

    def create_admin_client(self, overrides: Mapping[str, Any] | None = None) -> AdminClient:
        """For a command's first client use `connect_admin_client`, which diagnoses failures."""
        return self._create_client(AdminClient, {}, {}, overrides)

    def _create_client[Client](
        self,
        client_class: Callable[[dict[str, Any]], Client],
        defaults: Mapping[str, Any],
        required_settings: Mapping[str, Any],
        overrides: Mapping[str, Any] | None,
    ) -> Client:
        settings = {
            **_COMMON_DEFAULTS,
            **defaults,
            **self.options,
            "bootstrap.servers": self.servers,
            "error_cb": self._log_error,
            **_COMMON_REQUIRED,
            **required_settings,
            **(overrides or {}),
        }
        if "debug" in settings:  # librdkafka then writes its log to stderr.
            settings.pop("logger", None)
        try:
            return client_class(settings)
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise InputError(f"the Kafka settings: {redact_secrets(cause, self.options)}") from None

    def _log_error(self, error: KafkaError) -> None:
        log.warning("Kafka: %s", redact_secrets(error.str(), self.options))
