"""The active configuration. A batch takes one snapshot, so no change applies to half of it."""

from dataclasses import dataclass
from functools import lru_cache

from triage.capacity.overrides import OverridePeriod
from triage.capacity.schedule import Schedule
from triage.errors import InputError
from triage.policy.schema import Policy
from worker.clock import Clock
from worker.config.overrides import Override, get_override
from worker.config.policies import get_active_policy, get_stored_policy
from worker.config.replicated_map import ReplicatedMap
from worker.config.shadow import ShadowRun, get_shadow_run
from worker.config.tokens import Token, get_valid_tokens


@dataclass(frozen=True)
class ConfigSnapshot:
    policy: Policy
    version: str
    schedule: Schedule
    override: Override | None
    tokens: dict[str, Token]
    shadow: ShadowRun | None
    override_start_ms: int = 0

    @classmethod
    def read(cls, config_map: ReplicatedMap) -> ConfigSnapshot:
        policy = get_active_policy(config_map)
        return cls(
            policy,
            policy.version,
            Schedule.from_policy(policy),
            get_override(config_map),
            get_valid_tokens(config_map),
            get_shadow_run(config_map),
            config_map.get_stamp("capacity") // 1000,
        )

    def get_override_period(self, clock: Clock) -> OverridePeriod | None:
        """Return the active override, or None."""
        if not (override := self.override and self.override.get_if_active(clock.get_wall_ms())):
            return None
        if clock.is_replay:  # Slots have event times, which may precede the override's start.
            return OverridePeriod(override.reviews, end_ms=override.until_ms)
        return OverridePeriod(
            override.reviews,
            self.override_start_ms,
            override.until_ms,
            override.counted_from_ms or 0,
        )


class ConfigProvider:
    """Caches what is parsed from `config_map`."""

    def __init__(self, config_map: ReplicatedMap) -> None:
        self.config_map = config_map
        self.get_policy = lru_cache(maxsize=16)(self._load_policy)
        self._read_snapshot = lru_cache(maxsize=1)(lambda _: ConfigSnapshot.read(config_map))

    def get_snapshot(self) -> ConfigSnapshot:
        return self._read_snapshot(self.config_map.generation)

    def _load_policy(self, version: str) -> Policy:
        """Return the policy with `version`, or the active one if NAME.state has lost it."""
        try:
            return get_stored_policy(self.config_map, version)
        except InputError:
            return self.get_snapshot().policy
