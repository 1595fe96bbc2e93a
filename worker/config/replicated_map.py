"""A last-writer-wins map, replicated in memory, in Redis and on NAME.state."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping

import msgspec
lazy from confluent_kafka import Message

from worker.formats import reject_newer_format
from worker.redis.client import RedisClient, ScriptArgument
from worker.redis.keys import FORMAT

log = logging.getLogger(__name__)

BINDING_KEY = "binding"
"""The one key on NAME.state that is not an entry. `worker.identity` reads and writes it."""
_ENTRIES_PER_CALL = 50


class Entry(msgspec.Struct, omit_defaults=True):
    format: int
    stamp: int
    value: msgspec.Raw
    expires_ms: int | None = None


class Put(msgspec.Struct):
    """A value to write. At `expires_ms` it is deleted from every replica."""

    value: object
    expires_ms: int | None = None


class ReplicatedMap:
    """Only keys that pass `key_filter` are loaded, so a command can skip large entries."""

    def __init__(
        self, redis: RedisClient, key_filter: Callable[[str], bool] = lambda key: True
    ) -> None:
        self.redis = redis
        self.revision: str | None = None
        """The last revision read from Redis. It is random per write, so a data loss changes it."""
        self.generation = 0
        """Incremented whenever an entry changes in memory."""
        self._key_filter = key_filter
        self._entries: dict[str, Entry] = {}
        self._published_stamps: dict[str, int] = {}  # The stamps on NAME.state.
        self._lock = threading.RLock()

    def get[T](self, key: str, value_type: type[T]) -> T | None:
        entry = self._entries.get(key)
        if entry is None or bytes(entry.value) == b"null":
            return None
        return msgspec.json.decode(entry.value, type=value_type)

    def get_by_prefix[T](self, prefix: str, value_type: type[T]) -> dict[str, T]:
        """Return the values whose keys start with `prefix`, by key suffix, oldest first."""
        matching = [item for item in self._entries.copy().items() if item[0].startswith(prefix)]
        return {
            key.removeprefix(prefix): msgspec.json.decode(entry.value, type=value_type)
            for key, entry in sorted(matching, key=lambda item: item[1].stamp)
        }

    def sync(self) -> int:
        """Exchange newer entries with Redis, delete expired ones, and return Redis's time in ms."""
        with self._lock:
            while True:
                now_ms, revision, stamps = self._fetch_newer_entries()
                pending: dict[str, Entry | None] = {}
                for key, entry in list(self._entries.items()):
                    if entry.expires_ms and entry.expires_ms <= now_ms:
                        del self._entries[key]
                        self.generation += 1
                        pending[key] = None
                    elif entry.stamp > stamps.get(key, 0):
                        pending[key] = entry
                self.revision = revision
                if not pending:
                    return now_ms
                self._write(
                    {key: pending[key] for key in _sort_by_dependency(pending)[:_ENTRIES_PER_CALL]}
                )

    def sync_if_changed(self) -> None:
        revision = self.redis.redis.hget(self.redis.keys.meta, "revision") or b""
        if revision.decode() != self.revision:
            self.sync()

    def update(self, build_puts: Callable[[int], Mapping[str, Put]]) -> None:
        """Atomically write the entries that `build_puts(now_ms)` returns.

        After a concurrent write, `build_puts` is called again on the new state.
        """
        with self._lock:
            while puts := build_puts(now_ms := self.sync()):
                stamp = max([now_ms * 1000, *(entry.stamp + 1 for entry in self._entries.values())])
                entries = {
                    key: Entry(FORMAT, stamp, _encode_value(put.value), put.expires_ms)
                    for key, put in puts.items()
                }
                if self._write(entries):
                    return self._merge(entries.items())

    def add_marker(self, key: str, expires_ms: int) -> None:
        """Add `key`, which is never overwritten, in memory. This works without Redis.

        It is replicated by the next `sync` and `get_unpublished`. `get_stamp` tests for it.
        """
        with self._lock:
            self._merge([(key, Entry(FORMAT, 1, _encode_value(True), expires_ms))])
            self.revision = None  # Forces the next sync.

    def read(self, messages: list[Message]) -> None:
        """Merge `messages` from NAME.state."""
        for message in messages:
            key, value = (message.key() or b"").decode(errors="replace"), message.value()
            if value is None:
                self._published_stamps.pop(key, None)
            elif key != BINDING_KEY and (entry := _decode_entry(value, message.topic() or "")):
                with self._lock:
                    self._merge([(key, entry)])
                self._published_stamps[key] = entry.stamp

    def get_unpublished(self) -> dict[str, bytes | None]:
        """Return the records that NAME.state lacks. None is the tombstone of an expired entry."""
        published_stamps = self._published_stamps.copy()
        entries = self._entries.copy()
        newer = {
            key: entry
            for key, entry in entries.items()
            if entry.stamp > published_stamps.get(key, 0)
        }
        tombstones: dict[str, bytes | None] = dict.fromkeys(
            published_stamps.keys() - entries.keys()
        )
        return tombstones | {
            key: msgspec.json.encode(newer[key]) for key in _sort_by_dependency(newer)
        }

    def _fetch_newer_entries(self) -> tuple[int, str, dict[str, int]]:
        redis = self.redis
        stored_format, revision, now_ms, stamp_pairs = redis.run_script(
            "read_stamps", [redis.keys.meta, redis.keys.state[1]]
        )
        redis.check_format(stored_format or None)
        stamps = {
            key.decode(): int(stamp) for key, stamp in zip(stamp_pairs[::2], stamp_pairs[1::2])
        }
        newer = [
            key for key in stamps if self._key_filter(key) and stamps[key] > self.get_stamp(key)
        ]
        values: list[bytes | None] = []
        for start in range(0, len(newer), _ENTRIES_PER_CALL):
            values += redis.redis.hmget(
                redis.keys.state[0], newer[start : start + _ENTRIES_PER_CALL]
            )
        matching = (
            (key, value and _decode_entry(value, "Redis")) for key, value in zip(newer, values)
        )
        self._merge((key, entry) for key, entry in matching if entry)
        return int(now_ms), revision.decode(), stamps

    def get_stamp(self, key: str) -> int:
        """Return the write time of `key` in microseconds, or 0 if it has no entry."""
        return entry.stamp if (entry := self._entries.get(key)) else 0

    def _merge(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Merge in one step: readers take no lock, and must not see a partial change."""
        if newer := {key: entry for key, entry in entries if entry.stamp > self.get_stamp(key)}:
            self._entries.update(newer)
            self.generation += 1

    def _write(self, entries: Mapping[str, Entry | None]) -> bool:
        keys = self.redis.keys
        revision = secrets.token_hex(8)
        arguments: list[ScriptArgument] = [FORMAT, self.revision or "", revision]
        for key, entry in entries.items():
            arguments += (key, entry.stamp, msgspec.json.encode(entry)) if entry else (key, 0, "")
        if written := bool(
            self.redis.run_script("write_state", [keys.meta, *keys.state], arguments)
        ):
            self.revision = revision
        return written


def _sort_by_dependency(keys: Iterable[str]) -> list[str]:
    """Sort `keys` so that "policy:VERSION" is written before "policy", which refers to it."""
    return sorted(keys, key=lambda key: ":" not in key)


def _encode_value(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def _decode_entry(stored: bytes, source: str) -> Entry | None:
    reject_newer_format(stored, FORMAT, source)
    try:
        return msgspec.json.decode(stored, type=Entry)
    except ValueError, RecursionError:
        log.warning("ignoring a value in %s that is not a configuration entry", source)
        return None
