"""Reads the selected fields of Protobuf values, with the results of Protobuf's JSON mapping."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import compress, repeat
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

import numpy as np
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor

from triage.arrays import FloatArray
from worker.kafka.serde.projection import PathColumns, Projection, assign_rows, is_unambiguous_epoch
from worker.kafka.serde.protobuf_defaults import get_default
from worker.kafka.serde.row_types import KeyPath, get_value

_WELL_KNOWN_PACKAGE = "google.protobuf"


class ProtobufReader:
    """The `SchemaReader` of the message types in `file`, a `FileDescriptor`."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._get_descriptor = cache(self._find_descriptor)
        self._get_projected_class = cache(_create_projected_class)

    def read_record(self, value: bytes, offset: int) -> Any:
        type_prefix = _get_type_prefix(value, offset)
        message_class = message_factory.GetMessageClass(self._get_descriptor(type_prefix[offset:]))
        return _convert_readable_fields(message_class.FromString(value[len(type_prefix) :]))

    def read_columns(
        self, values: list[bytes], offset: int, projection: Projection
    ) -> tuple[PathColumns, list[int]]:
        try:
            type_prefix = _get_type_prefix(values[0], offset)
            if all(map(bytes.startswith, values, repeat(type_prefix))):
                descriptor = self._get_descriptor(type_prefix[offset:])
                message_class = self._get_projected_class(descriptor, projection.key_paths)
                bodies = map(itemgetter(slice(len(type_prefix), None)), values)
                messages = list(map(message_class.FromString, bodies))
                return {
                    key_path: _read_column(messages, key_path, 0, projection)
                    for key_path in projection.key_paths
                    if key_path[0] in descriptor.fields_by_name
                }, []
        except Exception:  # The exception types vary, and quote the message.
            if len(values) == 1:
                return {}, [0]
        columns: PathColumns = {}
        invalid_rows: list[int] = []
        for rows in _partition_rows(values, offset):
            subset = self.read_columns([values[row] for row in rows], offset, projection)
            assign_rows(columns, len(values), rows, subset[0])
            invalid_rows += [rows[index] for index in subset[1]]
        return columns, invalid_rows

    def _find_descriptor(self, encoded_indexes: bytes) -> Any:
        first_index, *nested_indexes = SchemaId._read_index_array(io.BytesIO(encoded_indexes))
        if min([first_index, *nested_indexes]) < 0:
            raise IndexError("negative message index")
        name = _copy_file_proto(self._file).message_type[first_index].name
        descriptor = self._file.message_types_by_name[name]
        for index in nested_indexes:
            descriptor = descriptor.nested_types[index]
        return descriptor


def _get_type_prefix(value: bytes, offset: int) -> bytes:
    """Return the frame of `value`, and the message indexes that follow it."""
    body = io.BytesIO(value)
    body.seek(offset)
    SchemaId._read_index_array(body)
    return value[: body.tell()]


def _partition_rows(values: list[bytes], offset: int) -> list[list[int]]:
    """Split the rows by message type or, to isolate an invalid value, into two halves."""
    groups: dict[bytes, list[int]] = {}
    for row, value in enumerate(values):
        index_count = (value[offset : offset + 1] or b"\0")[0] // 2
        groups.setdefault(value[: offset + 1 + index_count], []).append(row)
    if len(groups) > 1:
        return list(groups.values())
    middle = len(values) // 2
    return [list(range(middle)), list(range(middle, len(values)))]


