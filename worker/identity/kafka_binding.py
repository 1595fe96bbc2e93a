"""Kafka's copy of the binding: the last record with `BINDING_KEY` on NAME.state."""

from collections.abc import Iterable

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message

from worker.config.replicated_map import BINDING_KEY, Entry
from worker.errors import ServiceError
from worker.formats import reject_newer_format
from worker.identity.model import Binding
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import ORDERED_PARTITION
from worker.redis.keys import FORMAT

_DELIVERY_TIMEOUT_MS = 10_000


class BindingLog:
    """The binding and the entry stamps that have been read from NAME.state."""

    def __init__(self) -> None:
        self.binding: Binding | None = None
        self.generation = 0
        """Incremented whenever `binding` names another Redis."""
        self.entry_stamps: dict[str, int] = {}
        self.next_offset = 0

    def read_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.next_offset = (message.offset() or 0) + 1
            key, value = (message.key() or b"").decode(errors="replace"), message.value() or b""
            try:
                if key == BINDING_KEY and not value:
                    self.binding = None
                    self.generation += 1
                elif key == BINDING_KEY:
                    reject_newer_format(value, FORMAT, message.topic())
                    self._set_binding(msgspec.json.decode(value, type=Binding))
                else:
                    self.entry_stamps[key] = msgspec.json.decode(value, type=Entry).stamp
            except ValueError, RecursionError:  # A tombstone, or another program's message.
                continue

    def _set_binding(self, binding: Binding) -> None:
        previous, self.binding = self.binding, binding
        if not previous or previous.redis_id != binding.redis_id:
            self.generation += 1


def publish_binding(kafka: KafkaConnection, state_topic: str, binding: Binding) -> None:
    """Return once the brokers have acknowledged the record."""
    errors: list[KafkaError | None] = []
    producer = kafka.create_producer({"linger.ms": 0, "message.timeout.ms": _DELIVERY_TIMEOUT_MS})
    try:
        producer.produce(
            state_topic,
            msgspec.json.encode(binding),
            BINDING_KEY,
            ORDERED_PARTITION,
            on_delivery=lambda error, _: errors.append(error),
        )
        producer.flush()
    except KafkaException as error:
        errors.append(error.args[0])
    if failure := next(filter(None, errors), None):
        raise BindingWriteError(
            f"cannot write the deployment's binding to {state_topic}: {failure.str()}; "
            "check that the topic accepts writes, and grant Write on it"
        )


class BindingWriteError(ServiceError):
    """Kafka did not acknowledge the binding."""
