"""Classifies a consumer's error events. librdkafka recovers from most of them itself."""

from confluent_kafka import KafkaError

from worker.errors import ServiceError

_UNREADABLE_MESSAGE_CODES = (
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
)
"""After these errors, librdkafka may skip the messages that it could not read."""


def raise_if_permanent(error: KafkaError, topics: list[str]) -> None:
    """Raise `ServiceError` if `error` is permanent, or if reading on would skip messages."""
    topic_names = " and ".join(topics)
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise ServiceError(f"{error.str()}; grant Read on {topic_names}")
    if error.fatal() or error.code() in _UNREADABLE_MESSAGE_CODES:
        raise ServiceError(f"cannot read {topic_names}: {error.str()}")
