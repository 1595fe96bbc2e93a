"""The commands' access to a deployment, through Redis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from inspect import Parameter, Signature, signature
from typing import Any

from worker.cli import options
from worker.cli.printing import warn
from worker.errors import ServiceError
lazy from worker.cases.queue import ReviewQueue
lazy from worker.clock import Clock
lazy from worker.config.persistence import PERSISTENCE_TIMEOUT_S, PersistedEntries
lazy from worker.config.replicated_map import ReplicatedMap
lazy from worker.identity.startup import IdentityCheck
lazy from worker.kafka.connection import KafkaConnection
lazy from worker.kafka.topics import Topics
lazy from worker.redis.client import REDIS_ERRORS, RedisClient

type Command = Callable[..., None]

_TIMEOUT_S = 5
_HEARTBEAT_TIMEOUT_MS = 5000
_CONNECTION_PARAMETERS = (
    Parameter("redis", Parameter.KEYWORD_ONLY, annotation=options.Redis),
    Parameter(
        "name", Parameter.KEYWORD_ONLY, annotation=options.Name, default=options.DEFAULT_NAME
    ),
)


class DeploymentClient:
    """Connects on first use, so that a command can reject invalid input without Redis.

    With `must_exist`, a name for which Redis holds nothing is an error.
    """

    def __init__(self, redis_client: RedisClient, with_lists: bool, must_exist: bool) -> None:
        self._must_exist = must_exist
        self._redis_client = redis_client
        self._with_lists = with_lists

    @cached_property
    def config_map(self) -> ReplicatedMap:
        """The configuration. Lists can be megabytes, so only `with_lists` includes them."""
        config_map = PersistedEntries(
            self._redis_client,
            key_filter=lambda key: self._with_lists or not key.startswith("list:"),
            has_worker=lambda: self.has_worker,
            on_timeout=lambda: warn(
                f"the change is in Redis, but no worker copied it to "
                f"{self._redis_client.keys.name}.state within {PERSISTENCE_TIMEOUT_S} s; "
                "check the workers and Kafka"
            ),
        )
        config_map.sync()
        if self._must_exist and not config_map.revision:
            raise ServiceError(
                f"Redis at {self._redis_client.address} has no deployment named "
                f"{self._redis_client.keys.name}; check --name and --redis, or start a worker"
            )
        return config_map

    @property
    def redis_client(self) -> RedisClient:
        """The client, once `config_map` has checked that Redis is not in a newer format."""
        return self.config_map.redis

    @cached_property
    def queue(self) -> ReviewQueue:
        return ReviewQueue(self.redis_client)

    @cached_property
    def clock(self) -> Clock:
        event_ms = self._fetch_meta_ms("event_ms")
        clock = Clock(is_replay=event_ms is not None, event_ms=event_ms or 0)
        clock.synchronize(self.config_map.sync())
        return clock

    @property
    def has_worker(self) -> bool:
        return (
            self.clock.get_wall_ms() - (self._fetch_meta_ms("beat_ms") or 0) < _HEARTBEAT_TIMEOUT_MS
        )

    def check_identity(self, kafka: KafkaConnection) -> None:
        """Raise unless `kafka` and this Redis belong to the same deployment."""
        topics = Topics(self._redis_client.keys.name)
        IdentityCheck(kafka, topics, has_input=False).check_deployment(self._redis_client)

    def _fetch_meta_ms(self, field: str) -> int | None:
        value = self.redis_client.redis.hget(self.redis_client.keys.meta, field)
        return int(value) if value else None


def inject_deployment(
    *, with_lists: bool = False, must_exist: bool = True
) -> Callable[[Command], Command]:
    """Add --redis and --name to a command, and pass it a `DeploymentClient` as first argument.

    `must_exist` is False for a command that may precede a deployment's first worker.
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_connected(redis: str, name: str, **arguments: Any) -> None:
            with connect_deployment(redis, name, with_lists, must_exist) as deployment:
                command(deployment, **arguments)

        _, *command_parameters = signature(command).parameters.values()
        parameters = [
            *_CONNECTION_PARAMETERS,
            *(parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in command_parameters),
        ]
        run_connected.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run_connected

    return decorate


@contextmanager
def connect_deployment(
    url: str, name: str, with_lists: bool = False, must_exist: bool = False
) -> Iterator[DeploymentClient]:
    """Yield a client for deployment `name` at `url`. Redis errors become `ServiceError`."""
    redis_client = RedisClient(url, Topics(name).name, _TIMEOUT_S)
    try:
        yield DeploymentClient(redis_client, with_lists, must_exist)
    except BrokenPipeError:  # From stdout, as under `| head`. redis-py wraps its socket's errors.
        raise
    except REDIS_ERRORS as error:
        raise redis_client.build_error(error) from None
