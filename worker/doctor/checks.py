"""Runs every check, in the order in which `doctor` reports them."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from triage.errors import InputError
from triage.policy.loading import load_policy
from triage.policy.schema import Policy
from worker.doctor.identity_checks import check_identity
from worker.doctor.kafka_checks import check_kafka
from worker.doctor.progress_checks import check_progress
from worker.doctor.redis_checks import check_redis
from worker.doctor.results import CheckResult, run_check
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import Topics


def check_all(
    policy_file: Path | None,
    kafka: KafkaConnection,
    topics: Topics,
    redis_url: str | None,
    max_bytes: int,
) -> Iterator[CheckResult]:
    """Yield the results for the policy, Kafka, Redis, stalls and the deployment's identity."""
    policy, result = _check_policy(policy_file)
    yield result

    def run_redis_checks() -> list[CheckResult]:
        if not redis_url:
            return [CheckResult("warn", "redis", "not checked; give --redis")]
        return list(run_check("redis", check_redis(redis_url, topics.name, policy)))

    with ThreadPoolExecutor(1) as pool:  # The Kafka and Redis timeouts run concurrently.
        redis_future = pool.submit(run_redis_checks)
        has_broker = False
        for result in run_check("broker", check_kafka(kafka, topics, policy, max_bytes)):
            has_broker |= (result.level, result.subject) == ("ok", "broker")
            yield result
        redis_results = redis_future.result()
    yield from redis_results
    has_redis = all(result.level != "FAIL" for result in redis_results)
    if redis_url and has_redis:
        yield from run_check("progress", check_progress(redis_url, topics.name))
    if has_broker:
        yield from run_check(
            "identity", check_identity(kafka, topics, redis_url if has_redis else None)
        )


def _check_policy(path: Path | None) -> tuple[Policy | None, CheckResult]:
    if path is None:
        return None, CheckResult("warn", "policy", "not checked, nor any message; give --policy")
    try:
        policy = load_policy(path)
    except InputError as error:
        return None, CheckResult("FAIL", "policy", str(error))
    return policy, CheckResult("ok", "policy", f"{path} is valid, as version {policy.version}")
