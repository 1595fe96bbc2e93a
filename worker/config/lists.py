"""The allow and block lists, stored as a log of changes. Only hashes of values are stored."""

import secrets
import threading
from functools import cache
from itertools import groupby
from typing import Any, Literal

import msgspec
import numpy as np

from triage.errors import InputError
from triage.safeguards.lists import (
    HASH_DTYPE,
    NO_EXPIRY_MS,
    HashArray,
    HashList,
    compute_keyed_hashes,
)
from triage.transactions import fields
from worker.config.changes import Change, build_change_entry
from worker.config.list_key import get_list_key
from worker.config.policies import get_active_policy, get_active_version
from worker.config.replicated_map import Put, ReplicatedMap

ListKind = Literal["allow", "block"]
LIST_KINDS: tuple[ListKind, ...] = ("allow", "block")
MAX_VALUES = 2_000_000
"""The limit for one change."""
_HASHES_PER_ENTRY = 50_000  # An entry must fit in one Kafka message.


class ListNote(msgspec.Struct):
    kind: ListKind
    field: str
    added: bool
    until_ms: int | None
    at_ms: int
    who: str
    reason: str | None


class LookUp(msgspec.Struct):
    """`changes` are oldest first, and exclude expired additions."""

    listed: ListKind | None
    changes: list[ListNote]
    until_ms: int | None = None


class AdditionCounts(msgspec.Struct):
    """Counts of distinct values, by the effect of an addition on their end time."""

    added: int = 0
    extended: int = 0
    shortened: int = 0
    unchanged: int = 0


class ListConflictError(InputError):
    """The change contradicts the current contents of the lists."""


class _ListChunk(msgspec.Struct, omit_defaults=True):
    """Part of one change. A value keeps its latest end time, unless `replaces_end` is set."""

    note: ListNote
    hashes: bytes
    replaces_end: bool = False

    @property
    def array(self) -> HashArray:
        return np.frombuffer(self.hashes, HASH_DTYPE)


_decode_chunk = msgspec.json.Decoder(_ListChunk).decode


def get_active_fields(config_map: ReplicatedMap) -> list[str]:
    """Return the [lists] fields of the active policy. Values of other fields have no effect."""
    config = get_active_policy(config_map).lists if get_active_version(config_map) else None
    return list(config.fields) if config else []


@cache
def get_lists(config_map: ReplicatedMap) -> ListIndex:
    """Return the one index shared by all users of `config_map`: a million values take 24 MB."""
    return ListIndex(config_map)


def hash_values(config_map: ReplicatedMap, field: str, values: list[Any]) -> HashArray:
    lists = get_active_policy(config_map).lists
    if not lists or field not in lists.fields:
        raise InputError(f"{field!r:.60} is not among the policy's [lists] fields; add it there")
    if len(values) > MAX_VALUES:
        raise InputError(f"one change takes at most {MAX_VALUES:,} values; split them")
    if not values:
        raise InputError("there are no values; give at least one")
    if invalid_indices := fields.parse_ids(values)[1]:
        raise InputError(
            f"value {invalid_indices[0] + 1:,} must be UTF-8 text of 1 to "
            f"{fields.MAX_TEXT_LENGTH} characters"
        )
    return compute_keyed_hashes(get_list_key(config_map), field, values)


def parse_hash(hex_digest: str) -> HashArray:
    """Return an array of one hash, from the hexadecimal form in cases and console URLs."""
    return np.array([int(hex_digest, 16)], HASH_DTYPE)


