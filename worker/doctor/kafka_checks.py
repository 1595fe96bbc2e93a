"""Checks that a worker could use Kafka. No check writes a message or joins a group."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any, cast

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient

from triage.policy.schema import Policy
from triage.transactions.batch import read_transactions
from worker.doctor.results import CheckResult, run_check
from worker.doctor.sample_checks import check_missing_paths, check_sample
from worker.doctor.topic_checks import check_topic_settings
from worker.errors import ServiceError
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.connection import KafkaConnection
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.topics import (
    Topics,
    count_input_partitions,
    create_missing_topics,
    describe_topic,
)

_TIMEOUT_S = 20
_RETRY_INTERVAL_S = 0.1
_DESCRIBE: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": _TIMEOUT_S}
_COORDINATOR_ERRORS = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)
_SAMPLE_SIZE = 1000
_FAILING_REJECTION_SHARE = 0.05
"""From this share of rejected messages, the policy is assumed not to match the topic."""


def check_kafka(
    kafka: KafkaConnection, topics: Topics, policy: Policy | None, max_bytes: int
) -> Iterator[CheckResult]:
    """Yield the results of all Kafka checks. Without a `policy`, no message is checked."""
    admin = connect_admin_client(kafka)
    protocol = kafka.options.get("security.protocol", "PLAINTEXT")
    yield CheckResult("ok", "broker", f"{kafka.servers} answers over {protocol}")
    checks = {
        "topics": _check_topics(admin, kafka, topics),
        "permissions": _check_permissions(admin, kafka, topics),
        "transactions": _check_transactions(kafka, topics),
        "registry": _check_registry(kafka),
        "messages": _check_messages(admin, kafka, topics, policy, max_bytes),
    }
    for subject, check in checks.items():
        yield from run_check(subject, _convert_kafka_errors(check))


def _convert_kafka_errors(check: Iterator[CheckResult]) -> Iterator[CheckResult]:
    try:
        yield from check
    except KafkaException as error:
        cause = _format_error(error.args[0])
        raise ServiceError(f"{cause}; see the broker's log, and try again") from None


def _format_error(error: KafkaError) -> str:
    """Format `error` with its code's name: the text of some errors is only "RequestName: "."""
    return f"{error.str().rstrip(': ')} ({error.name()})".lstrip()


def _check_topics(
    admin: AdminClient, kafka: KafkaConnection, topics: Topics
) -> Iterator[CheckResult]:
    partition_count = count_input_partitions(admin, kafka, topics)
    specs = topics.get_specs(partition_count)
    missing = create_missing_topics(admin, kafka, topics.name, specs, validate_only=True)
    text = f"the worker will create {len(missing)} topics" if missing else "the worker's own exist"
    yield CheckResult("ok", "topics", f"{topics.input} has {partition_count} partition(s); {text}")
    yield from check_topic_settings(admin, kafka.servers, topics)


def _check_permissions(
    admin: AdminClient, kafka: KafkaConnection, topics: Topics
) -> Iterator[CheckResult]:
    required = dict.fromkeys(topics.get_specs(1), ("READ", "WRITE")) | {topics.input: ("READ",)}
    required |= dict.fromkeys((topics.decisions, topics.dead_letters), ("WRITE",))
    required |= {topics.retries: ("READ",), topics.labels: ()}
    existing = [topic for topic in required if describe_topic(admin, topic, kafka.servers)]
    futures = admin.describe_topics(TopicCollection(existing), **_DESCRIBE) if existing else {}
    missing_grants = [
        f"{operation} on topic {topic}"
        for topic, future in futures.items()
        for operation in _find_denied(future.result().authorized_operations, required[topic])
    ] + [
        f"{operation} on group {group}"
        for group in (topics.name, topics.verdict_group)
        for operation in _find_denied(fetch_group_operations(admin, group), ("READ",))
    ]
    if missing_grants:
        raise ServiceError(f"Kafka would refuse the worker; grant {', '.join(missing_grants)}")
    yield CheckResult("ok", "permissions", "on both groups, and on the topics that exist")


