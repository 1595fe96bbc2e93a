"""The audit log of configuration changes."""

import secrets
from typing import Any

import msgspec

from triage.durations import DAY_MS
from triage.errors import InputError
from worker.config.replicated_map import Put, ReplicatedMap

_RETENTION_MS = 400 * DAY_MS
MAX_REASON_LENGTH = 500


class ConflictError(InputError):
    """A change was rejected because the state that it was based on has changed since."""


class Change(msgspec.Struct):
    at_ms: int
    who: str
    what: str
    before: Any
    after: Any
    reason: str | None = None


def build_change_entry(change: Change) -> dict[str, Put]:
    """Return the audit entry for `change`, to be written atomically with the change itself."""
    if len(change.reason or "") > MAX_REASON_LENGTH:
        raise InputError(f"the reason is over {MAX_REASON_LENGTH} characters; shorten it")
    return {
        f"change:{change.at_ms}-{secrets.token_hex(2)}": Put(change, change.at_ms + _RETENTION_MS)
    }


def get_history(config_map: ReplicatedMap) -> dict[str, Change]:
    """Return the changes by ID, latest first."""
    return dict(reversed(config_map.get_by_prefix("change:", Change).items()))
