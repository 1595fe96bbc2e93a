"""Decides whether a process's options, a Kafka cluster and a Redis belong to one deployment."""

import secrets
from collections.abc import Callable, Mapping

from worker.errors import ServiceError
from worker.identity.heartbeat import Liveness
from worker.identity.model import Binding, Identity, RedisSnapshot, Target, get_dataset_id
from worker.redis.client import RedisMismatchError
from worker.redis.keys import FORMAT

MOVE_HINT = "to move the deployment on purpose, see `fraud-triage move --help`"


def check_binding(target: Target, binding: Binding | None) -> None:
    """Raise if NAME.state was written for another cluster or input topic."""
    if binding and (difference := _describe_difference(target, binding.identity)):
        raise ServiceError(f"deployment {target.name} is bound to {difference}; {MOVE_HINT}")


def check_redis_owner(
    target: Target,
    binding: Binding | None,
    snapshot: RedisSnapshot,
    has_unrelated_entries: Callable[[], bool],
) -> None:
    """Raise if Redis holds another deployment's data. `binding` must be read after `snapshot`."""
    subject = f"Redis at {snapshot.address} belongs to another deployment named {target.name}"
    if snapshot.identity and (difference := _describe_difference(target, snapshot.identity)):
        raise RedisMismatchError(f"{subject}, which is bound to {difference}; {MOVE_HINT}")
    if is_foreign(binding, snapshot, has_unrelated_entries):
        raise RedisMismatchError(
            f"{subject}: its data does not come from topic {target.name}.state in Kafka cluster "
            f"{target.cluster_id}; check --redis and --kafka, or use another --name; {MOVE_HINT}"
        )


def is_foreign(
    binding: Binding | None, snapshot: RedisSnapshot, has_unrelated_entries: Callable[[], bool]
) -> bool:
    """Return whether Redis's data was derived from another NAME.state than `binding`'s.

    Release 0.1.0 stored no identity, but its workers copied every entry to NAME.state. A Redis that
    no worker has used holds only what commands wrote, such as a first policy.
    """
    if binding and snapshot.identity:
        return binding.identity.deployment_id != snapshot.identity.deployment_id
    return snapshot.worker_idle_ms is not None and has_unrelated_entries()


def are_unrelated(redis_stamps: Mapping[str, int], kafka_stamps: Mapping[str, int]) -> bool:
    """Stamps are in microseconds, so two deployments have no (key, stamp) pair in common."""
    return bool(redis_stamps) and redis_stamps.items().isdisjoint(kafka_stamps.items())


def may_activate_redis(
    target: Target,
    binding: Binding | None,
    snapshot: RedisSnapshot,
    poll_liveness: Callable[[str], Liveness],
) -> bool:
    """Return False while that is unknown. Raise if another Redis has to stay the active one."""
    if binding is None or binding.redis_id == snapshot.redis_id:
        return True
    remedy = f"give every worker and command the same --redis; {MOVE_HINT}"
    if get_dataset_id(snapshot.redis_id) == binding.retired_dataset_id:
        raise RedisMismatchError(
            f"deployment {target.name} was moved from Redis at {snapshot.address} to Redis at "
            f"{binding.redis_address}; {remedy}"
        )
    liveness = poll_liveness(binding.redis_id)
    if liveness == "live":
        raise RedisMismatchError(
            f"workers of deployment {target.name} are using another Redis, at "
            f"{binding.redis_address}, and a second one at {snapshot.address} would let them "
            f"exceed the capacity; {remedy}"
        )
    return liveness == "stopped"


def build_identity(target: Target, previous: Identity | None) -> Identity:
    assert target.input_topic, "only a process with --input-topic binds a deployment"
    deployment_id = previous.deployment_id if previous else secrets.token_hex(8)
    return Identity(deployment_id, target.cluster_id, target.input_topic)


def build_binding(snapshot: RedisSnapshot, retired_dataset_id: str | None) -> Binding:
    assert snapshot.identity, "Redis is bound before NAME.state names it"
    return Binding(
        FORMAT, snapshot.identity, snapshot.redis_id, snapshot.address, retired_dataset_id
    )


def _describe_difference(target: Target, identity: Identity) -> str | None:
    if identity.cluster_id != target.cluster_id:
        return (
            f"Kafka cluster {identity.cluster_id}, but --kafka is cluster {target.cluster_id}; "
            "check --kafka and --redis, or use another --name"
        )
    if target.input_topic not in (None, identity.input_topic):
        return (
            f"input topic {identity.input_topic}, but --input-topic is {target.input_topic}; "
            "correct --input-topic, or use another --name"
        )
    return None
