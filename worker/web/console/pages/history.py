"""The History page: the log of configuration changes, and undo of the latest of each kind."""

from dataclasses import dataclass, replace
from functools import lru_cache

from triage.errors import InputError
from triage.policy.rendering import diff_policies
from worker.clock import Clock
from worker.config.changes import Change, get_history
from worker.config.policies import get_stored_policy
from worker.config.replicated_map import ReplicatedMap
from worker.config.undo import find_undoable_changes, is_undo, revert_change
from worker.errors import ServiceError
from worker.web.api.capacity import Why
from worker.web.api.cases import Paging
from worker.web.console.page import ConsolePage, View
from worker.web.endpoints import ApiRequest, Endpoint


@dataclass(frozen=True)
class HistoryRow:
    id: str
    change: Change
    can_undo: bool
    is_undo: bool
    diff_lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class HistoryPage(ConsolePage):
    path = "/history"
    query_type = Paging
    icon = "history"

    config_map: ReplicatedMap
    clock: Clock

    @property
    def actions(self) -> list[Endpoint]:
        return [Endpoint("POST", "", "admin", self.undo_change, Why)]

    def build_view(self, request: ApiRequest[Paging]) -> View:
        paging = request.arguments
        rows = _list_changes(self.config_map, self.clock)
        page_rows = list(map(self._add_diff, rows[paging.offset : paging.offset + paging.limit]))
        return View("history", {"changes": page_rows, "total_count": len(rows), "paging": paging})

    def undo_change(self, request: ApiRequest[Why]) -> None:
        revert_change(self.config_map, request.id, request.actor, request.arguments.reason)

    def _add_diff(self, row: HistoryRow) -> HistoryRow:
        """Return `row` with the diff of its two policies, if both can be read."""
        change = row.change
        if change.what not in ("policy", "shadow") or not (change.before and change.after):
            return row
        try:
            diff_lines = _diff_versions(self.config_map, change.before, change.after)
        except InputError, ServiceError:
            return row
        return replace(row, diff_lines=diff_lines)


@lru_cache(maxsize=256)  # A version is a hash of the policy, so a diff never changes.
def _diff_versions(config_map: ReplicatedMap, before: str, after: str) -> tuple[str, ...]:
    return tuple(
        diff_policies(get_stored_policy(config_map, before), get_stored_policy(config_map, after))
    )


def list_latest_changes(config_map: ReplicatedMap, clock: Clock, kind: str) -> list[HistoryRow]:
    """Return the last five changes of `kind`, such as "capacity", latest first."""
    return [row for row in _list_changes(config_map, clock) if row.change.what == kind][:5]


def _list_changes(config_map: ReplicatedMap, clock: Clock) -> list[HistoryRow]:
    undoable_ids = find_undoable_changes(config_map, clock.get_wall_ms())
    return [
        HistoryRow(change_id, change, change_id in undoable_ids, is_undo(change))
        for change_id, change in get_history(config_map).items()
    ]