def _read_column(
    messages: list[Any], key_path: KeyPath, depth: int, projection: Projection
) -> list[Any]:
    """Return the value at `key_path[depth:]` in each of `messages`."""
    field = messages[0].DESCRIPTOR.fields_by_name.get(key_path[depth])
    is_leaf = depth + 1 == len(key_path)
    if field is None or not (is_leaf or field.is_repeated or field.message_type):
        return [None] * len(messages)
    if field.is_repeated and is_leaf:
        return [_convert_field(message, field) for message in messages]
    default = None
    if is_leaf:
        default = get_default(field, ".".join(key_path), projection.default_paths)
    if field.is_repeated:
        depth += 1
        items = _get_items(map(attrgetter(field.name), messages), field, key_path[depth])
        present_mask = [item is not None for item in items]
        values = list(compress(items, present_mask))
        field = field.message_type.fields_by_name["value"] if _is_map(field) else field
        if depth + 1 < len(key_path) and not field.message_type:
            return [None] * len(messages)
    elif field.message_type or field.has_default_value:
        present_mask = list(map(methodcaller("HasField", field.name), messages))
        values = list(map(attrgetter(field.name), compress(messages, present_mask)))
    else:
        values = list(map(attrgetter(field.name), messages))
        present_mask = []
        if not all(values):  # Any other value was transmitted, and `HasField` is slow.
            present_mask = [
                bool(value) or (field.has_presence and message.HasField(field.name))
                for message, value in zip(messages, values)
            ]
            values = list(compress(values, present_mask))
    if values and field.message_type:
        values = _read_submessages(values, key_path, depth + 1, projection)
    elif values:
        values = _convert_scalars(values, field)
    if len(values) == len(messages):
        return values
    remaining = iter(values)
    return [next(remaining) if is_present else default for is_present in present_mask]


def _get_items(containers: Iterable[Any], field: Any, key: str) -> list[Any]:
    """Return the item at `key`, or None, of each of the repeated `field`'s `containers`."""
    if _is_map(field):
        if field.message_type.fields_by_name["key"].type == FieldDescriptor.TYPE_STRING:
            return [container.get(key) for container in containers]
        return [{str(k): v for k, v in container.items()}.get(key) for container in containers]
    index = int(key) if key.isdecimal() else math.inf
    return [container[index] if index < len(container) else None for container in containers]


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _read_submessages(
    messages: list[Any], key_path: KeyPath, depth: int, projection: Projection
) -> list[Any]:
    descriptor = messages[0].DESCRIPTOR
    if depth < len(key_path):
        if descriptor.file.package != _WELL_KNOWN_PACKAGE:
            return _read_column(messages, key_path, depth, projection)
    elif descriptor.file.name == "google/protobuf/wrappers.proto":
        values = list(map(attrgetter("value"), messages))
        return _convert_scalars(values, descriptor.fields_by_name["value"])
    elif descriptor.full_name == "google.protobuf.Timestamp" and key_path == projection.time_path:
        seconds = np.fromiter(map(attrgetter("seconds"), messages), np.int64, len(messages))
        nanos = np.fromiter(map(attrgetter("nanos"), messages), np.int64, len(messages))
        times_ms = seconds.clip(0, 10**11) * 1000 + nanos // 10**6
        if is_unambiguous_epoch(times_ms) and nanos.min() >= 0 and nanos.max() < 10**9:
            return list(times_ms.tolist())
    return [get_value(_convert_message(message), key_path[depth:]) for message in messages]


def _convert_scalars(values: list[Any], field: Any) -> list[Any]:
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_INT64 | FieldDescriptor.CPPTYPE_UINT64:
            return list(map(str, values))
        case FieldDescriptor.CPPTYPE_ENUM:
            names = {number: _convert_scalar(field, number) for number in set(values)}
            return list(map(names.get, values))
        case FieldDescriptor.CPPTYPE_FLOAT:
            rounded = _round_float32(np.array(values))
            converted = list(rounded.tolist())
            for row in np.isnan(rounded).nonzero()[0].tolist():
                converted[row] = _convert_scalar(field, values[row])
            return converted
        case FieldDescriptor.CPPTYPE_DOUBLE if not math.isfinite(sum(values)):
            return [v if math.isfinite(v) else _convert_scalar(field, v) for v in values]
        case FieldDescriptor.CPPTYPE_STRING if field.type == FieldDescriptor.TYPE_BYTES:
            return list(map(partial(_convert_scalar, field), values))
    return values


