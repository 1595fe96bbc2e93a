"""Reads the selected fields of a batch of Avro values with NumPy.

Each value has its own read position, which only advances. A row is accepted only if its position
finishes exactly at the end of its value, so it cannot depend on a neighbour's bytes. All other rows
are left to fastavro: invalid values, long collections and recursive records.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from triage.arrays import IntArray
from worker.kafka.serde import avro
from worker.kafka.serde.avro import Schema
from worker.kafka.serde.projection import PathColumns, Projection, assign_rows, is_unambiguous_epoch
from worker.kafka.serde.row_types import KeyPath, get_value

_MIN_VECTORIZED_ROWS = 64  # Below this, fastavro is faster.
_MAX_ITEM_SCANS = 512  # Per batch: each collection item costs one pass over its rows.
_INVALID = 1 << 40  # A position beyond any buffer.
_FIXED_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_INTEGER_TYPES = ("int", "long", "enum")
_COMPOUND_TYPES = ("record", "error", "array", "map")

type _ValueReaderFactory = Callable[[Schema, frozenset[KeyPath]], Callable[[bytes], Any]]


class AvroReader:
    """The `SchemaReader` of a parsed `schema`, whose named types are in `named_schemas`."""

    def __init__(self, schema: Schema, named_schemas: dict[str, Schema]) -> None:
        self._schema = schema
        self._named_schemas = named_schemas
        self._value_readers: dict[tuple[int, frozenset[KeyPath]], Callable[[bytes], Any]] = {}
        self._read_all_fields = avro.create_value_reader(
            schema, named_schemas, avro.ALL_FIELDS, strict=False
        )

    def read_record(self, value: bytes, offset: int) -> Any:
        return self._read_all_fields(value[offset:])

    def read_columns(
        self, values: list[bytes], offset: int, projection: Projection
    ) -> tuple[PathColumns, list[int]]:
        columns: PathColumns = {}
        remaining_rows = list(range(len(values)))
        if len(values) >= _MIN_VECTORIZED_ROWS:
            scanner = _BatchScanner(values, self._named_schemas, self._get_value_reader)
            columns, remaining_rows = scanner.read_columns(self._schema, offset, projection)
        read_value = self._get_value_reader(self._schema, projection.key_paths)
        records: dict[int, Any] = {}
        for row in remaining_rows:
            try:
                record = read_value(values[row][offset:])
            except Exception:  # The exception types vary, and quote the message.
                continue
            if isinstance(record, dict):
                records[row] = record
        if records:
            record_columns = {
                key_path: [get_value(record, key_path) for record in records.values()]
                for key_path in projection.key_paths
            }
            assign_rows(columns, len(values), records, record_columns)
        return columns, [row for row in remaining_rows if row not in records]

    def _get_value_reader(
        self, schema: Schema, key_paths: frozenset[KeyPath]
    ) -> Callable[[bytes], Any]:
        key = (id(schema), key_paths)
        if key not in self._value_readers:
            reader = avro.create_value_reader(schema, self._named_schemas, key_paths)
            self._value_readers[key] = reader
        return self._value_readers[key]


@dataclass(frozen=True, slots=True)
class _Span:
    """The byte ranges of the field at `path` in `rows`. `key_paths` are relative to `path`.

    For an integer type, `starts` has the decoded values instead.
    """

    schema: Schema
    path: KeyPath
    key_paths: frozenset[KeyPath]
    rows: IntArray
    starts: IntArray
    stops: IntArray


class _BatchScanner:
    def __init__(
        self,
        values: list[bytes],
        named_schemas: dict[str, Schema],
        get_value_reader: _ValueReaderFactory,
    ) -> None:
        self._named_schemas = named_schemas
        self._get_value_reader = get_value_reader
        self._lengths = np.fromiter(map(len, values), np.int64, len(values))
        self._buffer = b"".join([*values, bytes(8)])  # A read beyond the values gets zeros.
        self._bytes = np.frombuffer(self._buffer, np.uint8)
        self._spans: list[_Span] = []
        self._enclosing_names: set[str] = set()
        self._remaining_item_scans = _MAX_ITEM_SCANS

    def read_columns(
        self, schema: Schema, offset: int, projection: Projection
    ) -> tuple[PathColumns, list[int]]:
        """Return the columns, and the rows that were not read."""
        row_count = len(self._lengths)
        all_rows = np.arange(row_count)
        ends = self._lengths.cumsum()
        starts = ends - self._lengths + offset
        valid_mask = self._scan(schema, all_rows, starts, (), projection.key_paths) == ends
        columns: PathColumns = {}
        for span in self._spans:
            mask = valid_mask[span.rows]
            try:
                span_columns = self._decode_span(
                    span, span.starts[mask], span.stops[mask], span.path == projection.time_path
                )
            except Exception:  # A selected value is invalid; fastavro finds its row.
                return {}, all_rows.tolist()
            assign_rows(columns, row_count, span.rows[mask].data, span_columns)
        return columns, all_rows[~valid_mask].tolist()

    def _scan(
        self,
        schema: Schema,
        rows: IntArray,
        starts: IntArray,
        path: KeyPath,
        key_paths: frozenset[KeyPath],
    ) -> IntArray:
        """Return the positions after the values at `starts`, and record the selected spans."""
        schema = avro.resolve_schema(schema, self._named_schemas)
        if isinstance(schema, list):
            indices, starts = self._read_integers(starts)
            stops = np.full_like(starts, _INVALID)
            for index, branch in enumerate(schema):
                if len(subset := (indices == index).nonzero()[0]):
                    stops[subset] = self._scan(
                        branch, rows[subset], starts[subset], path, key_paths
                    )
            return stops
        type_name = schema["type"]
        if key_paths and not path and type_name != "record":
            return starts + _INVALID
        if type_name in ("record", "error"):
            if () not in key_paths:
                return self._scan_record(schema, rows, starts, path, key_paths)
            stops = self._scan_record(schema, rows, starts, path, frozenset())
        elif type_name in ("array", "map"):
            stops = self._skip_collection(schema, rows, starts)
        elif type_name in _INTEGER_TYPES:
            starts, stops = self._read_integers(starts)
        elif type_name in ("string", "bytes"):
            lengths, starts = self._read_integers(starts)
            stops = starts + _clip_sizes(lengths)
        else:
            stops = starts + _get_fixed_size(schema)
        if () in key_paths or (key_paths and type_name in _COMPOUND_TYPES):
            self._spans.append(_Span(schema, path, key_paths, rows, starts, stops))
        return stops

    def _scan_record(
        self,
        schema: Schema,
        rows: IntArray,
        positions: IntArray,
        path: KeyPath,
        key_paths: frozenset[KeyPath],
    ) -> IntArray:
        if schema["name"] in self._enclosing_names:
            return positions + _INVALID
        self._enclosing_names.add(schema["name"])
        for field in schema["fields"]:
            name = field["name"]
            child_paths = _get_child_paths(key_paths, name)
            positions = self._scan(field["type"], rows, positions, (*path, name), child_paths)
        self._enclosing_names.remove(schema["name"])
        return positions

    def _skip_collection(self, schema: Schema, rows: IntArray, starts: IntArray) -> IntArray:
        """Skip one block of items and the terminator. Writers rarely produce more blocks."""
        counts, positions = self._read_integers(starts)
        item_schemas = [schema["items"]] if "items" in schema else ["string", schema["values"]]
        if item_schemas in (["float"], ["double"]):
            positions += _clip_sizes(counts) * _FIXED_SIZES[item_schemas[0]]
        else:
            positions[(counts < 0) | (counts > self._remaining_item_scans)] = _INVALID
            item_index = 0
            while len(subset := ((counts > item_index) & (positions < _INVALID)).nonzero()[0]):
                item_index += 1
                self._remaining_item_scans -= 1
                for item_schema in item_schemas:
                    positions[subset] = self._scan(
                        item_schema, rows[subset], positions[subset], (), frozenset()
                    )
        terminators = self._bytes.take(positions, mode="clip")
        return np.where(counts == 0, positions, np.where(terminators, _INVALID, positions + 1))

    def _read_integers(self, starts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the zigzag varints at `starts`, and the positions after them."""
        current_bytes = self._bytes.take(starts, mode="clip")
        encoded = (current_bytes & 127).astype(np.uint64)
        stops = starts + 1
        for shift in range(7, 70, 7):
            continues_mask = current_bytes > 127
            if not continues_mask.any():
                break
            current_bytes = self._bytes.take(stops, mode="clip") * continues_mask
            encoded |= (current_bytes & 127).astype(np.uint64) << shift
            stops += continues_mask
        else:
            stops[current_bytes > 1] = _INVALID  # More than 64 bits.
        magnitudes: IntArray = (encoded >> 1).view(np.int64)
        signs: IntArray = (encoded & 1).view(np.int64)
        return magnitudes ^ -signs, stops

    def _decode_span(
        self, span: _Span, starts: IntArray, stops: IntArray, allow_epoch: bool
    ) -> PathColumns:
        schema = span.schema
        if schema["type"] in _COMPOUND_TYPES:
            read_value = self._get_value_reader(schema, span.key_paths)
            values = list(map(read_value, _slice_ranges(self._buffer, starts, stops)))
            return {
                span.path + key_path: list(map(partial(get_value, key_path=key_path), values))
                for key_path in span.key_paths
            }
        if allow_epoch and (time_type := avro.get_time_type(schema)) and time_type[0].tzinfo:
            times_ms = starts // time_type[1]
            if is_unambiguous_epoch(times_ms):
                return {span.path: times_ms.tolist()}
        values = self._decode_primitives(schema, starts, stops)
        convert = avro.get_converter(schema)
        return {span.path: list(map(convert, values)) if convert else values}

    def _decode_primitives(self, schema: Schema, starts: IntArray, stops: IntArray) -> list[Any]:
        array: Any
        match schema["type"]:
            case "null":
                return [None] * len(starts)
            case "string":
                texts = _slice_ranges(self._buffer.decode("latin-1"), starts, stops)
                if "".join(texts).isascii():
                    return texts
                return list(map(bytes.decode, _slice_ranges(self._buffer, starts, stops)))
            case "bytes" | "fixed":
                return _slice_ranges(self._buffer, starts, stops)
            case "boolean":
                array = self._bytes[starts] != 0
            case "float" | "double":
                size = _get_fixed_size(schema)
                array = sliding_window_view(self._bytes, size)[starts].view(f"<f{size}").ravel()
            case "enum":
                array = np.array(schema["symbols"], object)[_clip_sizes(starts)]
            case _:
                array = starts
        return list(array.tolist())


_get_child_paths = cache(avro.get_child_paths)


def _get_fixed_size(schema: Schema) -> int:
    return int(schema["size"]) if schema["type"] == "fixed" else _FIXED_SIZES[schema["type"]]


def _clip_sizes(sizes: IntArray) -> IntArray:
    """Replace negative and huge `sizes` by `_INVALID`."""
    return np.minimum(sizes.view(np.uint64), _INVALID).view(np.int64)


def _slice_ranges[T: (str, bytes)](buffer: T, starts: IntArray, stops: IntArray) -> list[T]:
    return [buffer[start:stop] for start, stop in zip(starts.data, stops.data)]
