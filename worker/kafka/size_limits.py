"""Adapts writes to topics whose max.message.bytes is below the default.

The limit applies to a whole record batch, and librdkafka does not split a rejected batch.
"""

import logging
from typing import Any

from confluent_kafka import KafkaError, Message

from worker.kafka.connection import KafkaConnection
from worker.kafka.topic_settings import fetch_topic_config

log = logging.getLogger(__name__)

_MIN_LIMIT_BYTES = 4096
"""A topic with a lower limit counts as unwritable, and the worker waits until it is raised."""
_FALLBACK_LIMIT_BYTES = 16 * 1024


class TopicSizeLimits:
    def __init__(self, kafka: KafkaConnection) -> None:
        self._kafka = kafka
        self._limits: dict[str, int] = {}
        self._rejecting_topics: set[str] = set()

    def get_limit(self, topic: str) -> int | None:
        """Return the limit of `topic` in bytes, or None if it has rejected no write's size."""
        return self._limits.get(topic)

    def get_producer_settings(self) -> dict[str, Any]:
        overrides = {"batch.size": min(self._limits.values()) // 2} if self._limits else {}
        return {"on_delivery": self._on_delivery, **overrides}

    def refresh(self) -> bool:
        """Fetch the limits of topics that rejected a write. Return whether any limit changed."""
        previous_limits = dict(self._limits)
        while self._rejecting_topics:
            topic = self._rejecting_topics.pop()
            limit = self._fetch_limit(topic)
            log.warning("%s rejects writes of over %d bytes; raise max.message.bytes", topic, limit)
            if limit >= _MIN_LIMIT_BYTES:
                self._limits[topic] = limit
        return self._limits != previous_limits

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error and error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            self._rejecting_topics.add(message.topic() or "")

    def _fetch_limit(self, topic: str) -> int:
        config = fetch_topic_config(self._kafka.create_admin_client(), topic) or {}
        return int(config.get("max.message.bytes", _FALLBACK_LIMIT_BYTES))
