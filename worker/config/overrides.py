"""A manual capacity, which replaces every window's limit until it ends or is cleared."""

import msgspec

from triage.errors import InputError
from triage.policy.field_types import MAX_REVIEWS
from worker.config.changes import Change, build_change_entry
from worker.config.replicated_map import Put, ReplicatedMap


class Override(msgspec.Struct, frozen=True):
    """`counted_from_ms` is its start, or that of the active override that it replaced."""

    reviews: int
    until_ms: int | None = None
    counted_from_ms: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.reviews <= MAX_REVIEWS:
            raise InputError(f"reviews must be a whole number from 0 to {MAX_REVIEWS:,}")

    def get_if_active(self, wall_ms: int) -> Override | None:
        return self if self.until_ms is None or wall_ms < self.until_ms else None


def get_override(config_map: ReplicatedMap) -> Override | None:
    return config_map.get("capacity", Override)


def set_override(
    config_map: ReplicatedMap, override: Override | None, actor: str, reason: str | None
) -> None:
    """Activate `override`, or clear the active one if it is None."""
    config_map.update(
        lambda now_ms: build_override_puts(config_map, override, actor, reason, now_ms)
    )


def build_override_puts(
    config_map: ReplicatedMap,
    override: Override | None,
    actor: str,
    reason: str | None,
    now_ms: int,
) -> dict[str, Put]:
    """Return the entries that make `override` active; none if it is active already."""
    before = (stored := get_override(config_map)) and stored.get_if_active(now_ms)
    if override and override.counted_from_ms is None:
        counted_from_ms = before.counted_from_ms if before else now_ms
        override = msgspec.structs.replace(override, counted_from_ms=counted_from_ms)
    if before == override:
        return {}
    audit_entry = build_change_entry(Change(now_ms, actor, "capacity", before, override, reason))
    return {"capacity": Put(override), **audit_entry}
