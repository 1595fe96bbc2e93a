"""Reads single Avro values with fastavro, converting only the fields at given key paths."""

import io
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import count
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from worker.kafka.serde.debezium import LOCAL_EPOCH, UNITS_PER_MS, convert_time
from worker.kafka.serde.row_types import KeyPath

type Schema = Any
"""A schema that fastavro has parsed: a type name, a list of union branches, or a dict."""

ALL_FIELDS = frozenset[KeyPath]({()})

_UTC_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME_TYPES = {  # The epoch, and the units per millisecond.
    "timestamp-millis": (_UTC_EPOCH, 1),
    "timestamp-micros": (_UTC_EPOCH, 1000),
    "local-timestamp-millis": (LOCAL_EPOCH, 1),
    "local-timestamp-micros": (LOCAL_EPOCH, 1000),
    "local-timestamp-nanos": (LOCAL_EPOCH, 1_000_000),
} | {name: (LOCAL_EPOCH, units_per_ms) for name, units_per_ms in UNITS_PER_MS.items()}
_CUSTOM_LOGICAL_TYPE = "fraud-triage"


def get_time_type(schema: Schema) -> tuple[datetime, int] | None:
    """Return the epoch and the units per millisecond, if `schema` is a timestamp."""
    if schema["type"] != "long":
        return None
    return _TIME_TYPES.get(schema.get("connect.name")) or _TIME_TYPES.get(schema.get("logicalType"))


def get_converter(schema: Schema) -> Callable[[Any], Any] | None:
    """Return the function that converts a raw value to the logical type of `schema`, if any."""
    if time_type := get_time_type(schema):
        epoch, units_per_ms = time_type
        return lambda value: convert_time(value, units_per_ms, epoch)
    read_logical: Any = LOGICAL_READERS.get(f"{schema['type']}-{schema.get('logicalType')}")
    if read_logical is None:
        return None

    def convert_value(value: Any) -> Any:
        try:
            return read_logical(value, schema, None)
        except ValueError:
            if isinstance(value, str):  # A malformed UUID is still usable as text.
                return value
            raise

    return convert_value


def _read_custom_type(value: Any, schema: Schema, _reader_schema: Schema) -> Any:
    try:
        return schema["convert"](value)
    except ValueError, OverflowError:
        if schema["strict"]:
            raise
        return value


for _type_name in ("int", "long", "string", "bytes", "fixed"):
    LOGICAL_READERS[f"{_type_name}-{_CUSTOM_LOGICAL_TYPE}"] = _read_custom_type


def get_child_paths(key_paths: frozenset[KeyPath], key: str | None) -> frozenset[KeyPath]:
    """Return the remainders of the `key_paths` that start with `key`, or with any key if None."""
    if () in key_paths:
        return ALL_FIELDS
    return frozenset(key_path[1:] for key_path in key_paths if key in (None, key_path[0]))


def resolve_schema(schema: Schema, named_schemas: dict[str, Schema]) -> Schema:
    """Return `schema` as a dict, or as a list for a union."""
    return named_schemas.get(schema, {"type": schema}) if isinstance(schema, str) else schema


def create_value_reader(
    schema: Schema,
    named_schemas: dict[str, Schema],
    key_paths: frozenset[KeyPath],
    *,
    strict: bool = True,
) -> Callable[[bytes], Any]:
    """Return a function that decodes one value. Only its fields at `key_paths` are meaningful.

    Unless `strict`, a value outside the range of its logical type is returned unconverted.
    """
    projector = _SchemaProjector(named_schemas, strict)
    projected = fastavro.parse_schema(projector.project(schema, key_paths))
    # The compiled reader overflows the stack on a deeply nested recursive record.
    read_avro = (_read_py if projector.is_recursive else fastavro).schemaless_reader

    def read_value(value: bytes) -> Any:
        body = io.BytesIO(value)
        result = read_avro(body, projected)
        if body.read(1):
            raise ValueError("trailing bytes after the value")
        return result

    return read_value


class _SchemaProjector:
    """Replaces each unselected type by one with the same encoding, whose decoding cannot fail."""

    def __init__(self, named_schemas: dict[str, Schema], strict: bool) -> None:
        self._strict = strict
        self.is_recursive = False
        self._named_schemas = named_schemas
        self._enclosing_names: dict[tuple[str, frozenset[KeyPath]], str] = {}
        self._unique_names = map("Type{}".format, count())

    def project(self, schema: Schema, key_paths: frozenset[KeyPath]) -> Schema:
        schema = resolve_schema(schema, self._named_schemas)
        if isinstance(schema, list):
            return [self.project(branch, key_paths) for branch in schema]
        match schema["type"]:
            case "record" | "error":
                return self._project_record(schema, key_paths)
            case "array" | "map" as type_name:
                key = "items" if type_name == "array" else "values"
                child = self.project(schema[key], get_child_paths(key_paths, None))
                if type_name == "map" and not key_paths:
                    return {"type": "array", "items": self._create_record(key="bytes", value=child)}
                return {"type": type_name, key: child}
            case "string" | "enum" as type_name if () not in key_paths:
                return "bytes" if type_name == "string" else "int"
        projected = {key: schema[key] for key in ("type", "size", "symbols") if key in schema}
        if "size" in schema or "symbols" in schema:
            projected["name"] = next(self._unique_names)
        if () in key_paths and (convert := get_converter(schema)):
            projected |= {
                "logicalType": _CUSTOM_LOGICAL_TYPE,
                "convert": convert,
                "strict": self._strict,
            }
        return projected

    def _project_record(self, schema: Schema, key_paths: frozenset[KeyPath]) -> Schema:
        key = (schema["name"], key_paths)
        if key in self._enclosing_names:
            self.is_recursive = True
            return self._enclosing_names[key]
        name = self._enclosing_names[key] = next(self._unique_names)
        fields = [
            {
                "name": field["name"],
                "type": self.project(field["type"], get_child_paths(key_paths, field["name"])),
            }
            for field in schema["fields"]
        ]
        del self._enclosing_names[key]
        return {"type": "record", "name": name, "fields": fields}

    def _create_record(self, **field_types: Schema) -> Schema:
        fields = [{"name": name, "type": field_type} for name, field_type in field_types.items()]
        return {"type": "record", "name": next(self._unique_names), "fields": fields}
