"""Decodes Kafka messages into columns, keeping only the fields that the policy names.

Plain JSON is decoded without a Python call per message. A message that fails on that fast path is
retried alone: a tombstone, the first occurrence of a field, or a Schema Registry value. Avro and
Protobuf values are then decoded together, one schema at a time.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, compress
from operator import itemgetter, not_
from typing import Any, cast

import msgspec
import numpy as np
from confluent_kafka import Message

from triage.arrays import IntArray
from triage.policy.schema import FIELDS, KAFKA_KEY, Policy
from triage.transactions.batch import Rejection
from worker.health import HealthMonitor
from worker.kafka import MAX_MESSAGE_BYTES
from worker.kafka.serde import debezium, nesting
from worker.kafka.serde.field_finder import FieldFinder
from worker.kafka.serde.projection import PathColumns, Projection, SchemaReader, assign_rows
from worker.kafka.serde.registry import (
    SCHEMA_HEADER,
    SCHEMA_MISMATCH,
    UNKNOWN_SCHEMA,
    ReaderLookup,
    RegistryUnavailableError,
    SchemaRegistry,
    get_frame,
)
from worker.kafka.serde.row_types import KeyPath, build_row_type, extract_column, get_key_paths
from worker.kafka.tracing import get_header_lists, get_headers

_TOO_DEEP = Rejection("too_deep", f"the message is nested more than {nesting.MAX_DEPTH} deep")
NOT_JSON = Rejection("not_json", "the message is not a JSON object")
_NO_RECORD = Rejection("schema", "the message's schema has no record where the policy looks")
NO_REGISTRY = Rejection(
    "schema", "the message looks framed for a Schema Registry; give --schema-registry"
)
_GLUE_FRAMING = Rejection(
    "schema",
    "the message is framed for the AWS Glue Schema Registry, which is not supported; "
    "send JSON, or use Confluent's wire format",
)
DEAD_LETTER_REASONS = (
    *FIELDS,
    "too_large",
    _TOO_DEEP.reason,
    NOT_JSON.reason,
    UNKNOWN_SCHEMA.reason,
)

_STRING_OR_NOT_FINITE = re.compile(rb"(%b)|-?(?:(NaN)|Infinity)" % nesting.STRING, re.DOTALL)
_GLUE_PREFIXES = (b"\x03\x00", b"\x03\x05")  # The version, then no compression or zlib.
_GLUE_FRAME_BYTES = 18
_decode_json_object = msgspec.json.Decoder(msgspec.defstruct("JsonObject", [])).decode
_CURRENCY_CANDIDATE = "@currency"  # The name and path of the column at `currency_key_path`.
_MAX_SAMPLE_BYTES = 1 << 16
_CHUNK_SIZE = 1000  # Messages per pass, so that they stay in the CPU cache.
_DECODE_ERRORS = (ValueError, TypeError, RecursionError)


@dataclass(frozen=True, slots=True)
class DecodedBatch:
    """Row i of `columns` comes from `messages[i]`."""

    messages: list[Message]
    columns: dict[str, list[Any]]
    unreadable: list[tuple[Message, Rejection]]
    tombstone_count: int

    def get_record_times_ms(self, default_ms: int) -> IntArray:
        times = np.array([time for _, time in map(Message.timestamp, self.messages)], np.int64)
        return np.where(times > 0, times, default_ms)


@dataclass(frozen=True, slots=True)
class _BinaryGroup:
    """The Avro or Protobuf `values` of one schema, and their `indices` in the chunk."""

    reader: SchemaReader
    indices: list[int]
    values: list[bytes]


@dataclass(frozen=True, slots=True)
class _BinaryValue:
    reader: SchemaReader
    frame: bytes
    value: bytes


class _ConnectKey(msgspec.Struct):
    """A key from Kafka Connect's JsonConverter with `schemas.enable=true`."""

    schema: Any
    payload: str | int


_decode_json_key = msgspec.json.Decoder(str | _ConnectKey).decode


