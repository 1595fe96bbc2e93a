"""Builds the struct type that messages are decoded to, with fields only for the policy's paths."""

from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any, cast

import msgspec

from triage.names import is_list_index

type KeyPath = tuple[str, ...]
"""The keys that lead to a value, outermost first."""

type Accessor = tuple[str, KeyPath]
"""A row's dotted attribute name, and the keys to follow from its value, if a path enters a list."""

_OTHER_JSON = None | bool | int | float | str | list[Any]


def get_key_paths(path: str) -> list[KeyPath]:
    """Return both readings of a dotted `path`: nested keys, and one flat key as in a file."""
    return list(dict.fromkeys([tuple(path.split(".")), (path,)]))


def build_row_type(
    key_paths: Iterable[KeyPath], absent_paths: Collection[KeyPath] = ()
) -> tuple[type, dict[KeyPath, Accessor]]:
    """Return a struct type for `key_paths`, and each key path's accessor.

    Decoding to the type fails on a non-null value at any of `absent_paths`, which must not enter
    a list.
    """
    child_paths: dict[str, list[KeyPath]] = {}
    for key, *suffix in key_paths:
        child_paths.setdefault(key, []).extend([tuple(suffix)] if suffix else [])
    fields: list[tuple[str, Any, Any]] = []
    attributes: dict[KeyPath, Accessor] = {}
    for key, suffixes in child_paths.items():
        name = f"f{len(fields)}"
        value_type = cast("Any", None if (key,) in absent_paths else Any)
        if any(is_list_index(suffix[0]) for suffix in suffixes):
            attributes |= {(key, *suffix): (name, suffix) for suffix in suffixes}
        elif suffixes:
            child_type, child_attributes = build_row_type(
                suffixes, [key_path[1:] for key_path in absent_paths if key_path[0] == key]
            )
            value_type = child_type | _OTHER_JSON
            attributes |= {
                (key, *key_path): (f"{name}.{attribute}", keys)
                for key_path, (attribute, keys) in child_attributes.items()
            }
        else:
            attributes[key,] = (name, ())
        fields.append((name, value_type, msgspec.field(default=None, name=key)))
    return msgspec.defstruct("Row", fields, gc=False), attributes


def extract_column(rows: list[Any], accessor: Accessor) -> list[Any]:
    attribute, keys = accessor
    values = _extract_attribute(rows, attribute)
    return [get_value(value, keys) for value in values] if keys else values


def get_value(value: Any, key_path: KeyPath) -> Any:
    """Return the value at `key_path` in nested dicts and lists, or None."""
    for key in key_path:
        if isinstance(value, list) and is_list_index(key) and int(key) < len(value):
            value = value[int(key)]
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def _extract_attribute(rows: list[Any], attribute: str) -> list[Any]:
    values: list[Any] = []
    remaining = map(attrgetter(attribute), rows)
    while True:
        try:
            values.extend(remaining)
            return values
        except AttributeError:  # An enclosing object is missing in this row.
            values.append(None)
