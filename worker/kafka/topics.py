"""The topics of a deployment, and their creation."""

import logging
import re
import time
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic, TopicMetadata

from triage.durations import DAY_MS
from triage.errors import InputError
from worker.errors import ServiceError
from worker.kafka.connection import KafkaConnection
from worker.kafka.connectivity import connect_admin_client

log = logging.getLogger(__name__)

ORDERED_PARTITION = 0
"""The only partition written on NAME.reviews, NAME.verdicts and NAME.state, to keep the order."""

COMPACTED = {"cleanup.policy": "compact"}

_TIMEOUT_S = 7
_MAX_REPLICATION_FACTOR = 3
_BROKER_DEFAULT = -1
_OPTIONAL_SETTINGS = ("retention.bytes", "segment.bytes")
_REJECTED_SETTING_CODES = (
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_REQUEST,
)

type TopicSpecs = dict[str, tuple[int, dict[str, str]]]
"""The partition count and the settings, by topic name."""


@dataclass(frozen=True)
class Topics:
    name: str = "triage"
    input: str = "transactions.scored"

    def __post_init__(self) -> None:
        for flag, value in (("--name", self.name), ("--input-topic", self.input)):
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", value):
                raise InputError(f"{flag} is {value!r}; use letters, digits, '.', '_' and '-'")
        if self.input in self.get_specs(partition_count=1):
            raise InputError(f"--input-topic {self.input} is one of the worker's own topics")

    decisions = property(lambda self: f"{self.name}.decisions")
    reviews = property(lambda self: f"{self.name}.reviews")
    dead_letters = property(lambda self: f"{self.name}.dead-letters")
    verdicts = property(lambda self: f"{self.name}.verdicts")
    labels = property(lambda self: f"{self.name}.labels")
    state = property(lambda self: f"{self.name}.state")
    retries = property(lambda self: f"{self.name}.retries")
    redriven = property(lambda self: f"{self.name}.redriven")
    offsets = property(lambda self: f"{self.name}.offsets")

    @property
    def reader_group(self) -> str:
        """The group ID of readers. librdkafka requires one, but it is never joined."""
        return f"{self.name}:reader"

    @property
    def verdict_group(self) -> str:
        """A deployment name has no colon, so this cannot be another deployment's group."""
        return f"{self.name}:closer"

    @property
    def subscriptions(self) -> dict[str, list[str]]:
        """The topics that each consumer group reads."""
        return {self.name: [self.input, self.retries], self.verdict_group: [self.verdicts]}

    def get_specs(self, partition_count: int) -> TopicSpecs:
        """Return the specs of the worker's topics; `partition_count` is the input topic's."""

        def build_retention_config(days: int) -> dict[str, str]:
            return {
                "cleanup.policy": "delete",
                "retention.ms": str(days * DAY_MS),
                "retention.bytes": "-1",
            }

        return {
            self.decisions: (partition_count, build_retention_config(120)),
            self.reviews: (1, build_retention_config(30)),
            self.dead_letters: (1, build_retention_config(90)),
            self.verdicts: (1, build_retention_config(30)),
            self.labels: (1, build_retention_config(180)),
            self.state: (1, COMPACTED),
            # The active segment is never compacted, so its size bounds the time of a recovery.
            self.offsets: (1, COMPACTED | {"segment.bytes": str(50 * 2**20)}),
            self.retries: (1, build_retention_config(120)),
        }


def describe_topic(admin: AdminClient, topic: str, servers: str) -> TopicMetadata | None:
    """Return the metadata of `topic`, or None if it does not exist."""
    try:
        metadata = admin.list_topics(topic, timeout=_TIMEOUT_S).topics[topic]
    except KafkaException as error:
        raise ServiceError(
            f"cannot reach Kafka at {servers}: {error.args[0].str()}; check --kafka"
        ) from None
    if metadata.error is None:
        return metadata
    if metadata.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise ServiceError(f"Kafka denies access to topic {topic}; grant Describe on it")
    return None


