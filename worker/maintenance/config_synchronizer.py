"""Pulls config changes from Redis, and publishes them to NAME.state."""

import logging

from triage.capacity.schedule import Schedule
from triage.policy.schema import Policy
from worker.config.persistence import PersistenceReporter
from worker.config.policies import apply_startup_policy, get_active_version
from worker.config.snapshot import ConfigProvider
from worker.kafka.publisher import Publisher
from worker.settings import Settings

log = logging.getLogger(__name__)


class ConfigSynchronizer:
    """`actor` is recorded in the history if the worker applies `file_policy`."""

    def __init__(
        self,
        config: ConfigProvider,
        publisher: Publisher,
        settings: Settings,
        file_policy: Policy,
        actor: str,
    ) -> None:
        self._config = config
        self._config_map = config.config_map
        self._publisher = publisher
        self._settings = settings
        self._file_policy = file_policy
        self._actor = actor
        self._published_generation = -1
        self._logged_version: str | None = None
        self.report_persistence = PersistenceReporter(config.config_map).report_revision

    @property
    def has_policy(self) -> bool:
        return get_active_version(self._config_map) is not None

    @property
    def schedule(self) -> Schedule:
        return self._config.get_snapshot().schedule

    def apply_file_policy(self) -> None:
        apply_startup_policy(self._config_map, self._file_policy, self._actor)

    def synchronize(self, redis_revision: str) -> None:
        if redis_revision != self._config_map.revision:
            self._config_map.sync()

    def publish_changes(self) -> None:
        """Call `publish` if an entry has changed since the last call."""
        if self._config_map.generation != self._published_generation:
            self.publish()

    def publish(self) -> None:
        """Send the entries that NAME.state lacks. Every worker does, until it reads them back."""
        self._published_generation = self._config_map.generation
        for key, value in self._config_map.get_unpublished().items():
            self._publisher.send(self._settings.topics.state, key, value)
        self._publisher.flush()
        self._log_policy()

    def _log_policy(self) -> None:
        version = self._config.get_snapshot().version
        if version == self._logged_version:
            return
        self._logged_version = version
        log.info("policy %s is active", version)
        if version != self._file_policy.version:
            log.warning(
                "the --policy file (%s) is not the active policy; to apply it, run: "
                "fraud-triage policy apply %s --name %s --redis URL",
                self._file_policy.version,
                self._settings.policy_file,
                self._settings.topics.name,
            )
