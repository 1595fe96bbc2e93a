"""The active policy, and every earlier version."""

import zlib
from functools import lru_cache
from typing import Any

import msgspec

from triage.errors import InputError
from triage.policy.loading import build_policy, convert_policy_to_tables
from triage.policy.schema import Policy
from worker.config.changes import Change, build_change_entry, get_history
from worker.config.list_key import KEY_VARIABLE, build_list_key_entry, has_list_key
from worker.config.replicated_map import Put, ReplicatedMap
from worker.errors import ServiceError

_MAX_ENTRY_BYTES = 512 * 1024
"""An entry is one Kafka message, so a larger policy is compressed and split into parts."""
_PART_BYTES = _MAX_ENTRY_BYTES * 3 // 4  # JSON holds bytes as Base64.
_SPLIT_FORMAT = 2
"""The format of an entry that holds only `part_count`. A release without parts rejects it."""


def get_active_version(config_map: ReplicatedMap) -> str | None:
    return config_map.get("policy", str)


def get_stored_policy(config_map: ReplicatedMap, version: str) -> Policy:
    if (policy_json := _read_policy_json(config_map, version)) is None:
        raise InputError(f"there is no policy {version}; `policy history` lists the versions")
    try:
        return _decode_policy(policy_json)
    except InputError as error:
        raise ServiceError(
            f"this release cannot read policy {version} ({error}); upgrade fraud-triage"
        ) from None


def _read_policy_json(config_map: ReplicatedMap, version: str) -> bytes | None:
    tables = config_map.get(f"policy:{version}", dict[str, Any])
    if tables is None:
        return None
    if tables.get("format") != _SPLIT_FORMAT or "part_count" not in tables:
        return msgspec.json.encode(tables)
    parts = [
        config_map.get(_build_part_key(version, index), bytes)
        for index in range(tables["part_count"])
    ]
    return zlib.decompress(b"".join(filter(None, parts))) if all(parts) else None


@lru_cache(maxsize=4)
def _decode_policy(policy_json: bytes) -> Policy:
    """Cached, because every config change reads the policy, and a large one takes seconds."""
    return build_policy(msgspec.json.decode(policy_json))


def _build_part_key(version: str, index: int) -> str:
    return f"policy-part:{version}:{index}"


def get_active_policy(config_map: ReplicatedMap) -> Policy:
    if (version := get_active_version(config_map)) is None:
        raise ServiceError(
            f"{config_map.redis.keys.name} has no policy yet; check --name, start a worker, "
            "or run `fraud-triage policy apply FILE`"
        )
    return get_stored_policy(config_map, version)


def apply_policy(config_map: ReplicatedMap, policy: Policy, actor: str, reason: str | None) -> None:
    config_map.update(
        lambda now_ms: build_activation_entries(config_map, policy, actor, reason, now_ms)
    )


def apply_startup_policy(config_map: ReplicatedMap, policy: Policy, actor: str) -> None:
    """Apply a worker's `policy` on its first start only, so a restart undoes no live change."""
    started_key = f"started:{policy.version}"

    def build_puts(now_ms: int) -> dict[str, Put]:
        if config_map.get(started_key, int) is not None:
            return {}
        reason = "a worker started with this policy"
        return {started_key: Put(now_ms)} | build_activation_entries(
            config_map, policy, actor, reason, now_ms
        )

    config_map.update(lambda _: build_list_key_entry(config_map))
    config_map.update(build_puts)


def is_deployed(config_map: ReplicatedMap, policy: Policy) -> bool:
    """Return whether `apply_if_changed` last applied `policy`, even if another is active now."""
    return config_map.get("deployed", str) == policy.version


def apply_if_changed(
    config_map: ReplicatedMap, policy: Policy, actor: str, reason: str | None
) -> None:
    """Apply `policy` unless it was the last one deployed, so a rerun undoes no live change."""

    def build_puts(now_ms: int) -> dict[str, Put]:
        if is_deployed(config_map, policy):
            return {}
        markers = {"deployed": Put(policy.version), f"started:{policy.version}": Put(now_ms)}
        return markers | build_activation_entries(config_map, policy, actor, reason, now_ms)

    config_map.update(build_puts)


def get_previous_policy(config_map: ReplicatedMap) -> Policy:
    changes = (change for change in get_history(config_map).values() if change.what == "policy")
    if not (latest_change := next(changes, None)) or latest_change.before is None:
        raise InputError("there is no earlier policy to go back to")
    return get_stored_policy(config_map, latest_change.before)


def build_policy_entry(policy: Policy) -> dict[str, Put]:
    """Return the entry that stores `policy` under its version, after its parts if it is large."""
    key = f"policy:{policy.version}"
    tables = convert_policy_to_tables(policy)
    if len(policy_json := msgspec.json.encode(tables)) <= _MAX_ENTRY_BYTES:
        return {key: Put(tables)}
    compressed = zlib.compress(policy_json)
    parts = {
        _build_part_key(policy.version, index): Put(compressed[start : start + _PART_BYTES])
        for index, start in enumerate(range(0, len(compressed), _PART_BYTES))
    }
    return parts | {key: Put({"format": _SPLIT_FORMAT, "part_count": len(parts)})}


def build_activation_entries(
    config_map: ReplicatedMap, policy: Policy, actor: str, reason: str | None, now_ms: int
) -> dict[str, Put]:
    """Return the entries that activate `policy`. Every policy change uses this function."""
    before, after = get_active_version(config_map), policy.version
    if before == after:
        return {}
    if policy.lists and not has_list_key(config_map):
        raise InputError(
            f"[lists] needs workers that have a secret in {KEY_VARIABLE}; start them with one, "
            "such as `openssl rand -hex 32` makes"
        )
    return {
        **build_policy_entry(policy),
        "policy": Put(after),
        **build_change_entry(Change(now_ms, actor, "policy", before, after, reason)),
    }
