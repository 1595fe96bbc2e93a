"""librdkafka's in-process cluster, on loopback.

It creates a topic with four partitions on first use, retains about 5 MB of each partition, does not
store the offsets that a transaction commits, and supports few admin requests.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, cast

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from worker.kafka.connection import KafkaConnection


class _GrouplessConsumer:
    """Assigns itself every partition, without joining a group.

    Joining would take three seconds, and a rebalance would restart from the beginning.
    """

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer

    def subscribe(self, topics: list[str], on_assign: Callable[..., None], *_: object) -> None:
        topic_partitions = list_topic_partitions(self._consumer, topics, OFFSET_BEGINNING)
        self._consumer.assign(topic_partitions)
        on_assign(self, topic_partitions)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._consumer, name)


class _EmbeddedAdminClient(AdminClient):
    def describe_cluster(self, *_: Any, **__: Any) -> Any:
        """The cluster names no controller, for which the real call would wait."""
        description: Future[Any] = Future()
        description.set_result(SimpleNamespace(nodes=list(self.list_topics().brokers.values())))
        return description

    def describe_topics(self, *args: Any, **_: Any) -> Any:
        """The real call also needs a controller. No topic is recreated, so one ID serves all."""
        description: Future[Any] = Future()
        description.set_result(SimpleNamespace(topic_id=""))
        return dict.fromkeys(args[0].topic_names, description)


class _EmbeddedKafka(KafkaConnection):
    def create_admin_client(self, overrides: Mapping[str, Any] | None = None) -> AdminClient:
        return self._create_client(
            _EmbeddedAdminClient, {}, {"allow.auto.create.topics": True}, overrides
        )

    def create_consumer(self, group: str, overrides: Mapping[str, Any] | None = None) -> Consumer:
        # An empty fetch waits for its whole timeout, even if a message arrives earlier.
        consumer = super().create_consumer(group, {"fetch.wait.max.ms": 15, **(overrides or {})})
        return cast("Consumer", _GrouplessConsumer(consumer))


def list_topic_partitions(
    consumer: Consumer, topics: list[str], offset: int
) -> list[TopicPartition]:
    return [
        TopicPartition(topic, partition, offset)
        for topic in topics
        for partition in consumer.list_topics(topic, 30).topics[topic].partitions
    ]


@contextmanager
def start_embedded_kafka() -> Iterator[KafkaConnection]:
    """Yield a connection to a new cluster, which exists for as long as `owner` does."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = owner.list_topics(timeout=30).brokers.values()
    yield _EmbeddedKafka(f"{broker.host}:{broker.port}", {"log_level": 0})
