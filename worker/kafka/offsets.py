"""Looks up and formats the offsets of partitions."""

from collections.abc import Iterable

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from worker.kafka.connection import CALL_TIMEOUT_S

type PartitionKey = tuple[str, int]
type Offsets = dict[PartitionKey, int]


def fetch_offsets(
    admin: AdminClient,
    partitions: Iterable[PartitionKey],
    spec: OffsetSpec,
    isolation_level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
    timeout_s: float = CALL_TIMEOUT_S,
) -> Offsets:
    """Return each partition's offset for `spec`. By default, open transactions are included."""
    if not (request := {TopicPartition(*key): spec for key in partitions}):
        return {}
    futures = admin.list_offsets(
        request, isolation_level=isolation_level, request_timeout=timeout_s
    )
    return {(tp.topic, tp.partition): future.result().offset for tp, future in futures.items()}


def format_offsets(offsets: Offsets) -> str:
    return ", ".join(
        f"{topic}[{partition}] at offset {offset}"
        for (topic, partition), offset in sorted(offsets.items())
    )
