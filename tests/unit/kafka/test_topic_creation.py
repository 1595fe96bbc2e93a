"""Replication and cleanup rules, for cluster sizes and policies that the test broker lacks."""

from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from worker.doctor.topic_checks import check_replication
from worker.kafka.topic_settings import find_compaction_error
from worker.kafka.topics import Topics, create_topics

TOPIC_SPECS = Topics("t", "input").get_specs(1)


class PolicyAdmin:
    """An admin client for a cluster whose create-topic policy is `is_allowed`."""

    def __init__(self, is_allowed):
        self.is_allowed = is_allowed
        self.created = {}

    def create_topics(self, requests, **_):
        futures = {request.topic: Future() for request in requests}
        for request in requests:
            if self.is_allowed(request):
                self.created[request.topic] = request
                futures[request.topic].set_result(None)
            else:
                error = KafkaError(KafkaError.POLICY_VIOLATION, "not allowed")
                futures[request.topic].set_exception(KafkaException(error))
        return futures


@pytest.mark.parametrize(
    ("broker_count", "is_allowed", "expected"),
    [
        (1, lambda _: True, (1, "1")),
        (2, lambda _: True, (2, "1")),
        (3, lambda _: True, (3, "2")),
        (9, lambda _: True, (3, "2")),
        (1, lambda topic: topic.replication_factor == 3, (3, "2")),
        (3, lambda topic: "segment.bytes" not in topic.config, (3, "2")),
        (3, lambda topic: "min.insync.replicas" not in topic.config, (3, None)),
        (6, lambda topic: topic.replication_factor in (-1, 4), (-1, None)),
    ],
)
def test_replication_fits_the_cluster_and_its_policy(broker_count, is_allowed, expected):
    admin = PolicyAdmin(is_allowed)
    assert create_topics(admin, TOPIC_SPECS, broker_count) == {}
    assert admin.created.keys() == TOPIC_SPECS.keys()
    for topic in admin.created.values():
        assert (topic.replication_factor, topic.config.get("min.insync.replicas")) == expected
    assert admin.created["t.decisions"].config["retention.ms"] == "10368000000"
    assert admin.created["t.state"].config["cleanup.policy"] == "compact"


def test_retention_is_never_omitted_to_satisfy_a_policy():
    admin = PolicyAdmin(lambda topic: "retention.ms" not in topic.config)
    assert create_topics(admin, TOPIC_SPECS, 3)["t.decisions"] == "not allowed"


@pytest.mark.parametrize(
    ("policy", "retention_ms", "retention_bytes", "is_safe"),
    [
        ("compact", "1000", "1000", True),
        ("delete", "1000", "-1", False),
        ("compact,delete", "1000", "-1", False),
        ("delete, compact", "-1", "1000", False),
        ("compact,delete", "-1", "-1", True),
    ],
)
def test_compaction_with_deletion_needs_unlimited_retention(
    policy, retention_ms, retention_bytes, is_safe
):
    config = {
        "cleanup.policy": policy,
        "retention.ms": retention_ms,
        "retention.bytes": retention_bytes,
    }
    assert (find_compaction_error("t.state", config) is None) == is_safe


@pytest.mark.parametrize(
    ("replica_count", "broker_count", "min_insync", "expected_remedy"),
    [
        (1, 1, 1, None),
        (3, 5, 2, None),
        (5, 5, 3, None),
        (1, 3, 1, "raise it to 3"),
        (3, 3, 1, "--add-config min.insync.replicas=2"),
        (3, 3, 3, "--add-config min.insync.replicas=2"),
        (1, 1, 2, "--add-config min.insync.replicas=1"),
    ],
)
def test_doctor_reports_unsafe_replication(
    replica_count, broker_count, min_insync, expected_remedy
):
    config = {"min.insync.replicas": str(min_insync)}
    findings = list(check_replication("t.state", config, replica_count, broker_count))
    assert [expected_remedy in finding.text for finding in findings] == (
        [True] if expected_remedy else []
    )
