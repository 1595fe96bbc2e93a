"""Undoes the latest change of the capacity or of the policy."""

import msgspec

from worker.config.changes import Change, ConflictError, get_history
from worker.config.overrides import Override, build_override_puts, get_override
from worker.config.policies import build_activation_entries, get_stored_policy
from worker.config.replicated_map import Put, ReplicatedMap

_UNDO_REASON_PREFIX = "undo of a change by "


def find_undoable_changes(config_map: ReplicatedMap, now_ms: int) -> dict[str, Change]:
    """Return, by ID, the latest capacity change and policy change, if an undo has an effect.

    Older changes are excluded, because undoing one would also revert those after it.
    """
    latest = {
        change.what: (change_id, change)
        for change_id, change in reversed(get_history(config_map).items())
    }
    return {
        change_id: change
        for change_id, change in latest.values()
        if _is_reversible(config_map, change, now_ms)
    }


def is_undo(change: Change) -> bool:
    return (change.reason or "").startswith(_UNDO_REASON_PREFIX)


def revert_change(
    config_map: ReplicatedMap, change_id: str, actor: str, reason: str | None = None
) -> None:
    """Raise `ConflictError` unless `change_id` is undoable at the moment of the write."""

    def build_puts(now_ms: int) -> dict[str, Put]:
        if (change := find_undoable_changes(config_map, now_ms).get(change_id)) is None:
            raise ConflictError(
                "nothing was undone: this change has expired, or a later change has replaced it; "
                "check the history"
            )
        full_reason = _UNDO_REASON_PREFIX + change.who + (f": {reason}" if reason else "")
        if change.what == "policy":
            return build_activation_entries(
                config_map, get_stored_policy(config_map, change.before), actor, full_reason, now_ms
            )
        override = _get_previous_override(change, now_ms)
        return build_override_puts(config_map, override, actor, full_reason, now_ms)

    config_map.update(build_puts)


def _is_reversible(config_map: ReplicatedMap, change: Change, now_ms: int) -> bool:
    if change.what == "capacity":
        active_override = (stored := get_override(config_map)) and stored.get_if_active(now_ms)
        return _get_previous_override(change, now_ms) != active_override
    return change.what == "policy" and change.before is not None


def _get_previous_override(change: Change, now_ms: int) -> Override | None:
    """Return the override that `change` replaced, unless it has expired by `now_ms`."""
    override: Override | None = msgspec.convert(change.before, Override | None)
    return override and override.get_if_active(now_ms)
