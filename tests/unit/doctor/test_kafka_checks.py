"""`doctor` on a broker whose group coordinator is still loading."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AclOperation

from worker.doctor.kafka_checks import fetch_group_operations
from worker.errors import ServiceError


class FailingAdmin:
    """Fails one request with each of `error_codes`, with the text that librdkafka gives."""

    def __init__(self, *error_codes):
        self.error_codes = list(error_codes)

    def describe_consumer_groups(self, groups, **options):
        future = Future()
        if self.error_codes:
            error = KafkaError(self.error_codes.pop(), "ConsumerGroupDescribe: ")
            future.set_exception(KafkaException(error))
        else:
            future.set_result(SimpleNamespace(authorized_operations=[AclOperation.READ]))
        return dict.fromkeys(groups, future)


def test_request_is_retried_while_the_coordinator_loads():
    admin = FailingAdmin(
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    )
    assert fetch_group_operations(admin, "triage") == [AclOperation.READ]


def test_timeout_names_the_group_and_the_error_code():
    with pytest.raises(ServiceError, match=r"triage .* ConsumerGroupDescribe \(NOT_COORDINATOR\);"):
        fetch_group_operations(FailingAdmin(KafkaError.NOT_COORDINATOR), "triage", timeout_s=0)
