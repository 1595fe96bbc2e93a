"""Lets a command, which reaches only Redis, wait until its change is on NAME.state."""

import time
from collections.abc import Callable, Mapping
from typing import override

from worker.config.replicated_map import Put, ReplicatedMap
from worker.redis.client import RedisClient

PERSISTENCE_TIMEOUT_S = 5
_POLL_INTERVAL_S = 0.02
_PERSISTED_REVISION = "persisted_revision"
"""A field of the `meta` hash: the latest revision whose entries are all on NAME.state."""


class PersistenceReporter:
    """The worker's side: publishes `_PERSISTED_REVISION`."""

    def __init__(self, config_map: ReplicatedMap) -> None:
        self._config_map = config_map
        self._reported_revision: str | None = None

    def report_revision(self) -> None:
        revision = self._config_map.revision
        redis = self._config_map.redis
        if revision != self._reported_revision and not self._config_map.get_unpublished():
            redis.redis.hset(redis.keys.meta, _PERSISTED_REVISION, revision or "")
            self._reported_revision = revision


class PersistedEntries(ReplicatedMap):
    """The command's side: `update` returns once a loss of Redis's data cannot undo it.

    It does not wait unless `has_worker()`. `on_timeout` is called after `PERSISTENCE_TIMEOUT_S`.
    """

    def __init__(
        self,
        redis: RedisClient,
        key_filter: Callable[[str], bool],
        has_worker: Callable[[], bool],
        on_timeout: Callable[[], None],
    ) -> None:
        super().__init__(redis, key_filter)
        self._has_worker = has_worker
        self._on_timeout = on_timeout

    @override
    def update(self, build_puts: Callable[[int], Mapping[str, Put]]) -> None:
        # Workers of release 0.1.0 report no revision.
        has_reporter = self._read_persisted_revision() is not None and self._has_worker()
        generation = self.generation
        super().update(build_puts)
        if has_reporter and self.generation != generation:
            self._wait_until_persisted()

    def _wait_until_persisted(self) -> None:
        deadline_s = time.monotonic() + PERSISTENCE_TIMEOUT_S
        while self._read_persisted_revision() != self.revision:
            if time.monotonic() > deadline_s:
                return self._on_timeout()
            time.sleep(_POLL_INTERVAL_S)
            self.sync_if_changed()  # Writes the change again if Redis has lost it.

    def _read_persisted_revision(self) -> str | None:
        revision = self.redis.redis.hget(self.redis.keys.meta, _PERSISTED_REVISION)
        return None if revision is None else str(revision.decode())
