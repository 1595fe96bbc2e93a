"""Applies the allow and block lists to a batch."""

import numpy as np

from triage.decisions.actions import Action
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from triage.policy.schema import Policy
from triage.safeguards.lists import compute_keyed_hashes
from triage.transactions import fields
from triage.transactions.batch import Columns
from worker.clock import Clock
from worker.config.list_key import get_list_key
from worker.config.lists import get_lists
from worker.config.replicated_map import ReplicatedMap


class ListMatcher:
    def __init__(self, config_map: ReplicatedMap, clock: Clock) -> None:
        self._config_map = config_map
        self._clock = clock
        self._lists = get_lists(config_map)
        self._stamped_key: tuple[int, bytes] | None = None

    def apply(self, decisions: Decisions, columns: Columns) -> None:
        """Override the rows of `decisions` that have a listed value. A block overrides an allow."""
        if not (lists := decisions.policy.lists):
            return
        key = self.get_key()
        allow_list = self._lists["allow"]
        block_list = self._lists["block"]
        if not len(allow_list.hashes) and not len(block_list.hashes):
            return
        now_ms = self._clock.get_wall_ms()
        hash_columns = [
            compute_keyed_hashes(key, field, columns[f".{field}"])[decisions.transactions.row]
            for field in lists.fields
        ]
        for hash_list, action in ((allow_list, Action.APPROVE), (block_list, Action.DECLINE)):
            for hashes in hash_columns:
                rows = np.flatnonzero(hash_list.contains(hashes, now_ms))
                decisions.override_action(rows, action, Reason.LIST)

    def hash_row(self, policy: Policy, columns: Columns, row: int) -> dict[str, str] | None:
        """Return the hashes that a case stores, so that its values can be listed later."""
        if not policy.lists:
            return None
        values = {field: [columns[f".{field}"][row]] for field in policy.lists.fields}
        return {
            field: f"{compute_keyed_hashes(self.get_key(), field, value)[0]:016x}"
            for field, value in values.items()
            if not fields.parse_ids(value)[1]
        }

    def get_key(self) -> bytes:
        """Raise for a wrong key, with which every blocked value would pass."""
        stamp = self._config_map.get_stamp("list-key")
        if self._stamped_key is None or self._stamped_key[0] != stamp:
            self._stamped_key = (stamp, get_list_key(self._config_map))
        return self._stamped_key[1]
