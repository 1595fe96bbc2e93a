"""Rebinds a deployment to another Kafka cluster, input topic or Redis."""

from dataclasses import dataclass

from worker.errors import ServiceError
from worker.identity import rules
from worker.identity.kafka_binding import publish_binding
from worker.identity.model import Binding, Identity, RedisSnapshot, get_dataset_id
from worker.identity.redis_binding import bind_redis, read_redis_snapshot
from worker.identity.startup import IdentityCheck
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import Topics, count_input_partitions, ensure_topics
from worker.redis.client import RedisClient

_WORKER_TIMEOUT_MS = 5000


@dataclass(frozen=True)
class MovePlan:
    """`changes` describes the move to the operator, and is empty if nothing would change."""

    changes: list[str]
    snapshot: RedisSnapshot
    binding: Binding | None
    identity: Identity
    rebuilds_queue: bool
    discards_redis_state: bool


def plan_move(kafka: KafkaConnection, topics: Topics, redis: RedisClient) -> MovePlan:
    """Raise if the move would take a Redis from running workers. Write nothing."""
    check = IdentityCheck(kafka, topics)
    count_input_partitions(check.admin, kafka, topics)
    redis.check_settings()
    snapshot = read_redis_snapshot(redis)
    check.read_log()
    binding = check.log.binding
    previous = binding.identity if binding else snapshot.identity
    identity = rules.build_identity(check.target, previous)
    is_foreign = rules.is_foreign(binding, snapshot, lambda: check.has_unrelated_entries(redis))
    # NAME.state is the source of truth. Merging another deployment's Redis would leak its tokens.
    discards_redis_state = is_foreign and bool(check.log.entry_stamps)
    origin = snapshot.identity if snapshot.identity and not discards_redis_state else previous
    rebuilds_queue = is_foreign or bool(origin and origin.cluster_id != identity.cluster_id)
    if rebuilds_queue:  # The old cluster's workers must not match, even if its id is the same.
        identity = rules.build_identity(check.target, None)

    changes = _describe_changes(previous, identity, binding, snapshot)
    if discards_redis_state:
        changes.append(
            f"Redis at {redis.address} holds another deployment's policy, lists, tokens and cases. "
            f"They are deleted, and Redis is rebuilt from {topics.state}."
        )
    elif rebuilds_queue:
        changes.append(
            f"The policy, lists, tokens and used slots in Redis are kept. Its review queue, with "
            f"{redis.redis.zcard(redis.keys.queue[1]):,} open cases, is rebuilt from this "
            f"cluster's {topics.reviews}; a case that is not there gets no outcome."
        )
    idle_ms = snapshot.worker_idle_ms
    if changes and idle_ms is not None and idle_ms < _WORKER_TIMEOUT_MS:
        raise ServiceError(
            f"a worker named {topics.name} used Redis at {redis.address} {idle_ms} ms ago; check "
            f"--redis, or stop the workers that use it and wait {_WORKER_TIMEOUT_MS // 1000} s"
        )
    return MovePlan(changes, snapshot, binding, identity, rebuilds_queue, discards_redis_state)


def apply_move(kafka: KafkaConnection, topics: Topics, redis: RedisClient, plan: MovePlan) -> None:
    """If this is interrupted, workers refuse to start until it is run again."""
    ensure_topics(kafka, topics)
    keys = redis.keys
    delete_keys: list[str] = []
    if plan.discards_redis_state:
        delete_keys = [*keys.queue, *keys.state, *keys.brake, keys.outbox]
    elif plan.rebuilds_queue:
        delete_keys = keys.queue[: keys.queue.index(keys.meta)]  # The slots follow `meta`.
    delete_meta_fields = ["filled_to", "epoch"] if plan.rebuilds_queue else []
    snapshot = bind_redis(redis, plan.snapshot, plan.identity, delete_keys, delete_meta_fields)
    if snapshot.identity != plan.identity:
        raise ServiceError(f"a worker bound Redis at {redis.address} during the move; stop it")
    retired_dataset_id = get_dataset_id(plan.binding.redis_id) if plan.binding else None
    publish_binding(kafka, topics.state, rules.build_binding(snapshot, retired_dataset_id))


def _describe_changes(
    previous: Identity | None, identity: Identity, binding: Binding | None, snapshot: RedisSnapshot
) -> list[str]:
    is_same_redis = binding is None or binding.redis_id == snapshot.redis_id
    changes = []
    if previous is None or previous.cluster_id != identity.cluster_id:
        old_value = previous.cluster_id if previous else "not recorded"
        changes.append(f"Kafka cluster: {old_value} -> {identity.cluster_id}")
    if previous is None or previous.input_topic != identity.input_topic:
        old_value = previous.input_topic if previous else "not recorded"
        changes.append(f"Input topic: {old_value} -> {identity.input_topic}")
    if binding and not is_same_redis:
        changes.append(f"Redis: {binding.redis_address} -> {snapshot.address}")
    return changes
