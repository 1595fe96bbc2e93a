"""/api/capacity"""

from dataclasses import dataclass

import msgspec

from worker.capacity.status import CapacityStatus, get_capacity_status
from worker.clock import Clock
from worker.config.end_time import parse_until_ms
from worker.config.overrides import Override, set_override
from worker.config.snapshot import ConfigProvider
from worker.redis.client import RedisClient
from worker.web.endpoints import ApiRequest, Endpoint


class NewCapacity(msgspec.Struct, forbid_unknown_fields=True):
    """`until` is a duration ("4h"), a time of day ("17:00"), or an ISO date and time."""

    reviews: int
    until: str | None = None
    reason: str | None = None


class Why(msgspec.Struct, forbid_unknown_fields=True):
    reason: str | None = None


@dataclass(frozen=True)
class CapacityResource:
    redis: RedisClient
    config: ConfigProvider
    clock: Clock

    @property
    def endpoints(self) -> list[Endpoint]:
        path = "/api/capacity"
        return [
            Endpoint("GET", path, "analyst", self.show_capacity, None, CapacityStatus),
            Endpoint("PUT", path, "admin", self.set_capacity, NewCapacity, CapacityStatus),
            Endpoint("DELETE", path, "admin", self.clear_capacity, Why, CapacityStatus),
        ]

    def show_capacity(self, request: ApiRequest[object]) -> CapacityStatus:
        """Return the current window's limit and slot usage."""
        self.config.config_map.sync_if_changed()
        return get_capacity_status(self.redis, self.config.get_snapshot(), self.clock)

    def set_capacity(self, request: ApiRequest[NewCapacity]) -> CapacityStatus:
        """Override each window's number of reviews, until `until` or until it is cleared."""
        body = request.arguments
        config_map = self.config.config_map
        end_ms = parse_until_ms(config_map, body.until, self.clock.get_wall_ms())
        set_override(config_map, Override(body.reviews, end_ms), request.actor, body.reason)
        return self.show_capacity(request)

    def clear_capacity(self, request: ApiRequest[Why]) -> CapacityStatus:
        """Remove the override, so that the policy's number applies."""
        set_override(self.config.config_map, None, request.actor, request.arguments.reason)
        return self.show_capacity(request)
