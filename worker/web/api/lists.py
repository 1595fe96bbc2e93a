"""/api/lists. Values are sent only in request bodies, to keep them out of proxy logs."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from triage.durations import DAY_MS
from triage.errors import InputError
from triage.safeguards.lists import HashArray
from worker.cases.service import CaseBackend
from worker.clock import Clock
from worker.config.end_time import parse_until_ms
from worker.config.list_values import find_suspect_value
from worker.config.lists import (
    AdditionCounts,
    ListKind,
    LookUp,
    add_values,
    get_active_fields,
    get_lists,
    hash_values,
    parse_hash,
    remove_values,
)
from worker.config.replicated_map import ReplicatedMap
from worker.web.api.cases import CASE_ERRORS, CASE_PATH
from worker.web.endpoints import ApiError, ApiRequest, Endpoint

ANALYST_BLOCK_DAYS = 30
_REMOVAL_ERRORS = {409: "None of the values is on that list"}
_ALLOW_ERRORS = {409: "A value to allow is on the block list"}
_BLOCK_ERRORS = {
    403: f"An analyst's block would last over {ANALYST_BLOCK_DAYS} days",
    409: "An analyst's block would shorten the current one",
}


class ListSizes(msgspec.Struct):
    """`fields` are those that the policy names under [lists]."""

    fields: list[str]
    allow: int
    block: int


class AdditionResult(ListSizes):
    """The sizes after an addition, and what it changed."""

    values: AdditionCounts


class ListValue(msgspec.Struct, forbid_unknown_fields=True):
    field: str
    value: str | int


class ListChange(msgspec.Struct, forbid_unknown_fields=True):
    kind: ListKind
    field: str
    reason: str | None = None


class Removal(ListChange, kw_only=True):
    values: Annotated[list[str | int], Meta(min_length=1)]


class Addition(Removal, kw_only=True):
    """`until` is a duration ("30d"), a time of day ("17:00"), or an ISO date and time.

    A value that looks like several, such as "c-1, c-2", is rejected unless `literal` is true.
    """

    until: str | None = None
    literal: bool = False


class CaseAddition(msgspec.Struct, forbid_unknown_fields=True):
    field: str
    until: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class ListsResource:
    config_map: ReplicatedMap
    clock: Clock
    case_backend: CaseBackend

    @property
    def endpoints(self) -> list[Endpoint]:
        add = (self.add_to_list, Addition, AdditionResult, _ALLOW_ERRORS)
        remove = (self.remove_from_list, Removal, ListSizes, _REMOVAL_ERRORS)
        block = (self.block_from_case, CaseAddition, AdditionResult, CASE_ERRORS | _BLOCK_ERRORS)
        allow = (self.allow_from_case, CaseAddition, AdditionResult, CASE_ERRORS | _ALLOW_ERRORS)
        unlist = (self.unlist_from_case, ListChange, ListSizes, CASE_ERRORS | _REMOVAL_ERRORS)
        return [
            Endpoint("GET", "/api/lists", "analyst", self.show_lists, None, ListSizes),
            Endpoint(
                "POST", "/api/lists/look-up", "analyst", self.look_up_value, ListValue, LookUp
            ),
            Endpoint("POST", "/api/lists/add", "admin", *add),
            Endpoint("POST", "/api/lists/remove", "admin", *remove),
            Endpoint("POST", f"{CASE_PATH}/block", "analyst", *block),
            Endpoint("POST", f"{CASE_PATH}/allow", "admin", *allow),
            Endpoint("POST", f"{CASE_PATH}/unlist", "admin", *unlist),
        ]

    def show_lists(self, request: ApiRequest[object]) -> ListSizes:
        """Return the number of values on each list. Only the values' hashes are stored."""
        sizes = get_lists(self.config_map).count_values(self.clock.get_wall_ms())
        return ListSizes(get_active_fields(self.config_map), **sizes)

    def look_up_value(self, request: ApiRequest[ListValue]) -> LookUp:
        """Return whether a value is listed, with the actor and reason of each change."""
        hashes = hash_values(self.config_map, request.arguments.field, [request.arguments.value])
        return get_lists(self.config_map).look_up(hashes, self.clock.get_wall_ms())

    def add_to_list(self, request: ApiRequest[Addition]) -> AdditionResult:
        """Add values to a list, or change their expiry, atomically."""
        body = request.arguments
        if not body.literal and (suspect := find_suspect_value(body.values)):
            raise InputError(
                f"value {suspect.number:,} {suspect.problem}. "
                "If it is right, choose the literal option"
            )
        hashes = hash_values(self.config_map, body.field, body.values)
        return self._add_hashes(request, body.kind, hashes)

    def remove_from_list(self, request: ApiRequest[Removal]) -> ListSizes:
        """Remove values from a list."""
        hashes = hash_values(self.config_map, request.arguments.field, request.arguments.values)
        return self.remove_hashes(request, hashes)

    def block_from_case(self, request: ApiRequest[CaseAddition]) -> AdditionResult:
        """Block a case's value of `field`. An analyst's block lasts at most 30 days."""
        return self._add_hashes(request, "block", self._get_case_hash(request))

    def allow_from_case(self, request: ApiRequest[CaseAddition]) -> AdditionResult:
        """Allow a case's value of `field`. The case does not change."""
        return self._add_hashes(request, "allow", self._get_case_hash(request))

    def unlist_from_case(self, request: ApiRequest[ListChange]) -> ListSizes:
        """Remove a case's value of `field` from a list."""
        return self.remove_hashes(request, self._get_case_hash(request))

    def remove_hashes(self, request: ApiRequest[ListChange], hashes: HashArray) -> ListSizes:
        body = request.arguments
        if not remove_values(
            self.config_map, body.kind, body.field, hashes, request.actor, body.reason
        ):
            raise ApiError(409, f"nothing of this is on the {body.kind} list")
        return self.show_lists(request)

    def _add_hashes(
        self, request: ApiRequest[Addition | CaseAddition], kind: ListKind, hashes: HashArray
    ) -> AdditionResult:
        body = request.arguments
        wall_ms = self.clock.get_wall_ms()
        end_ms = parse_until_ms(self.config_map, body.until, wall_ms)
        if not (is_admin := request.role == "admin"):
            max_end_ms = wall_ms + ANALYST_BLOCK_DAYS * DAY_MS
            end_ms = end_ms or max_end_ms
            if end_ms > max_end_ms:
                raise ApiError(
                    403,
                    f"until is {body.until!r:.40}, but an analyst can block for at most "
                    f"{ANALYST_BLOCK_DAYS} days; give an earlier end, or ask an admin",
                )
        counts = add_values(
            self.config_map,
            kind,
            body.field,
            hashes,
            end_ms,
            request.actor,
            body.reason,
            may_shorten=is_admin,
        )
        sizes = self.show_lists(request)
        return AdditionResult(sizes.fields, sizes.allow, sizes.block, counts)

    def _get_case_hash(self, request: ApiRequest[CaseAddition | ListChange]) -> HashArray:
        hashes = self.case_backend.get_case(request.id).list_hashes or {}
        field = request.arguments.field
        if field not in hashes or field not in get_active_fields(self.config_map):
            raise InputError(f"the case has no {field!r:.60} among the policy's [lists] fields")
        return parse_hash(hashes[field])