def add_values(
    config_map: ReplicatedMap,
    kind: ListKind,
    field: str,
    hashes: HashArray,
    until_ms: int | None,
    actor: str,
    reason: str | None,
    *,
    may_shorten: bool = True,
) -> AdditionCounts:
    """List all of `hashes` until `until_ms`, or none. A value that has this end is not stored.

    Raise `ListConflictError` for an allow of a blocked value, and for an earlier end than the
    current one unless `may_shorten`.
    """
    distinct_hashes = np.unique(hashes).astype(HASH_DTYPE)
    new_end_ms = until_ms or NO_EXPIRY_MS
    counts = AdditionCounts()

    def build_puts(now_ms: int) -> dict[str, Put]:
        nonlocal counts
        lists = get_lists(config_map)
        if kind == "allow":
            _reject_blocked_values(lists["block"], hashes, now_ms)
        old_ends_ms = lists[kind].get_end_times_ms(distinct_hashes)
        later_hashes = distinct_hashes[old_ends_ms < new_end_ms]
        earlier_hashes = distinct_hashes[old_ends_ms > new_end_ms]
        if len(earlier_hashes) and not may_shorten:
            raise ListConflictError(
                f"this {field} is already on the {kind} list with a later end; "
                "only an admin can shorten that"
            )
        changed_count = len(later_hashes) + len(earlier_hashes)
        added_count = int(np.count_nonzero(old_ends_ms <= min(now_ms, new_end_ms - 1)))
        counts = AdditionCounts(
            added=added_count,
            extended=len(later_hashes) - added_count,
            shortened=len(earlier_hashes),
            unchanged=len(distinct_hashes) - changed_count,
        )
        if not changed_count:
            return {}
        note = ListNote(kind, field, True, until_ms, now_ms, actor, reason)
        # A shortening must outlive the entries that it overrides, or their ends would apply again.
        latest_end_ms = int(old_ends_ms.max())
        shortening_expires_ms = latest_end_ms if latest_end_ms < NO_EXPIRY_MS else None
        return (
            _build_audit_entry(note, changed_count, changed_count - added_count)
            | _build_chunk_entries(note, later_hashes, until_ms)
            | _build_chunk_entries(note, earlier_hashes, shortening_expires_ms, replaces_end=True)
        )

    config_map.update(build_puts)
    return counts


def _reject_blocked_values(block_list: HashList, hashes: HashArray, now_ms: int) -> None:
    blocked_indices = np.flatnonzero(block_list.contains(hashes, now_ms))
    if not len(blocked_indices):
        return
    subject = f"value {blocked_indices[0] + 1:,}" if len(hashes) > 1 else "this value"
    others = f", like {len(blocked_indices) - 1:,} more" if len(blocked_indices) > 1 else ""
    raise ListConflictError(
        f"{subject} is on the block list{others}, and a block wins over an allow, so nothing "
        "was changed; remove the block first"
    )


def remove_values(
    config_map: ReplicatedMap,
    kind: ListKind,
    field: str,
    hashes: HashArray,
    actor: str,
    reason: str | None,
) -> int:
    """Remove `hashes` from the `kind` list, and return how many of them were on it."""
    hashes = listed_hashes = np.unique(hashes).astype(HASH_DTYPE)

    def build_puts(now_ms: int) -> dict[str, Put]:
        nonlocal listed_hashes
        listed_hashes = hashes[get_lists(config_map)[kind].contains(hashes, now_ms)]
        note = ListNote(kind, field, False, None, now_ms, actor, reason)
        return (
            _build_audit_entry(note, len(listed_hashes))
            | _build_chunk_entries(note, listed_hashes, None)
            if len(listed_hashes)
            else {}
        )

    config_map.update(build_puts)
    return len(listed_hashes)


def _build_audit_entry(note: ListNote, count: int, new_end_count: int = 0) -> dict[str, Put]:
    summary = f"{count:,} {note.field} on the {note.kind} list"
    if new_end_count:
        summary += f" ({new_end_count:,} already on it, with a new end)"
    before, after = (None, summary) if note.added else (summary, None)
    return build_change_entry(Change(note.at_ms, note.who, "list", before, after, note.reason))


def _build_chunk_entries(
    note: ListNote, hashes: HashArray, expires_ms: int | None, replaces_end: bool = False
) -> dict[str, Put]:
    slices = (
        hashes[start : start + _HASHES_PER_ENTRY]
        for start in range(0, len(hashes), _HASHES_PER_ENTRY)
    )
    return {
        f"list:{secrets.token_hex(8)}": Put(
            _ListChunk(note, hash_slice.tobytes(), replaces_end), expires_ms
        )
        for hash_slice in slices
    }


def _get_operation(chunk: _ListChunk) -> tuple[bool, int | None]:
    """Return a key that is equal for consecutive chunks that can be applied together."""
    return chunk.note.added, chunk.note.until_ms if chunk.replaces_end else None


