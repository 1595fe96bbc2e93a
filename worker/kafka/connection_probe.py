"""Detects a client that will never reconnect, so that its owner can replace it.

A broker that was fenced, as after a pause, briefly sends metadata without any broker. librdkafka
then removes all of a client's brokers, and sometimes does not return to bootstrap.servers:
https://github.com/confluentinc/librdkafka/issues/5301
"""

import logging
import threading
import time

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection

log = logging.getLogger(__name__)

PROBE_INTERVAL_S = 5
_CONNECTED_TIMEOUT_S = 0.3
_CONNECT_TIMEOUT_S = 2


class ConnectionProbe:
    """Requests the metadata of `topic`. `client_name` identifies the client in the log."""

    def __init__(self, kafka: KafkaConnection, topic: str, client_name: str) -> None:
        self.failure_time_s = 0.0
        """The monotonic time of the last request that got no response."""
        self._kafka = kafka
        self._topic = topic
        self._client_name = client_name
        self._next_probe_time_s = time.monotonic() + PROBE_INTERVAL_S

    def is_disconnected(self, client: Consumer | Producer) -> bool:
        """Return whether `client` has no broker although a new client can connect.

        This can block for seconds. Within `PROBE_INTERVAL_S` of the last probe, return False.
        """
        if time.monotonic() < self._next_probe_time_s:
            return False
        is_disconnected = (
            self._request_metadata(client, _CONNECTED_TIMEOUT_S) == KafkaError._TRANSPORT
            and not self._request_metadata(self._kafka.create_admin_client(), _CONNECT_TIMEOUT_S)
            # Kafka may have just returned, so allow for the client's reconnect backoff.
            and self._request_metadata(client, CALL_TIMEOUT_S) == KafkaError._TRANSPORT
        )
        self._next_probe_time_s = time.monotonic() + PROBE_INTERVAL_S
        if is_disconnected:
            log.warning("Kafka responds, but %s has no connection; replacing it", self._client_name)
        return is_disconnected

    def _request_metadata(self, client: Consumer | Producer | AdminClient, timeout_s: float) -> int:
        """Return the request's error code, which is 0 on success."""
        try:
            client.list_topics(self._topic, timeout_s)
        except KafkaException as error:
            self.failure_time_s = time.monotonic()
            return int(error.args[0].code())
        return KafkaError.NO_ERROR


def close_in_background(consumer: Consumer) -> None:
    """Close a `consumer` that has been replaced. Without a broker, that can block indefinitely."""
    threading.Thread(target=consumer.close, daemon=True).start()
