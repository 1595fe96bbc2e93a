"""Converts nested tables to structs, with errors that name the key.

Each scalar field is `Annotated[type, FieldValidator(...)]`. The validator checks a value and
normalizes it, so that equivalent policies give equal structs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from triage.errors import InputError

type KeyPath = tuple[str, ...]


class Table(msgspec.Struct, frozen=True):
    """A table of a file, whose fields are its keys."""


@dataclass(frozen=True)
class FieldValidator:
    description: str
    is_valid: Callable[[Any], object] = lambda value: True
    normalize: Callable[[Any], object] = lambda value: value


def read_table[T](values: object, table: type[T]) -> T:
    built: T = _read_value(values, table, ())
    return built


def convert_to_builtins(value: object) -> Any:
    """What `read_table` reads. Defaults are left out, so a new key changes no stored version."""
    if isinstance(value, Table):
        return {
            field.name: convert_to_builtins(getattr(value, field.name))
            for field in _get_fields(type(value)).values()
            if getattr(value, field.name) not in (field.default, {})
        }
    if isinstance(value, dict):
        return {key: convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [convert_to_builtins(item) for item in value]
    return msgspec.to_builtins(value)


@cache
def _get_fields(table: type[Table]) -> dict[str, msgspec.structs.FieldInfo]:
    """Cached, because msgspec evaluates the annotations of `table` at every call."""
    return {field.name: field for field in msgspec.structs.fields(table)}


def _read_value(value: Any, annotation: Any, key_path: KeyPath) -> Any:
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Union, UnionType):
        return _read_value(
            value, next(option for option in arguments if option is not NoneType), key_path
        )
    if origin is Annotated:
        return _read_scalar(value, arguments[0], arguments[1], key_path)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_read_value(item, arguments[0], key_path) for item in items)
    if origin is dict:
        return _read_mapping(value, arguments[0], arguments[1], key_path)
    return _read_struct(value, annotation, key_path)


def _read_scalar(
    value: object, value_type: Any, validator: FieldValidator, key_path: KeyPath
) -> object:
    try:
        converted = msgspec.convert(value, value_type)
        if validator.is_valid(converted):
            return validator.normalize(converted)
    except msgspec.ValidationError as error:
        if isinstance(value, dict):
            raise InputError(
                f"{_format_key_path(key_path)} must be {validator.description}: {error}"
            ) from None
    except ValueError, KeyError, OSError:
        pass
    raise InputError(
        f"{_format_key_path(key_path)} is {_format_value(value)}; "
        f"it must be {validator.description}"
    )


def _read_mapping(
    values: object, key_type: Any, value_type: Any, key_path: KeyPath
) -> dict[str, Any]:
    if not isinstance(values, dict):
        raise InputError(
            f"{_format_key_path(key_path)} is {_format_value(values)}; it must be a table of names"
        )
    parsed_values = {}
    for key, value in values.items():
        name = _read_value(key, key_type, key_path)
        if name in parsed_values:
            raise InputError(f"{_format_key_path(key_path)} names {name} twice; keep one")
        parsed_values[name] = _read_value(value, value_type, (*key_path, key))
    return parsed_values


def _read_struct(values: object, table: Any, key_path: KeyPath) -> Any:
    fields = _get_fields(table)
    if not isinstance(values, dict):
        raise InputError(
            f"{_format_key_path(key_path)} is {_format_value(values)}; it must be a table, "
            f"such as {{ {next(iter(fields))} = ... }}"
        )
    for key in values:
        if key not in fields:
            nearest = get_close_matches(key.lower(), fields, n=1, cutoff=0)[0]
            raise InputError(
                f"{_format_key_path((*key_path, key))} is not a key; the nearest is {nearest}"
            )
    for name, field in fields.items():
        if field.required and name not in values:
            raise InputError(f"{_format_key_path((*key_path, name))} is missing; add it")
    parsed_values = {
        key: _read_value(value, fields[key].type, (*key_path, key)) for key, value in values.items()
    }
    try:
        return table(**parsed_values)
    except ValueError as error:
        raise InputError(f"[{'.'.join(key_path)}] {error}" if key_path else str(error)) from None


def _format_key_path(key_path: KeyPath) -> str:
    return (
        f"[{'.'.join(key_path[:-1])}] {key_path[-1]}"
        if len(key_path) > 1
        else f"[{''.join(key_path)}]"
    )


def _format_value(value: object) -> str:
    try:
        return str(value).lower() if isinstance(value, bool) else f"{value!r:.60}"
    except ValueError:
        return "too long to show"