def fetch_group_operations(
    admin: AdminClient, group: str, timeout_s: float = _TIMEOUT_S
) -> list[AclOperation] | None:
    """Return the operations that are authorized on `group`, or None if the broker does not say.

    Retry for `timeout_s` while the group's coordinator loads, as it does after a broker's start.
    """
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            description = admin.describe_consumer_groups([group], **_DESCRIBE)[group].result()
            return cast("list[AclOperation] | None", description.authorized_operations)
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() == KafkaError.GROUP_ID_NOT_FOUND:
                return None
            if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                return []
            if error.code() not in _COORDINATOR_ERRORS:
                raise
        if time.monotonic() >= deadline:
            raise ServiceError(
                f"group {group} has no coordinator after {timeout_s:g} s: {_format_error(error)}; "
                "the cluster needs at least offsets.topic.replication.factor brokers"
            )
        time.sleep(_RETRY_INTERVAL_S)


def _find_denied(authorized: list[AclOperation] | None, required: tuple[str, ...]) -> list[str]:
    """Return the `required` operations that are not `authorized`. None means not reported."""
    if authorized is None:
        return []
    return [name.title() for name in required if AclOperation[name] not in authorized]


def _check_transactions(kafka: KafkaConnection, topics: Topics) -> Iterator[CheckResult]:
    """Initialize transactions under a separate transactional ID, so that no worker is fenced."""
    overrides = {
        "transactional.id": f"{topics.name}:doctor",
        "transaction.timeout.ms": 10_000,
        "error_cb": lambda error: None,
    }
    try:
        kafka.create_producer(overrides).init_transactions(_TIMEOUT_S)
    except KafkaException as exception:
        error = exception.args[0]
        remedy = (
            f"grant Write on transactional ids that start with {topics.name}:"
            if "AUTHORIZATION" in error.name()
            else "the brokers must be at least transaction.state.log.replication.factor in number"
        )
        raise ServiceError(f"{_format_error(error)}; {remedy}") from None
    yield CheckResult("ok", "transactions", "can be started")


def _check_registry(kafka: KafkaConnection) -> Iterator[CheckResult]:
    if kafka.registry:
        kafka.registry.check()
        yield CheckResult("ok", "registry", f"{kafka.registry.address} answers")


def _check_messages(
    admin: AdminClient,
    kafka: KafkaConnection,
    topics: Topics,
    policy: Policy | None,
    max_bytes: int,
) -> Iterator[CheckResult]:
    reader = BoundedTopicReader(kafka, admin, topics.reader_group, topics.input)
    if policy is None or not reader.end_offsets:
        return
    decoder = BatchDecoder(policy, kafka.registry, None, max_bytes)
    decoded = decoder(reader.read_newest(_SAMPLE_SIZE))
    transactions, row_rejections = read_transactions(decoded.columns, policy)
    rejection_counts = Counter(
        [*(rejection for _, rejection in decoded.unreadable), *row_rejections.values()]
    )
    message_count = len(decoded.messages) + len(decoded.unreadable)
    if not message_count:
        yield CheckResult("warn", "messages", f"{topics.input} has none; send one, and try again")
    elif not rejection_counts:
        yield CheckResult("ok", "messages", f"the newest {message_count:,} can all be decided")
    is_failing = rejection_counts.total() >= _FAILING_REJECTION_SHARE * message_count
    for rejection, count in rejection_counts.most_common():
        text = (
            f"{count:,} of the newest {message_count:,} would be dead letters: {rejection.detail} "
            "(`fraud-triage inspect` shows their fields)"
        )
        yield CheckResult("FAIL" if is_failing else "warn", "messages", text)
    if decoded.messages:
        yield from check_missing_paths(decoder.field_finder.missing_paths, policy, message_count)
    yield from check_sample(decoded.columns, transactions, policy)
