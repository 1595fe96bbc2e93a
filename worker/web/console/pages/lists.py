"""The Lists page. After a look-up, URLs and forms identify the value by its keyed hash."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
from msgspec import Meta

from worker.clock import Clock
from worker.config.changes import MAX_REASON_LENGTH
from worker.config.lists import get_lists, hash_values, parse_hash
from worker.config.replicated_map import ReplicatedMap
from worker.web.api.lists import ListChange, ListSizes, ListsResource, ListValue
from worker.web.console.page import ConsolePage, View
from worker.web.console.pages.history import list_latest_changes
from worker.web.endpoints import ApiRequest, Endpoint

type HexHash = Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]


class HashQuery(msgspec.Struct):
    hash: HexHash | None = None


class HashRemoval(ListChange, kw_only=True):
    hash: HexHash


@dataclass(frozen=True)
class ListsPage(ConsolePage):
    path = "/lists"
    query_type = HashQuery
    icon = "lists"

    resource: ListsResource
    config_map: ReplicatedMap
    clock: Clock

    @property
    def actions(self) -> list[Endpoint]:
        return [
            Endpoint("POST", "", "admin", self.hash_value, ListValue),
            Endpoint("POST", "", "admin", self.remove_hash, HashRemoval),
        ]

    def build_view(self, request: ApiRequest[HashQuery]) -> View:
        value_hash = request.arguments.hash
        wall_ms = self.clock.get_wall_ms()
        lists = get_lists(self.config_map)
        context = {
            "sizes": self.resource.show_lists(request),
            "hash": value_hash,
            "look_up": value_hash and lists.look_up(parse_hash(value_hash), wall_ms),
            "max_reason_length": MAX_REASON_LENGTH,
            "inactive_count": lists.count_inactive_values(wall_ms),
            "changes": list_latest_changes(self.config_map, self.clock, "list"),
        }
        return View("lists", context)

    def hash_value(self, request: ApiRequest[ListValue]) -> HashQuery:
        hashes = hash_values(self.config_map, request.arguments.field, [request.arguments.value])
        return HashQuery(f"{hashes[0]:016x}")

    def remove_hash(self, request: ApiRequest[HashRemoval]) -> ListSizes:
        return self.resource.remove_hashes(request, parse_hash(request.arguments.hash))