def _round_float32(values: FloatArray) -> FloatArray:
    """Return the decimals of 6 to 9 digits that identify the 32-bit `values`: 0.3, not 0.30000001.

    The result is NaN outside the range in which this arithmetic is accurate.
    """
    magnitudes: FloatArray = np.abs(values)
    values = np.where((magnitudes >= 1e-12) & (magnitudes < 1e6), values, np.nan)
    exponents: FloatArray = np.floor(np.log10(np.abs(values)))
    result = np.full_like(values, np.nan)
    for digit_count in (9, 8, 7, 6):
        scales: FloatArray = 10.0 ** (digit_count - 1 - exponents)
        rounded: FloatArray = np.rint(values * scales) / scales
        np.copyto(result, rounded, where=rounded.astype(np.float32) == values)
    return result


def _convert_message(message: Any) -> Any:
    return json_format.MessageToDict(
        message, preserving_proto_field_name=True, descriptor_pool=message.DESCRIPTOR.file.pool
    )


def _convert_readable_fields(message: Any) -> Any:
    """Convert `message`, omitting what has no JSON form, such as an `Any` of an unknown type."""
    with suppress(TypeError, ValueError, json_format.Error):
        return _convert_message(message)
    if message.DESCRIPTOR.file.package == _WELL_KNOWN_PACKAGE:
        return None
    return {
        field.name: _convert_readable_fields(value)
        if field.message_type
        else _convert_scalar(field, value)
        for field, value in message.ListFields()
        if not field.is_repeated
    }


def _convert_scalar(field: Any, value: Any) -> Any:
    return json_format._Printer()._FieldToJsonObject(field, value)


def _convert_field(message: Any, field: Any) -> Any:
    """Return the repeated `field` of `message` as a list or dict, or None if it is empty."""
    single_field_message = type(message)(**{field.name: getattr(message, field.name)})
    return _convert_message(single_field_message).get(field.name)


def _create_projected_class(descriptor: Any, key_paths: frozenset[KeyPath]) -> Any:
    """Return a class for `descriptor` that does not parse the fields outside `key_paths`."""
    selected_names: set[str] = set()
    for key_path in key_paths:
        _select_fields(descriptor, key_path, selected_names)
    if any(name.startswith("google.protobuf.Any.") for name in selected_names):
        return message_factory.GetMessageClass(descriptor)  # An `Any` may contain any type.
    pool = descriptor_pool.DescriptorPool()
    for file in dict.fromkeys(_iterate_files(descriptor.file)):
        file_proto = _copy_file_proto(file)
        if file.package != _WELL_KNOWN_PACKAGE:
            for message_proto in file_proto.message_type:
                _remove_fields(message_proto, file.package, selected_names)
        pool.Add(file_proto)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


def _select_fields(descriptor: Any, key_path: KeyPath, selected_names: set[str]) -> None:
    """Add the full names of the fields along `key_path`, and of all fields below its end."""
    if descriptor.file.package == _WELL_KNOWN_PACKAGE:
        key_path = ()
    for field in descriptor.fields:
        if key_path[:1] in ((), (field.name,)):
            child_path = key_path[2:] if field.is_repeated else key_path[1:]
            if child_path and _is_map(field):
                child_path = ("value", *child_path)
            visit_key = field.full_name if child_path else f"{field.full_name}.*"
            if child_path or visit_key not in selected_names:
                selected_names |= {field.full_name, visit_key}
                if field.message_type:
                    _select_fields(field.message_type, child_path, selected_names)


def _remove_fields(message_proto: Any, scope: str, selected_names: set[str]) -> None:
    full_name = f"{scope}.{message_proto.name}".removeprefix(".")
    for nested_proto in message_proto.nested_type:
        if not nested_proto.options.map_entry:
            _remove_fields(nested_proto, full_name, selected_names)
    for index, field in reversed(list(enumerate(message_proto.field))):
        if f"{full_name}.{field.name}" in selected_names:
            continue
        if not field.HasField("oneof_index"):
            del message_proto.field[index]
        elif field.type in (field.TYPE_STRING, field.TYPE_MESSAGE):
            field.type = field.TYPE_BYTES  # Retained, because it clears the rest of its oneof.
            field.ClearField("type_name")
            field.ClearField("options")


def _iterate_files(file: Any) -> Iterator[Any]:
    """Yield `file` after its transitive dependencies."""
    for dependency in file.dependencies:
        yield from _iterate_files(dependency)
    yield file


def _copy_file_proto(file: Any) -> Any:
    return descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
