"""Starts, stops and promotes the shadow policy."""

from dataclasses import dataclass
from itertools import takewhile

import msgspec

from triage.errors import InputError
from triage.policy.rendering import diff_policies
from triage.policy.schema import Policy
from worker.config.changes import Change, ConflictError, build_change_entry, get_history
from worker.config.policies import (
    build_activation_entries,
    build_policy_entry,
    get_active_policy,
    get_stored_policy,
)
from worker.config.replicated_map import Put, ReplicatedMap


class ShadowRun(msgspec.Struct, frozen=True):
    """`base_version` is the policy that was active at `since_ms`. Release 0.1.0 stored none."""

    version: str
    since_ms: int
    base_version: str | None = None


@dataclass(frozen=True)
class PromotionConflict:
    """A change of the active policy since the shadow started, which a promotion would replace."""

    base_version: str
    active_version: str
    changes_since_start: list[str]
    changes_on_promotion: list[str]

    def format_message(self) -> str:
        return "\n".join(
            [
                f"the active policy changed from {self.base_version} to {self.active_version} "
                "after the shadow started:",
                *(f"  {line}" for line in self.changes_since_start),
                "Promoting the shadow would make these changes to the active policy:",
                *(f"  {line}" for line in self.changes_on_promotion),
                "To keep the later change, add it to the shadow's file and run `fraud-triage "
                "shadow start FILE`.",
                f"To promote anyway, run `fraud-triage shadow promote --replace "
                f"{self.active_version}`.",
            ]
        )


def get_shadow_run(config_map: ReplicatedMap) -> ShadowRun | None:
    return config_map.get("shadow", ShadowRun)


def start_shadow(config_map: ReplicatedMap, policy: Policy, actor: str, reason: str | None) -> None:
    """Run `policy` in the shadow. It replaces any running shadow, and resets the counts."""

    def build_puts(now_ms: int) -> dict[str, Put]:
        active_policy = get_active_policy(config_map)
        if (currency := active_policy.costs.currency) != policy.costs.currency:
            raise InputError(f"[costs] currency must be {currency}, or costs cannot be compared")
        run = ShadowRun(policy.version, now_ms, active_policy.version)
        return build_policy_entry(policy) | _build_run_entries(
            config_map, run, actor, reason, now_ms
        )

    config_map.update(build_puts)


def stop_shadow(
    config_map: ReplicatedMap, actor: str, reason: str | None, *, shadow_version: str | None = None
) -> None:
    """Raise `ConflictError` if `shadow_version` is given and is not the running shadow's."""

    def build_puts(now_ms: int) -> dict[str, Put]:
        _require_shadow_run(config_map, shadow_version)
        return _build_run_entries(config_map, None, actor, reason, now_ms)

    config_map.update(build_puts)


def promote_shadow_policy(
    config_map: ReplicatedMap,
    actor: str,
    reason: str | None,
    *,
    shadow_version: str | None = None,
    replaced_version: str | None = None,
) -> None:
    """Stop the shadow and activate its policy, in one write.

    Raise `ConflictError` if the active policy has changed since the shadow started, unless
    `replaced_version` is the active version. `shadow_version` is as for `stop_shadow`.
    """

    def build_puts(now_ms: int) -> dict[str, Put]:
        run = _require_shadow_run(config_map, shadow_version)
        conflict = find_promotion_conflict(config_map, run)
        if conflict and conflict.active_version != replaced_version:
            raise ConflictError(f"nothing was promoted: {conflict.format_message()}")
        if replaced_version not in (None, active_version := get_active_policy(config_map).version):
            raise ConflictError(
                f"nothing was promoted: the version to replace is {replaced_version!r}, but the "
                f"active policy is {active_version}; check `fraud-triage shadow show`"
            )
        policy = get_stored_policy(config_map, run.version)
        return _build_run_entries(
            config_map, None, actor, reason, now_ms
        ) | build_activation_entries(
            config_map, policy, actor, reason or "promoted from the shadow", now_ms
        )

    config_map.update(build_puts)


def find_promotion_conflict(config_map: ReplicatedMap, run: ShadowRun) -> PromotionConflict | None:
    active_policy = get_active_policy(config_map)
    base_version = run.base_version or _derive_base_version(config_map) or active_policy.version
    if active_policy.version in (base_version, run.version):
        return None
    return PromotionConflict(
        base_version,
        active_policy.version,
        diff_policies(get_stored_policy(config_map, base_version), active_policy),
        diff_policies(active_policy, get_stored_policy(config_map, run.version)),
    )


def _derive_base_version(config_map: ReplicatedMap) -> str | None:
    """Return the version that the first policy change after the shadow's start replaced."""
    later_changes = takewhile(
        lambda change: change.what != "shadow", get_history(config_map).values()
    )
    versions = [change.before for change in later_changes if change.what == "policy"]
    return versions[-1] if versions else None


def _require_shadow_run(config_map: ReplicatedMap, shadow_version: str | None) -> ShadowRun:
    run = get_shadow_run(config_map)
    if shadow_version is not None and (run is None or run.version != shadow_version):
        raise ConflictError(f"policy {shadow_version} is no longer in the shadow")
    if run is None:
        raise InputError("no shadow is running; start one with `shadow start FILE`")
    return run


def _build_run_entries(
    config_map: ReplicatedMap, run: ShadowRun | None, actor: str, reason: str | None, now_ms: int
) -> dict[str, Put]:
    before = get_shadow_run(config_map)
    change = Change(now_ms, actor, "shadow", before and before.version, run and run.version, reason)
    return {"shadow": Put(run), **build_change_entry(change)}
