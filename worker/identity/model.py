"""What a deployment is bound to, as the options, Redis and NAME.state each describe it."""

from dataclasses import dataclass

import msgspec


@dataclass(frozen=True)
class Target:
    """What a process's options select. `input_topic` is None if it has no --input-topic."""

    name: str
    cluster_id: str
    input_topic: str | None


class Identity(msgspec.Struct, frozen=True):
    """`deployment_id` is random. Cluster ids are not unique: container images ship a fixed one."""

    deployment_id: str
    cluster_id: str
    input_topic: str


class Binding(msgspec.Struct, frozen=True):
    """The record on NAME.state. Only the Redis with `redis_id` may allocate slots."""

    format: int
    identity: Identity
    redis_id: str
    redis_address: str
    retired_dataset_id: str | None = None
    """The Redis that `move` replaced. Its workers must not make it the active one again."""


@dataclass(frozen=True)
class RedisSnapshot:
    """What one Redis holds under the deployment's name."""

    address: str
    identity: Identity | None
    redis_id: str
    """DATASET_ID@RUN_ID. A wipe changes the first part; a restart or a failover, the second."""
    worker_idle_ms: int | None
    """The time since a worker last used this Redis, or None if none has."""


@dataclass(frozen=True)
class StartupResult:
    """`replaceable_redis_id` names the active Redis if it is this worker's, or is not in use."""

    target: Target
    replaceable_redis_id: str | None


def get_dataset_id(redis_id: str) -> str:
    return redis_id.partition("@")[0]
