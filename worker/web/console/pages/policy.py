"""The Policy page: the active policy and the shadow policy, or any stored version."""

from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec.structs import replace

from triage.formatting import format_window_name
from triage.policy.rendering import diff_policies, render_policy
from triage.policy.schema import Policy
from worker.clock import Clock
from worker.config.policies import get_stored_policy
from worker.config.shadow import (
    find_promotion_conflict,
    get_shadow_run,
    promote_shadow_policy,
    stop_shadow,
)
from worker.config.snapshot import ConfigProvider
from worker.redis.client import RedisClient
from worker.safeguards.shadow import get_shadow_status
from worker.web.console.page import ConsolePage, View
from worker.web.endpoints import ApiRequest, Endpoint

_MAX_SEGMENT_COUNT = 1000


class PolicyQuery(msgspec.Struct):
    version: str | None = None


class Promotion(msgspec.Struct, forbid_unknown_fields=True):
    """`replace` is the active version, if it changed after the shadow started."""

    replace: str | None = None


@dataclass(frozen=True)
class PolicyPage(ConsolePage):
    """`file_version` is the version of the worker's --policy file."""

    path = "/policy"
    query_type = PolicyQuery
    icon = "policy"

    redis: RedisClient
    config: ConfigProvider
    clock: Clock
    file_version: str

    @property
    def actions(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "", "admin", self.promote_shadow, Promotion),
            Endpoint("POST", "", "admin", self.drop_shadow),
        ]

    def build_view(self, request: ApiRequest[PolicyQuery]) -> View:
        snapshot = self.config.get_snapshot()
        policy = snapshot.policy
        if (version := request.arguments.version) and version != policy.version:
            return self._build_version_view(version)
        config_map = self.config.config_map
        shadow = get_shadow_status(self.redis, config_map) if self.redis.is_ready else None
        context = {
            "toml": _render_policy_excerpt(policy),
            "since_ms": config_map.get_stamp("policy") // 1000,
            "file_version": self.file_version,
            "shadow": shadow,
            "is_active": True,
            "override": snapshot.override
            and snapshot.override.get_if_active(self.clock.get_wall_ms()),
        }
        if shadow:
            run = get_shadow_run(config_map)
            context |= {
                "differences": diff_policies(policy, get_stored_policy(config_map, shadow.version)),
                "conflict": run and find_promotion_conflict(config_map, run),
            }
        return View("policy", context)

    def _build_version_view(self, version: str) -> View:
        """Show the inactive policy `version`, and how it differs from the active one."""
        policy = get_stored_policy(self.config.config_map, version)
        context = {
            "policy": policy,
            "currency": policy.costs.currency,
            "window_name": format_window_name(policy.capacity),
            "toml": render_policy(policy).strip(),
            "differences": diff_policies(self.config.get_snapshot().policy, policy),
            "is_active": False,
            "shadow": None,
            "override": None,
        }
        return View("policy", context)

    def promote_shadow(self, request: ApiRequest[Promotion]) -> None:
        """`request.id` is the shadow version that the page showed."""
        promote_shadow_policy(
            self.config.config_map,
            request.actor,
            None,
            shadow_version=request.id,
            replaced_version=request.arguments.replace,
        )

    def drop_shadow(self, request: ApiRequest) -> None:
        """`request.id` is the shadow version that the page showed."""
        stop_shadow(self.config.config_map, request.actor, None, shadow_version=request.id)


def _render_policy_excerpt(policy: Policy) -> str:
    """Return `policy` as TOML, with at most `_MAX_SEGMENT_COUNT` of its segments."""
    segments = dict(islice(policy.costs.segments.items(), _MAX_SEGMENT_COUNT))
    if not (omitted_count := len(policy.costs.segments) - len(segments)):
        return render_policy(policy).strip()
    excerpt = replace(policy, costs=replace(policy.costs, segments=segments))
    notice = (
        f"# Incomplete: {omitted_count:,} segments are omitted. Run `fraud-triage policy show`."
    )
    return f"{notice}\n{render_policy(excerpt).strip()}"
