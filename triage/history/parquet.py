"""Read a Parquet file, or a directory of them, with PyArrow.

Polars converts the whole schema first, and panics on types such as INTERVAL in any column.
"""

from collections.abc import Collection, Iterator
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

from triage.arrays import IntArray
from triage.errors import InputError

MAGIC = b"PAR1"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_DEFAULT_LIST_INDICES = (0, 1)

type _KeyPath = tuple[str | int, ...]
"""Field names and list indices, outermost first."""


def find_parts(directory: Path) -> list[Path]:
    """Return the data files under `directory`, without markers such as `_SUCCESS`."""
    if (directory / "_delta_log").exists():
        raise InputError("it is a Delta table, whose files include deleted rows; export it first")
    parts = [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and not any(name.startswith(("_", ".")) for name in path.relative_to(directory).parts)
    ]
    if not parts:
        raise InputError("it is a directory without Parquet files; name a file")
    return parts


def parse_partition_values(relative_path: Path) -> dict[str, str | None]:
    """Return the columns that directory names such as `currency=JPY` define."""
    pairs = (name.split("=", 1) for name in relative_path.parent.parts if "=" in name)
    return {
        unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs
    }


class ParquetReader:
    """Reads the scalar columns of one file, nested ones by dotted path.

    A list has a column for its first two elements, and for each of `list_indices`.
    """

    def __init__(
        self, file: BinaryIO, partition_values: dict[str, str | None], list_indices: Collection[int]
    ) -> None:
        try:
            self._file = pq.ParquetFile(file, coerce_int96_timestamp_unit="ms")
            schema = self._file.schema_arrow
        except pa.ArrowException as error:
            raise _make_damage_error(error) from None
        indices = sorted({*_DEFAULT_LIST_INDICES, *list_indices})
        self._key_paths = [
            key_path
            for field in schema
            for key_path in _iter_key_paths(field.type, (field.name,), indices)
        ]
        self._int96_paths = {
            column.path for column in self._file.schema if column.physical_type == "INT96"
        }
        self._constants = {
            name: value for name, value in partition_values.items() if name not in schema.names
        }
        self.column_names = [*map(_join_keys, self._key_paths), *self._constants]

    def iter_row_groups(self, min_row_count: int) -> Iterator[tuple[list[int], int]]:
        """Yield runs of row groups with `min_row_count` rows, or the rest, and their row counts."""
        row_groups: list[int] = []
        row_count = 0
        for index in range(self._file.num_row_groups):
            if row_count >= min_row_count:
                yield row_groups, row_count
                row_groups = []
                row_count = 0
            row_groups.append(index)
            row_count += self._file.metadata.row_group(index).num_rows
        yield row_groups, row_count

    def read(
        self, row_groups: list[int], rows: range, indices: list[int]
    ) -> tuple[list[pl.Series], IntArray]:
        """Return the columns at `indices` of `row_groups`, and the row numbers `rows`."""
        read_column = partial(self._read_column, row_groups, len(rows))
        try:
            return list(map(read_column, indices)), np.arange(rows.start, rows.stop)
        except pa.ArrowException as error:
            raise _make_damage_error(error) from None

    def _read_column(self, row_groups: list[int], row_count: int, index: int) -> pl.Series:
        name = self.column_names[index]
        if index >= len(self._key_paths) or not row_count:
            return pl.repeat(self._constants.get(name), row_count, dtype=pl.String, eager=True)
        root, *keys = key_path = self._key_paths[index]
        prefix = _join_keys(tuple(takewhile(lambda key: isinstance(key, str), key_path)))
        array = self._file.read_row_groups(row_groups, [prefix]).column(root)
        for key in keys:
            if isinstance(key, str):
                array = pc.struct_field(array, [key])
            else:  # The slice pads a shorter list with null.
                array = pc.list_element(pc.list_slice(array, key, key + 1, 1, True), 0)
        if name in self._int96_paths:  # Spark, Hive and Trino store these in UTC.
            array = array.cast(pa.timestamp("ms", "UTC"))
        return _convert_to_series(array)


def _join_keys(key_path: _KeyPath) -> str:
    return ".".join(map(str, key_path))


def _make_damage_error(error: Exception) -> InputError:
    cause = str(error).partition("\n")[0]
    return InputError(f"it is damaged or truncated ({cause}); export it again")


def _iter_key_paths(dtype: Any, prefix: _KeyPath, list_indices: list[int]) -> Iterator[_KeyPath]:
    """Yield the paths under `prefix` to the values that can be a transaction's field."""
    types = pa.types
    if types.is_struct(dtype):
        for field in dtype:
            yield from _iter_key_paths(field.type, (*prefix, field.name), list_indices)
    elif types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        for index in list_indices:
            yield from _iter_key_paths(dtype.value_type, (*prefix, index), list_indices)
    elif not types.is_nested(getattr(dtype, "storage_type", dtype)):
        yield prefix


def _convert_to_series(array: Any) -> pl.Series:
    """Convert `array` to text, numbers, booleans, dates, or times that are naive or in UTC."""
    types = pa.types
    if array.type == pa.uuid():
        return pl.Series([value and str(value) for value in array.to_pylist()], dtype=pl.String)
    array = array.cast(getattr(array.type, "storage_type", array.type))
    if types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    dtype = array.type
    if types.is_timestamp(dtype) and dtype.tz:
        array = array.cast(pa.timestamp(dtype.unit, "UTC"))
    elif types.is_decimal(dtype):  # Text keeps all digits of an ID, and rounds correctly.
        array = array.cast(pa.string())
        array = array.cast(pa.float64()) if dtype.scale else array
    elif types.is_fixed_size_binary(dtype) or types.is_binary(dtype):
        return pl.Series(list(map(_decode_bytes, array.to_pylist())), dtype=pl.String)
    elif types.is_duration(dtype) or types.is_time(dtype):
        array = array.cast(pa.string())
    return pl.Series(array)


def _decode_bytes(value: bytes | None) -> str | None:
    """Return `value` as text if it is printable, otherwise in hexadecimal."""
    if value is None:
        return None
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else value.hex()