class BatchDecoder:
    """If the registry is unavailable, waits if `lifecycle` is given, else raises `ServiceError`."""

    def __init__(
        self,
        policy: Policy,
        registry: SchemaRegistry | None = None,
        health: HealthMonitor | None = None,
        max_bytes: int = MAX_MESSAGE_BYTES,
    ) -> None:
        self._registry = registry
        self._health = health
        self._max_bytes = max_bytes
        self._policy = policy
        self.field_finder = FieldFinder(policy)
        root_key, *time_keys = policy.input.timestamp.split(".")
        has_local_payload = root_key == "payload" and policy.input.timezone != "UTC"
        self._payload_time_path = tuple(time_keys) if has_local_payload else ()
        self._build_decoders()

    def _build_decoders(self) -> None:
        """Build the row types and the projection for the spellings in `field_finder`."""
        self._paths = self._policy.paths
        self._key_paths = dict(self.field_finder.key_paths)
        if currency_key_path := self.field_finder.currency_key_path:
            self._paths[_CURRENCY_CANDIDATE] = _CURRENCY_CANDIDATE
            self._key_paths[_CURRENCY_CANDIDATE] = [currency_key_path]
        self._projection = Projection.from_policy(self._policy, self._key_paths)
        self._row_type, self._attributes = build_row_type(
            key_path for key_paths in self._key_paths.values() for key_path in key_paths
        )
        self._decode_any: Callable[[bytes], Any] = msgspec.json.Decoder(self._row_type).decode
        self._set_absent_paths({path for path, (_, keys) in self._attributes.items() if not keys})

    def __call__(self, messages: list[Message]) -> DecodedBatch:
        batch = self._decode_batch(messages)
        if self._search_sample(batch.messages):
            self._build_decoders()
            batch = self._decode_batch(messages)
        self.field_finder.record_columns(batch.columns)
        candidates = batch.columns.pop(_CURRENCY_CANDIDATE, None)
        if candidates and "currency" in self.field_finder.missing_paths:
            return self._reject_misspelt_currency(batch, candidates)
        return batch

    def _search_sample(self, messages: list[Message]) -> bool:
        """Pass a sample of `messages` to `field_finder`. Return whether it found a new key."""
        if not (sample_count := self.field_finder.acquire_sample_count(len(messages))):
            return False
        has_new_key = False
        deserialize_framed = self._registry.read if self._registry else lambda *_: NO_REGISTRY
        for index in range(sample_count):
            message = messages[index * len(messages) // sample_count]
            if index and len(message) > _MAX_SAMPLE_BYTES:
                continue
            with suppress(*_DECODE_ERRORS, RegistryUnavailableError):
                record = unwrap_message(message, deserialize_framed, self._max_bytes)
                if isinstance(record, bytes):
                    record = msgspec.json.decode(record)
                if isinstance(record, dict):
                    has_new_key |= self.field_finder.search_record(record)
        return has_new_key

    def _reject_misspelt_currency(self, batch: DecodedBatch, candidates: list[Any]) -> DecodedBatch:
        """Reject the rows with a value in `candidates`, which the default currency may misprice."""
        candidate_path = ".".join(self._key_paths[_CURRENCY_CANDIDATE][0])
        rejection = Rejection(
            "currency",
            f"{self._policy.input.currency} is in no message, but this one has {candidate_path}; "
            "correct [input] currency",
        )
        kept_mask = [value is None for value in candidates]
        rejected = compress(batch.messages, map(not_, kept_mask))
        return DecodedBatch(
            list(compress(batch.messages, kept_mask)),
            {name: list(compress(values, kept_mask)) for name, values in batch.columns.items()},
            [*batch.unreadable, *((message, rejection) for message in rejected)],
            batch.tombstone_count,
        )

    def _decode_batch(self, messages: list[Message]) -> DecodedBatch:
        batch = self._decode_chunk(messages[:_CHUNK_SIZE])
        for start in range(_CHUNK_SIZE, len(messages), _CHUNK_SIZE):
            chunk = self._decode_chunk(messages[start : start + _CHUNK_SIZE])
            batch.messages.extend(chunk.messages)
            batch.unreadable.extend(chunk.unreadable)
            for name, values in chunk.columns.items():
                batch.columns[name] += values
            batch = replace(batch, tombstone_count=batch.tombstone_count + chunk.tombstone_count)
        return batch

    def _decode_chunk(self, messages: list[Message]) -> DecodedBatch:
        values = cast("list[bytes]", list(map(Message.value, messages)))
        failures: dict[int, Rejection | None] = {}
        path_columns: PathColumns = {}
        groups = self._group_by_prefix(messages, values)
        if not groups:
            rows, failures = self._decode_rows(messages, values, groups)
            path_columns = {
                key_path: extract_column(rows, attribute)
                for key_path, attribute in self._attributes.items()
                if key_path not in self._absent_paths
            }
        for frame, group in groups.items():
            group_columns, invalid_rows = group.reader.read_columns(
                group.values, len(frame), self._projection
            )
            assign_rows(path_columns, len(messages), group.indices, group_columns)
            failures |= {group.indices[row]: SCHEMA_MISMATCH for row in invalid_rows}
        unreadable = [
            (messages[index], rejection)
            for index, rejection in sorted(failures.items())
            if rejection
        ]
        if failures:
            kept_mask = [index not in failures for index in range(len(messages))]
            messages = list(compress(messages, kept_mask))
            for key_path, column in path_columns.items():
                path_columns[key_path] = list(compress(column, kept_mask))
        columns = {
            name: _decode_keys(messages)
            if path == KAFKA_KEY
            else self._build_column(path_columns, path, len(messages))
            for name, path in self._paths.items()
        }
        if self._payload_time_path:
            json_values = (_normalize_json(message.value() or b"") for message in messages)
            debezium.localize_times(columns["timestamp"], json_values, self._payload_time_path)
        return DecodedBatch(messages, columns, unreadable, len(failures) - len(unreadable))

    def _group_by_prefix(
        self, messages: list[Message], values: list[bytes]
    ) -> dict[bytes, _BinaryGroup]:
        """Group `values` by frame if all are Avro or Protobuf with a schema ID; else return {}."""
        if not (self._registry and values and values[0] and values[0][0] == 0 and all(values)):
            return {}
        header_names = map(itemgetter(0), chain.from_iterable(get_header_lists(messages)))
        if max(map(len, values)) > self._max_bytes or SCHEMA_HEADER in header_names:
            return {}
        prefixes = list(map(itemgetter(slice(5)), values))
        groups: dict[bytes, _BinaryGroup] = {}
        for prefix in set(prefixes):
            reader = get_frame(prefix) and self._wait_for_reader(prefix, messages[0].topic())
            if reader is None or isinstance(reader, Rejection | str | bytes):
                return {}
            groups[prefix] = _BinaryGroup(reader, [], [])
        for prefix, group in groups.items():
            mask = [True] * len(values) if len(groups) == 1 else list(map(prefix.__eq__, prefixes))
            group.indices.extend(compress(range(len(values)), mask))
            group.values.extend(compress(values, mask))
        return groups

    def _decode_rows(
        self, messages: list[Message], values: list[bytes], groups: dict[bytes, _BinaryGroup]
    ) -> tuple[list[Any], dict[int, Rejection | None]]:
        """Return a row per message, and the failures by index. Add binary values to `groups`.

        A failed or binary value has an empty row.
        Values are decoded separately: concatenated, two malformed ones could form a valid one.
        """
        if max(map(len, messages), default=0) > min(nesting.SURELY_SHALLOW_BYTES, self._max_bytes):
            values = [value if value and len(value) <= self._max_bytes else b"" for value in values]
            for index in nesting.find_depth_candidates(values):
                values[index] = b""
        rows: list[Any] = []
        failures: dict[int, Rejection | None] = {}
        retried_rows: list[Any] = []
        remaining = iter(values)
        empty_row = self._row_type()
        while len(rows) < len(values):
            try:
                rows.extend(map(self._decode_fast, remaining))
            except _DECODE_ERRORS:
                index = len(rows)
                row = self._retry_decoding(messages[index])
                if isinstance(row, self._row_type):
                    rows.append(row)
                    retried_rows.append(row)
                    if len(retried_rows).bit_count() == 1:  # Rarely: all framed JSON is retried.
                        self._update_absent_paths(retried_rows[-1:])
                    continue
                rows.append(empty_row)
                if isinstance(row, _BinaryValue):
                    group = groups.setdefault(row.frame, _BinaryGroup(row.reader, [], []))
                    group.indices.append(index)
                    group.values.append(row.value)
                else:
                    failures[index] = row
        self._update_absent_paths(retried_rows)
        return rows, failures

    def _retry_decoding(self, message: Message) -> Any:
        """Return a row, a `_BinaryValue`, a `Rejection`, or None for a tombstone."""
        payload = unwrap_message(message, self._deserialize_framed, self._max_bytes)
        if not isinstance(payload, bytes):
            return payload
        try:
            return self._decode_any(payload)
        except msgspec.ValidationError:
            return (
                self._find_out_of_range_field(payload) if payload.lstrip()[:1] == b"{" else NOT_JSON
            )
        except _DECODE_ERRORS:
            return NOT_JSON

    def _find_out_of_range_field(self, value: bytes) -> Rejection:
        """Decode the JSON object `value` one field at a time, and reject the field that fails."""
        for name in FIELDS:
            try:
                _create_field_decoder(self._paths[name]).decode(value)
            except msgspec.ValidationError:
                return Rejection(name, f"{self._paths[name]} is out of range")
            except _DECODE_ERRORS:
                continue
        return NOT_JSON

    def _deserialize_framed(self, frame: bytes, value: bytes, topic: str | None) -> Any:
        reader = self._wait_for_reader(frame, topic)
        if isinstance(reader, Rejection):
            return reader
        return (
            value[len(frame) :] if isinstance(reader, str) else _BinaryValue(reader, frame, value)
        )

    def _wait_for_reader(self, frame: bytes, topic: str | None) -> ReaderLookup:
        if self._registry is None:
            return NO_REGISTRY
        while True:
            try:
                reader = self._registry.get_reader(frame, topic)
            except RegistryUnavailableError as error:
                if self._health is None:
                    raise
                self._health.report_outage("schema_registry", error)
                self._health.sleep(1)
            else:
                if self._health:
                    self._health.report_recovery("schema_registry")
                return reader

    def _update_absent_paths(self, rows: list[Any]) -> None:
        present_paths = {
            key_path
            for key_path in (self._absent_paths if rows else ())
            if extract_column(rows, self._attributes[key_path]).count(None) < len(rows)
        }
        if present_paths:
            self._set_absent_paths(self._absent_paths - present_paths)

    def _set_absent_paths(self, key_paths: set[KeyPath]) -> None:
        """Make the fast path fail on a value at `key_paths`, whose columns are then skipped."""
        self._absent_paths = key_paths
        row_type, _ = build_row_type(self._attributes, key_paths)
        self._decode_fast: Callable[[bytes], Any] = msgspec.json.Decoder(row_type).decode

    def _build_column(self, path_columns: PathColumns, path: str, row_count: int) -> list[Any]:
        columns = list(filter(None, map(path_columns.get, self._key_paths[path])))
        if len(columns) < 2:  # A copy, because two names may share `path` and are extended apart.
            return columns[0].copy() if columns else [None] * row_count
        values = columns[0]
        for fallbacks in columns[1:]:
            values = [other if value is None else value for value, other in zip(values, fallbacks)]
        return values


@cache
def _create_field_decoder(path: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(build_row_type(get_key_paths(path))[0])


def unwrap_message(
    message: Message, deserialize_framed: Callable[[bytes, bytes, str | None], Any], max_bytes: int
) -> Any:
    """Return JSON bytes, a schema's Python objects, a `Rejection`, or None for a tombstone."""
    if (value := message.value()) is None:
        return None
    if len(value) > max_bytes:
        return Rejection("too_large", f"the message is over --max-message-bytes, {max_bytes:,}")
    # Stream processors copy headers to their output, so plain JSON may have a stale frame.
    if (header := dict(get_headers(message)).get(SCHEMA_HEADER)) and not _is_json_object(value):
        value = header + value
    if value.startswith(_GLUE_PREFIXES) and len(value) >= _GLUE_FRAME_BYTES:
        return _GLUE_FRAMING
    if (frame := get_frame(value)) and not isinstance(
        value := deserialize_framed(frame, value, message.topic()), bytes
    ):
        return _NO_RECORD if value is None else value
    if len(value) > nesting.MAX_DEPTH and nesting.is_too_deep(value):
        return _TOO_DEEP
    return _normalize_json(value)


def _is_json_object(value: bytes) -> bool:
    try:
        _decode_json_object(_normalize_json(value))
    except _DECODE_ERRORS:
        return False
    return True


def _normalize_json(value: bytes) -> bytes:
    if b"NaN" in value or b"Infinity" in value:  # Python and Java write these.
        value = _STRING_OR_NOT_FINITE.sub(
            lambda match: match[1] or (b"null" if match[2] else b'"Infinity"'), value
        )
    return value.removeprefix(b"\xef\xbb\xbf")


def decode_key(key: bytes | None) -> str | None:
    """Return `key` as text, or None if it is not printable, as a Java long often is.

    Kafka Connect's JSON string, with or without its schema envelope, is unwrapped.
    """
    try:
        text = key.decode() if key else None
    except UnicodeDecodeError:
        return None
    if text and text.startswith(('"', '{"schema"')):
        with suppress(*_DECODE_ERRORS):
            decoded = _decode_json_key(text)
            text = decoded if isinstance(decoded, str) else str(decoded.payload)
    return text if text and text.isprintable() else None


def _decode_keys(messages: list[Message]) -> list[str | None]:
    return list(map(decode_key, map(Message.key, messages)))