class ListIndex:
    """An in-memory index of both lists, updated incrementally from `config_map`."""

    def __init__(self, config_map: ReplicatedMap) -> None:
        self._config_map = config_map
        self._generation = -1
        self._applied_end_times: dict[str, int] = {}  # By chunk key, in applied order.
        self._lists = dict.fromkeys(LIST_KINDS, HashList.make_empty())
        self._fields: set[str] = set()  # The fields of all applied chunks.
        self._active_lists: tuple[int, dict[ListKind, HashList]] = (-1, {})  # Cached.
        self._lock = threading.Lock()

    def __getitem__(self, kind: ListKind) -> HashList:
        with self._lock:
            if self._generation != (generation := self._config_map.generation):
                self._apply_new_chunks()
                self._generation = generation
            return self._lists[kind]

    def count_values(self, now_ms: int) -> dict[ListKind, int]:
        """Count the values that have an effect, which are those of the active fields."""
        return {
            kind: values.count_active(now_ms) for kind, values in self._get_active_lists().items()
        }

    def count_inactive_values(self, now_ms: int) -> int:
        """Count the values of fields that the active policy does not name."""
        stored_count = sum(self[kind].count_active(now_ms) for kind in LIST_KINDS)
        return stored_count - sum(self.count_values(now_ms).values())

    def find_list(self, value_hash: HashArray, now_ms: int) -> ListKind | None:
        """Return the list that applies to `value_hash`. The block list takes precedence."""
        return next(
            (kind for kind in LIST_KINDS[::-1] if self[kind].contains(value_hash, now_ms)[0]), None
        )

    def look_up(self, value_hash: HashArray, now_ms: int) -> LookUp:
        chunks = self._config_map.get_by_prefix("list:", _ListChunk).values()
        notes = [chunk.note for chunk in chunks if value_hash[0] in chunk.array]
        kind = self.find_list(value_hash, now_ms)
        if kind is None or not self._get_active_lists()[kind].contains(value_hash, now_ms)[0]:
            return LookUp(None, notes)
        end_ms = int(self[kind].get_end_times_ms(value_hash)[0])
        return LookUp(kind, notes, end_ms if end_ms < NO_EXPIRY_MS else None)

    def _get_active_lists(self) -> dict[ListKind, HashList]:
        generation, lists = self._active_lists
        if generation == self._config_map.generation:
            return lists
        generation = self._config_map.generation
        lists = {kind: self[kind] for kind in LIST_KINDS}
        if dropped_fields := self._fields.difference(get_active_fields(self._config_map)):
            chunks = self._config_map.get_by_prefix("list:", _ListChunk).values()
            if hashes := [chunk.array for chunk in chunks if chunk.note.field in dropped_fields]:
                lists = {kind: values.remove(hashes) for kind, values in lists.items()}
        self._active_lists = (generation, lists)
        return lists

    def _apply_new_chunks(self) -> None:
        stored = self._config_map.get_by_prefix("list:", msgspec.Raw)
        if expired_end_times := [
            self._applied_end_times.pop(key)
            for key in self._applied_end_times.keys() - stored.keys()
        ]:
            self._lists = {
                kind: hash_list.drop_expired(max(expired_end_times))
                for kind, hash_list in self._lists.items()
            }
        keys = list(stored)
        if keys[: len(self._applied_end_times)] != list(
            self._applied_end_times
        ):  # A chunk arrived out of order.
            self._applied_end_times = {}
            self._lists = dict.fromkeys(LIST_KINDS, HashList.make_empty())
        new_chunks = {
            key: _decode_chunk(stored[key]) for key in keys[len(self._applied_end_times) :]
        }
        for kind in LIST_KINDS:
            kind_chunks = (chunk for chunk in new_chunks.values() if chunk.note.kind == kind)
            for (added, replacing_end_ms), run in groupby(kind_chunks, _get_operation):
                chunks = [(chunk.array, chunk.note.until_ms or NO_EXPIRY_MS) for chunk in run]
                if replacing_end_ms or not added:
                    self._lists[kind] = self._lists[kind].remove(hashes for hashes, _ in chunks)
                if added:
                    self._lists[kind] = self._lists[kind].add(chunks)
        self._fields = self._fields | {chunk.note.field for chunk in new_chunks.values()}
        self._applied_end_times |= {
            key: chunk.note.until_ms or 0 for key, chunk in new_chunks.items()
        }
