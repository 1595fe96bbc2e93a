"""Checks that Kafka, the input topic and Redis belong to one deployment. No check writes."""

from collections.abc import Iterator

from worker.doctor.results import CheckResult
from worker.identity.startup import IdentityCheck
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import Topics
from worker.redis.client import REDIS_ERRORS, RedisClient

_REDIS_TIMEOUT_S = 3


def check_identity(
    kafka: KafkaConnection, topics: Topics, redis_url: str | None
) -> Iterator[CheckResult]:
    """`redis_url` is None if there is no usable Redis. Then only Kafka's binding is checked."""
    check = IdentityCheck(kafka, topics)
    snapshot = None
    if redis_url:
        redis = RedisClient(redis_url, topics.name, _REDIS_TIMEOUT_S)
        try:
            snapshot = check.check_deployment(redis)
        except REDIS_ERRORS as error:
            raise redis.build_error(error) from None
    else:
        check.check_kafka()
    binding = check.log.binding
    verb = "is bound" if binding else "will be bound"
    text = f"{verb} to Kafka cluster {check.target.cluster_id} and input topic {topics.input}"
    yield CheckResult("ok", "identity", f"{topics.name} {text}")
    if binding and snapshot and binding.redis_id != snapshot.redis_id:
        text = (
            f"no worker is using the deployment's last Redis, at {binding.redis_address}; a worker "
            f"would rebuild Redis at {snapshot.address} from Kafka, so check --redis"
        )
        yield CheckResult("warn", "identity", text)
