"""Checks the values of existing cases against the block list."""

from msgspec.structs import replace

from triage.policy.schema import Policy
from worker.cases.queue import Queued
from worker.cases.state_machine import get_expiry_action
from worker.config.lists import get_lists, parse_hash
from worker.config.replicated_map import ReplicatedMap
from worker.messages import Case


class CaseBlockChecker:
    """The block list in `config_map` at `now_ms`, for the fields that `policy` lists."""

    def __init__(self, config_map: ReplicatedMap, policy: Policy, now_ms: int) -> None:
        self._lists = get_lists(config_map)
        self._listed_fields = policy.lists.fields if policy.lists else ()
        self._now_ms = now_ms

    def is_blocked(self, case: Case) -> bool:
        return any(
            self._lists.find_list(parse_hash(value_hash), self._now_ms) == "block"
            for field, value_hash in (case.list_hashes or {}).items()
            if field in self._listed_fields
        )

    def add_expiry_action(self, case: Queued) -> Queued:
        """Return `case` with the action that it got on expiry, or would get if it expired now."""
        if case.has_expired:
            return replace(case, expiry_action=case.action)
        expiry_action = get_expiry_action(case, is_blocked=self.is_blocked(case))
        return replace(case, expiry_action=expiry_action)
