"""Checks the cleanup policy, retention and replication of the deployment's existing topics."""

from collections.abc import Iterator

from confluent_kafka.admin import AdminClient

from triage.durations import DAY_MS
from worker.doctor.results import CheckResult
from worker.kafka.topic_settings import (
    TopicConfig,
    fetch_topic_config,
    find_compaction_error,
    format_alter_command,
    get_cleanup_policies,
)
from worker.kafka.topics import (
    COMPACTED,
    Topics,
    choose_min_insync_replicas,
    choose_replication_factor,
    describe_topic,
)


def check_topic_settings(admin: AdminClient, servers: str, topics: Topics) -> Iterator[CheckResult]:
    expected_configs = {topic: config for topic, (_, config) in topics.get_specs(1).items()}
    undisclosed = []
    for topic, expected in (expected_configs | {topics.redriven: COMPACTED}).items():
        if (metadata := describe_topic(admin, topic, servers)) is None:
            continue
        if (config := fetch_topic_config(admin, topic)) is None:
            undisclosed.append(topic)
        else:
            yield from _check_cleanup(topic, config, expected, topics)
        replica_count = min(len(partition.replicas) for partition in metadata.partitions.values())
        broker_count = len(admin.list_topics(topic, 20).brokers)
        yield from check_replication(topic, config or {}, replica_count, broker_count)
    if undisclosed:
        text = f"cannot see their settings; grant DescribeConfigs on {topics.name}.*"
        yield CheckResult("warn", "topics", text)


def check_replication(
    topic: str, config: TopicConfig, replica_count: int, broker_count: int
) -> Iterator[CheckResult]:
    if replica_count < (expected_count := choose_replication_factor(broker_count)):
        text = (
            f"{topic} has replication factor {replica_count} on {broker_count} brokers; "
            f"raise it to {expected_count} with kafka-reassign-partitions.sh"
        )
        yield CheckResult("warn", "topics", text)
    expected_insync = choose_min_insync_replicas(replica_count)
    min_insync = int(config.get("min.insync.replicas", expected_insync))
    if not expected_insync <= min_insync <= max(replica_count - 1, 1):
        risk = "lose acknowledged records" if min_insync < expected_insync else "block writes"
        problem = (
            f"has min.insync.replicas={min_insync} with replication factor {replica_count}, "
            f"which can {risk}"
        )
        yield _build_warning(topic, problem, f"min.insync.replicas={expected_insync}")
    if replica_count > 1 and config.get("unclean.leader.election.enable") == "true":
        problem = "can lose acknowledged records under unclean.leader.election.enable=true"
        yield _build_warning(topic, problem, "unclean.leader.election.enable=false")


def _check_cleanup(
    topic: str, config: TopicConfig, expected: TopicConfig, topics: Topics
) -> Iterator[CheckResult]:
    if expected["cleanup.policy"] == "compact":
        if error_message := find_compaction_error(topic, config):
            yield CheckResult("FAIL", "topics", error_message)
        return
    policies = get_cleanup_policies(config)
    if "compact" in policies and topic != topics.labels:  # Only an ID's latest label is used.
        text = (
            f"{topic} would lose records under cleanup.policy={config['cleanup.policy']}; "
            f"set it to delete: {format_alter_command(topic, ['cleanup.policy=delete'])}"
        )
        yield CheckResult("FAIL", "topics", text)
    if "delete" not in policies:
        return
    expected_ms = int(expected["retention.ms"])
    if 0 <= (retention_ms := int(config.get("retention.ms", -1))) < expected_ms:
        problem = (
            f"keeps records for {retention_ms / DAY_MS:.3g} days (retention.ms={retention_ms}), "
            f"and needs {expected_ms // DAY_MS}"
        )
        yield _build_warning(topic, problem, f"retention.ms={expected_ms}")
    if (retention_bytes := int(config.get("retention.bytes", -1))) >= 0:
        problem = f"can delete records early under retention.bytes={retention_bytes}"
        yield _build_warning(topic, problem, "retention.bytes=-1")


def _build_warning(topic: str, problem: str, setting: str) -> CheckResult:
    command = format_alter_command(topic, [setting])
    return CheckResult("warn", "topics", f"{topic} {problem}; run {command}")
