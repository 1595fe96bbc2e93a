"""The client of a deployment's Redis. It owns the health flags, timeouts and error mapping."""

import hashlib
import logging
import re
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from operator import methodcaller
from typing import Any

import redis
from redis.exceptions import (
    AskError,
    AuthenticationError,
    NoPermissionError,
    NoScriptError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from worker.credentials import redact_secrets
from worker.errors import ServiceError
from worker.redis.address import RedisAddress
from worker.redis.keys import FORMAT, RedisKeys
from worker.redis.timeout_budget import TimeoutBudget

log = logging.getLogger(__name__)

REDIS_ERRORS = (RedisError, RedisClusterException, OSError)
TIMEOUT_S = 0.7
BATCH_TIMEOUT_S = 0.8

type ScriptArgument = str | bytes | int | float

_REMEDIES = {
    r"^DAMAGED": "a running worker rebuilds it from Kafka, so retry; set maxmemory-policy to "
    "noeviction",
    r"is a Cluster": "grant +info +cluster|slots +command +asking",
    r"certificate verify failed": "add ?ssl_ca_certs=FILE to --redis, and use a host name that "
    "the certificate has",
    r"alert": "it wants a client certificate; add ssl_certfile=FILE&ssl_keyfile=FILE to --redis",
    r"no permissions": "grant what docs/engineer.md lists under least privilege",
    r"password|authenticat|NOAUTH": "check the user and the password, in --redis or in "
    "FRAUD_TRIAGE_REDIS_PASSWORD; Sentinels take ?sentinel_username=USER&sentinel_password=SECRET",
    r"closed by server|reset by peer|SSL|Timeout": "check --redis: rediss:// is for a port with "
    "TLS, and redis:// for one without",
}


class LostWritesError(Exception):
    """Redis has less than it acknowledged: it was wiped, or a replica was promoted."""


class RedisMismatchError(ServiceError, RedisError):
    """This Redis is not the deployment's. A running worker treats that as an outage."""


def is_configuration_error(error: BaseException) -> bool:
    """Return whether `error` or its cause is due to the settings, so that a retry cannot help."""
    # The other subclasses of SSLError are connection failures.
    if type(error) in (ssl.SSLError, ssl.SSLCertVerificationError):
        return True
    if isinstance(error, AuthenticationError | NoPermissionError | RedisMismatchError):
        return True
    cause = error.__cause__ or error.__context__
    return cause is not None and is_configuration_error(cause)


class _CommandProxy:
    """Has the commands of redis-py as methods, and passes each call to `call_client`."""

    def __init__(self, call_client: Callable[[Callable[[Any], Any]], Any]) -> None:
        self._call_client = call_client

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: self._call_client(methodcaller(name, *args, **kwargs))


class _ThreadState(threading.local):
    budget: TimeoutBudget | None = None


class RedisClient:
    """`timeout_s` limits one socket operation, and `batch_timeout_s` a `limit_time` block."""

    def __init__(
        self,
        url: str,
        name: str,
        timeout_s: float = TIMEOUT_S,
        batch_timeout_s: float | None = None,
    ) -> None:
        self.is_up = True
        """False from a failed call until Redis is ready again."""
        self.is_ready = False
        """Redis responds, and has everything that Kafka has. Only then are slots allocated."""
        self.keys = RedisKeys(name)
        self._address = RedisAddress(url)
        self._timeout_s = timeout_s
        self._batch_timeout_s = batch_timeout_s
        self._thread_state = _ThreadState()
        self._executors = defaultdict[str, ThreadPoolExecutor](
            partial(ThreadPoolExecutor, 1, thread_name_prefix="redis")
        )
        self.address = self._address.servers
        self._guard: tuple[str, Callable[[], str]] | None = None
        self._client: Any = None
        self.redis: Any = _CommandProxy(self.call_client)
        """The commands of redis-py, each run by `call_client`. Replies are bytes."""

    def guard_scripts(self, get_redis_id: Callable[[], str]) -> None:
        """Make later scripts fail, without effect, on a Redis whose id is not `get_redis_id()`."""
        self._guard = self.keys.meta, get_redis_id

    def call_client[T](self, operation: Callable[[Any], T]) -> T:
        """Call `operation` with the redis-py client, once, within the calling thread's budget.

        Every failure is raised as one of `REDIS_ERRORS`, including a defect in redis-py.
        """
        return self.run_in_budget(partial(self._call_client, operation))

    def _call_client[T](self, operation: Callable[[Any], T]) -> T:
        try:
            if (client := self._client) is None:
                client = self._client = self._address.create_client(self._timeout_s)
            return operation(client)
        except AskError:  # Or its subclass MovedError. A Cluster client follows both.
            raise NoPermissionError("it is a Cluster that forbids INFO and CLUSTER SLOTS") from None
        except (*REDIS_ERRORS, UnicodeEncodeError):  # The latter is the caller's invalid argument.
            raise
        except Exception as error:  # Such as AttributeError, on an ASK to a node without slots.
            raise RedisError(f"redis-py failed with {type(error).__name__}: {error}") from error

    def _discard_connections(self) -> None:
        """Make the next command connect again, because an endpoint may now lead to another server.

        A Cluster client is kept: it follows failovers, and knows nodes that --redis does not name.
        """
        if isinstance(client := self._client, redis.Redis):
            self._client = None
            client.connection_pool.disconnect(inuse_connections=False)

    @contextmanager
    def limit_time(self, caller: str) -> Iterator[None]:
        """Limit this thread's commands in the block to `batch_timeout_s` together.

        Each `caller` has its own thread for them, so one's late reply never delays another.
        """
        outer_budget = self._thread_state.budget
        if self._batch_timeout_s is not None:
            self._thread_state.budget = TimeoutBudget(
                self._executors[caller], self._batch_timeout_s
            )
        try:
            yield
        finally:
            self._thread_state.budget = outer_budget

    def run_in_budget[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`, which may also wait for a lock, within the calling thread's budget."""
        budget = self._thread_state.budget
        return budget.run(operation) if budget else operation()

    def try_call[T](self, operation: Callable[[], T]) -> T | None:
        """Return the result of `operation`, or None if Redis is not ready or fails during it."""
        if self.is_ready:
            with self.handle_errors():
                return operation()
        return None

    @contextmanager
    def handle_errors(self) -> Iterator[None]:
        """End the block on a Redis failure, and update the health flags."""
        try:
            yield
        except LostWritesError:
            self.suspend()
        except REDIS_ERRORS as error:
            self.report_outage(error)

    def suspend(self) -> None:
        """Stop using Redis until it has been verified and rebuilt."""
        self.is_ready = False

    def report_outage(self, cause: Exception) -> None:
        self.is_ready = self.is_up = False
        self._discard_connections()
        log.warning("redis is unavailable: %s", cause)

    def mark_ready(self) -> None:
        if not self.is_up:
            log.info("redis is available again")
        self.is_ready = self.is_up = True

    def run_script(
        self, script: str, keys: Sequence[str], arguments: Sequence[ScriptArgument] = ()
    ) -> Any:
        guard = None if script.startswith("identity_") else self._guard
        if guard:
            meta_key, get_redis_id = guard
            keys, arguments = [*keys, meta_key], [*arguments, get_redis_id()]
        source, sha = _load_script(script, is_guarded=bool(guard))
        try:
            return self.redis.evalsha(sha, len(keys), *keys, *arguments)
        except NoScriptError:
            return self.redis.eval(source, len(keys), *keys, *arguments)

    def check_format(self, version: bytes | None) -> None:
        if version is not None and int(version) > FORMAT:
            raise ServiceError(
                f"Redis holds format {int(version)} for {self.keys.name}, and this release reads "
                f"{FORMAT}; upgrade fraud-triage"
            )

    def check_settings(self) -> list[str]:
        """Raise for a Redis that is too old or evicts keys. Return warnings for other settings."""
        try:
            info = self.call_client(self._fetch_info)
        except ResponseError:
            return ["Redis forbids INFO, so its maxmemory-policy is unchecked; grant +info"]
        if int(str(info.get("redis_version", 7)).partition(".")[0]) < 7:
            raise ServiceError(f"Redis at {self.address} is older than 7.0; upgrade it")
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise ServiceError(
                f"Redis at {self.address} evicts keys (maxmemory-policy is {policy}); "
                "set maxmemory-policy to noeviction"
            )
        if info.get("aof_enabled") == 0:
            return ["Redis forgets what pacing has learned if it restarts; set appendonly yes"]
        return []

    def build_error(self, error: Exception) -> ServiceError:
        if isinstance(error, RedisMismatchError):
            return error
        cause = redact_secrets(str(error), self._address.options).rstrip(".")
        remedies = (
            remedy
            for pattern, remedy in _REMEDIES.items()
            if re.search(pattern, cause, re.IGNORECASE)
        )
        return ServiceError(
            f"cannot use Redis at {self.address}: {cause}; {next(remedies, 'check --redis')}"
        )

    def _fetch_info(self, client: Any) -> Any:
        if isinstance(client, redis.RedisCluster):  # Otherwise an arbitrary node replies.
            return client.info(target_nodes=client.get_node_from_key(self.keys.meta))
        return client.info()


@cache
def _load_script(name: str, is_guarded: bool) -> tuple[str, str]:
    """Return a script's source and SHA-1. Each `queue_*` script is prefixed with queue.lua."""
    parts = ["queue", name] if name.startswith("queue_") else [name]
    if is_guarded:
        parts = ["redis_id", "guard", *parts]
    elif name.startswith("identity_"):
        parts = ["redis_id", *parts]
    source = "\n".join((files(__package__) / "lua" / f"{part}.lua").read_text() for part in parts)
    return source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