def ensure_topics(kafka: KafkaConnection, topics: Topics) -> None:
    """Create the worker's missing topics. The input topic must exist already."""
    admin = connect_admin_client(kafka)
    create_missing_topics(
        admin, kafka, topics.name, topics.get_specs(count_input_partitions(admin, kafka, topics))
    )


def count_input_partitions(admin: AdminClient, kafka: KafkaConnection, topics: Topics) -> int:
    if (metadata := describe_topic(admin, topics.input, kafka.servers)) is None:
        raise ServiceError(
            f"the input topic {topics.input} does not exist; create it, or give --input-topic"
        )
    return len(metadata.partitions)


def create_missing_topics(
    admin: AdminClient,
    kafka: KafkaConnection,
    name: str,
    specs: TopicSpecs,
    validate_only: bool = False,
) -> list[str]:
    """Create and return the missing topics of `specs`. `validate_only` creates nothing."""
    missing = {
        topic: spec
        for topic, spec in specs.items()
        if not describe_topic(admin, topic, kafka.servers)
    }
    if not missing:
        return []
    broker_count = len(admin.list_topics(next(iter(missing)), _TIMEOUT_S).brokers)
    errors = create_topics(admin, missing, broker_count, validate_only=validate_only)
    if errors:
        raise ServiceError(
            f"cannot create the missing topics {', '.join(errors)}: {min(errors.values())}; "
            f"create them, or grant Create on topics that start with {name}."
        )
    deadline = time.monotonic() + (0 if validate_only else _TIMEOUT_S)
    for topic in missing:  # Brokers receive a new topic's metadata after the controller.
        while not describe_topic(admin, topic, kafka.servers) and time.monotonic() < deadline:
            time.sleep(0.02)
    return list(missing)


def choose_replication_factor(broker_count: int) -> int:
    return min(broker_count, _MAX_REPLICATION_FACTOR)


def choose_min_insync_replicas(replication_factor: int) -> int:
    """Require two copies of a write if that still lets one broker restart."""
    return 2 if replication_factor >= _MAX_REPLICATION_FACTOR else 1


def create_topics(
    admin: AdminClient, specs: TopicSpecs, broker_count: int, validate_only: bool = False
) -> dict[str, str]:
    """Return the error for each topic that could not be created.

    A managed cluster's policy may fix the replication or forbid settings, so each attempt leaves
    more to the broker. `cleanup.policy` and `retention.ms` are never omitted.
    """
    replication_factor = choose_replication_factor(broker_count)
    min_insync = {"min.insync.replicas": str(choose_min_insync_replicas(replication_factor))}
    attempts = [
        (replication_factor, min_insync, ()),
        (replication_factor, min_insync, _OPTIONAL_SETTINGS),
        (_MAX_REPLICATION_FACTOR, {"min.insync.replicas": "2"}, _OPTIONAL_SETTINGS),
        (replication_factor, {}, _OPTIONAL_SETTINGS),
        (_MAX_REPLICATION_FACTOR, {}, _OPTIONAL_SETTINGS),
        (_BROKER_DEFAULT, {}, _OPTIONAL_SETTINGS),
    ]
    errors: dict[str, KafkaError] = {}
    pending = specs
    for replica_count, extra_config, omitted_keys in attempts:
        requests = [
            NewTopic(
                topic,
                partition_count,
                replica_count,
                config={key: config[key] for key in config.keys() - omitted_keys} | extra_config,
            )
            for topic, (partition_count, config) in pending.items()
        ]
        futures = admin.create_topics(requests, request_timeout=30, validate_only=validate_only)
        for topic, future in futures.items():
            previous_error = errors.pop(topic, None)
            try:
                future.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    errors[topic] = error.args[0]
            if previous_error and topic not in errors and not validate_only:
                log.warning(
                    "created %s with fallback settings (%s); check them with `fraud-triage doctor`",
                    *(topic, previous_error.str()),
                )
        pending = {
            topic: specs[topic]
            for topic, error in errors.items()
            if error.code() in _REJECTED_SETTING_CODES
        }
        if not pending:
            break
    return {topic: error.str() for topic, error in errors.items()}
