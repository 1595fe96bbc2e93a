"""Builds dead letters: the original key and value, with the reason and origin in headers."""

from collections.abc import Sequence
from functools import partial

from confluent_kafka import Message

from triage.transactions.batch import Rejection
from worker.kafka.connection import MAX_RECORD_BYTES
from worker.kafka.producer import Headers, Records
from worker.kafka.serde.registry import SCHEMA_HEADER
from worker.kafka.tracing import get_headers, get_trace

_HEADER_BYTES = 16 * 1024
"""Reserved for headers. A message that exceeds the remainder is truncated to a prefix."""
_PREFIX_BYTES = 4096


def build_dead_letters(
    topic: str,
    rejected: Sequence[tuple[Message, Rejection]],
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Records:
    max_payload_bytes = max(max_record_bytes - _HEADER_BYTES, max_record_bytes // 2)
    prefix_bytes = min(_PREFIX_BYTES, max_payload_bytes // 2)
    keys = []
    values = []
    all_headers = []
    for message, rejection in rejected:
        key, value = message.key(), message.value()
        headers: Headers = [
            ("reason", rejection.reason),
            ("detail", rejection.detail),
            ("topic", message.topic()),
            ("partition", str(message.partition())),
            ("offset", str(message.offset())),
            ("timestamp_ms", str(message.timestamp()[1])),
            *get_forwarded_headers(message),
        ]
        if (size := len(key or b"") + len(value or b"")) > max_payload_bytes:
            key, value = key and key[:prefix_bytes], value and value[:prefix_bytes]
            headers.append(("truncated_from_bytes", str(size)))
        keys.append(key)
        values.append(value)
        all_headers.append(headers)
    return Records(
        topic, keys, values, all_headers, truncate=partial(build_dead_letters, topic, rejected)
    )


def get_forwarded_headers(message: Message) -> Headers:
    """Return the trace and schema headers, which dead-lettering and redriving preserve."""
    frame = dict(get_headers(message)).get(SCHEMA_HEADER)
    return [*get_trace(message).items(), *([(SCHEMA_HEADER, frame[:64])] if frame else [])]
