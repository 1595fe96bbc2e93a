"""Sends dead letters back to the worker, each one once.

A retry and its marker are committed in one transaction. The markers are in NAME.redriven, which is
compacted, so they outlast their dead letters. All runs share one transactional ID: a new run aborts
the open transaction of a killed run, and fences a concurrent one.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from worker.cases.id_conflicts import ID_CONFLICT
from worker.errors import ServiceError
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.connection import KafkaConnection
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.dead_letters import get_forwarded_headers
from worker.kafka.topics import ORDERED_PARTITION, Topics, create_missing_topics, describe_topic
from worker.kafka.tracing import get_headers

_BATCH_SIZE = 500
_TIMEOUT_S = 30
_MARKER_VALUE = b"1"
"""The format's version. A marker's key identifies its dead letter."""
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)


@dataclass(frozen=True)
class DeadLetter:
    message: Message
    headers: dict[str, str]

    @classmethod
    def from_message(cls, message: Message) -> DeadLetter:
        headers = {
            name: value.decode(errors="replace")
            for name, value in get_headers(message)
            if value is not None
        }
        return cls(message, headers)

    @property
    def reason(self) -> str:
        return self.headers.get("reason", "")

    @property
    def marker_key(self) -> bytes:
        """Includes the timestamp, because a recreated topic reuses its offsets."""
        message = self.message
        return f"{message.partition()}:{message.offset()}:{message.timestamp()[1]}".encode()

    def parse_integer_header(self, header: str) -> int:
        text = self.headers.get(header, "")
        return int(text) if text.isdecimal() and len(text) < 19 else 0


@dataclass
class DeadLetterCounts:
    """Dead letters by reason and detail."""

    waiting: Counter[tuple[str, str]] = field(default_factory=Counter)
    redriven: Counter[tuple[str, str]] = field(default_factory=Counter)
    non_transaction_count: int = 0


@dataclass
class RedriveResult:
    sent_count: int = 0
    unsent_counts: Counter[str] = field(default_factory=Counter)
    """The dead letters that could not be sent, by cause."""
    skipped_conflict_count: int = 0


def count_dead_letters(kafka: KafkaConnection, topics: Topics) -> DeadLetterCounts:
    admin = connect_admin_client(kafka)
    counts = DeadLetterCounts()
    marker_keys = _read_marker_keys(kafka, admin, topics)
    for dead_letter in _read_dead_letters(kafka, admin, topics):
        if _is_transaction(dead_letter, topics):
            counter = counts.redriven if dead_letter.marker_key in marker_keys else counts.waiting
            counter[dead_letter.reason, dead_letter.headers.get("detail", "")] += 1
        else:
            counts.non_transaction_count += 1
    return counts


def redrive_dead_letters(
    kafka: KafkaConnection, topics: Topics, reasons: Collection[str]
) -> RedriveResult:
    """Send the waiting dead letters that have one of `reasons`, or all if `reasons` is empty.

    A retry that fails becomes a new dead letter.
    An `id_conflict` is sent only if `reasons` names it: once its case is no longer retained, it
    would give the ID a second final decision.
    """
    admin = connect_admin_client(kafka)
    dead_letters = _read_dead_letters(kafka, admin, topics)
    if not describe_topic(admin, topics.retries, kafka.servers):
        raise ServiceError(f"there is no topic {topics.retries}; start a worker first")
    create_missing_topics(
        admin, kafka, topics.name, {topics.redriven: (1, {"cleanup.policy": "compact"})}
    )
    with ExitStack() as stack, _convert_kafka_errors(topics):
        sender = _RetrySender(kafka, admin, topics, stack)
        batch: list[tuple[DeadLetter, Message]] = []
        for dead_letter in dead_letters:
            is_selected = _is_transaction(dead_letter, topics) and (
                not reasons or dead_letter.reason in reasons
            )
            if not is_selected or dead_letter.marker_key in sender.marker_keys:
                continue
            if dead_letter.reason == ID_CONFLICT.reason and not reasons:
                sender.result.skipped_conflict_count += 1
            elif "truncated_from_bytes" in dead_letter.headers:
                sender.send_original(dead_letter)
            else:
                batch.append((dead_letter, dead_letter.message))
            if len(batch) == _BATCH_SIZE:
                sender.send(batch)
                batch = []
        sender.send(batch)
        return sender.result


class _RetrySender:
    """Commits retries with their markers. `stack` closes the consumer that it may open."""

    def __init__(
        self, kafka: KafkaConnection, admin: AdminClient, topics: Topics, stack: ExitStack
    ) -> None:
        self.result = RedriveResult()
        self._kafka = kafka
        self._admin = admin
        self._topics = topics
        self._stack = stack
        self._start_producer()

    def _start_producer(self) -> None:
        """Fence earlier producers, and then read the markers, which are final only after that."""
        self._producer = self._kafka.create_producer(
            {
                "transactional.id": f"{self._topics.name}:redrive",
                "transaction.timeout.ms": _TIMEOUT_S * 1000,
                "message.max.bytes": 100 * 2**20,  # The broker enforces the topic's limit.
                "batch.size": 16 * 1024,  # A batch must also fit within that limit.
            }
        )
        self._producer.init_transactions(_TIMEOUT_S)
        self.marker_keys = _read_marker_keys(self._kafka, self._admin, self._topics)

    def send(self, retries: list[tuple[DeadLetter, Message]]) -> None:
        """Commit `retries`, bisecting them to isolate any message that is too large."""
        retries = [retry for retry in retries if retry[0].marker_key not in self.marker_keys]
        if not retries:
            return
        if self._try_commit(retries):
            self.result.sent_count += len(retries)
        elif len(retries) > 1:
            self.send(retries[: len(retries) // 2])
            self.send(retries[len(retries) // 2 :])
        else:
            self.result.unsent_counts[
                f"too large for {self._topics.retries}; raise that topic's max.message.bytes"
            ] += 1

    def send_original(self, dead_letter: DeadLetter) -> None:
        """Send the source message of a truncated `dead_letter`, if its topic still has it."""
        topic = dead_letter.headers.get("topic", "")
        if (original := self._fetch_original(topic, dead_letter)) is not None:
            self.send([(dead_letter, original)])
        else:
            self.result.unsent_counts[
                f"only the start was copied, and {topic} no longer has the whole; "
                "the producer must send it again"
            ] += 1

    def _try_commit(self, retries: list[tuple[DeadLetter, Message]]) -> bool:
        """Send `retries` in one transaction. Return False if a message is too large."""
        failures: list[KafkaError | None] = []
        producer: Any = self._producer
        producer.begin_transaction()
        try:
            for dead_letter, message in retries:
                producer.produce(
                    self._topics.retries,
                    message.value(),
                    message.key(),
                    timestamp=dead_letter.parse_integer_header("timestamp_ms"),
                    headers=get_forwarded_headers(message),
                    on_delivery=lambda error, _: failures.append(error),
                )
                producer.produce(
                    self._topics.redriven, _MARKER_VALUE, dead_letter.marker_key, ORDERED_PARTITION
                )
            producer.commit_transaction(_TIMEOUT_S)
        except KafkaException:
            producer.flush(1)
            if not any(error and error.code() in _TOO_LARGE for error in failures):
                raise
            self._start_producer()  # An abort would leave a gap in the sequence numbers.
            return False
        return True

    def _fetch_original(self, topic: str, dead_letter: DeadLetter) -> Message | None:
        offset = dead_letter.parse_integer_header("offset")
        self._consumer.assign(
            [TopicPartition(topic, dead_letter.parse_integer_header("partition"), offset)]
        )
        while (message := self._consumer.poll(_TIMEOUT_S)) is not None:
            if (error := message.error()) is None:
                size = len(message.key() or b"") + len(message)
                is_same_record = (message.offset(), size) == (
                    offset,
                    dead_letter.parse_integer_header("truncated_from_bytes"),
                )
                has_same_prefix = (message.value() or b"").startswith(
                    dead_letter.message.value() or b""
                )
                return message if is_same_record and has_same_prefix else None
            if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise ServiceError(f"{error.str()}; grant Read on {topic}")
            if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                return None
        raise ServiceError(f"{topic} gives no answer; run `fraud-triage doctor`, then this again")

    @cached_property
    def _consumer(self) -> Consumer:
        overrides = {
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
            "queued.min.messages": 1,
        }
        consumer = self._kafka.create_consumer(self._topics.reader_group, overrides)
        return self._stack.enter_context(closing(consumer))


@contextmanager
def _convert_kafka_errors(topics: Topics) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        is_fenced = error.code() == KafkaError._FENCED
        cause = "another redrive has taken over" if is_fenced else error.str()
        raise ServiceError(
            f"redriving to {topics.retries} stopped: {cause}; run it again, which sends none twice"
        ) from None


def _read_dead_letters(
    kafka: KafkaConnection, admin: AdminClient, topics: Topics
) -> Iterator[DeadLetter]:
    reader = BoundedTopicReader(kafka, admin, topics.reader_group, topics.dead_letters)
    if not reader.end_offsets:
        raise ServiceError(f"there is no topic {topics.dead_letters}; check --name")
    return (DeadLetter.from_message(message) for messages in reader for message in messages)


def _read_marker_keys(kafka: KafkaConnection, admin: AdminClient, topics: Topics) -> set[object]:
    reader = BoundedTopicReader(kafka, admin, topics.reader_group, topics.redriven)
    return {message.key() for messages in reader for message in messages}


def _is_transaction(dead_letter: DeadLetter, topics: Topics) -> bool:
    return dead_letter.headers.get("topic") not in (None, topics.verdicts, topics.labels)
