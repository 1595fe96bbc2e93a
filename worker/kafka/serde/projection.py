"""The fields to decode from Avro and Protobuf values, and the interface of their readers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from triage.arrays import IntArray
from triage.policy.schema import Policy
from worker.kafka.serde.protobuf_defaults import DefaultPaths
from worker.kafka.serde.row_types import KeyPath, get_key_paths

type PathColumns = dict[KeyPath, list[Any]]
"""One value per row at each key path. A key path that no row has may be omitted."""


@dataclass(frozen=True, slots=True)
class Projection:
    """A time at `time_path` may be returned as epoch milliseconds, which are faster to parse."""

    key_paths: frozenset[KeyPath]
    default_paths: DefaultPaths
    time_path: KeyPath | None

    @classmethod
    def from_policy(cls, policy: Policy, key_paths: Mapping[str, list[KeyPath]]) -> Projection:
        """`key_paths` has the spellings to read for each path."""

        def expand_spellings(paths: frozenset[str]) -> frozenset[str]:
            return frozenset(".".join(keys) for path in paths for keys in key_paths.get(path, ()))

        paths = list(policy.paths.values())
        defaults = DefaultPaths.from_policy(policy)
        time_path = policy.input.timestamp
        return cls(
            frozenset(key_path for spellings in key_paths.values() for key_path in spellings),
            DefaultPaths(expand_spellings(defaults.paths), expand_spellings(defaults.zero_paths)),
            get_key_paths(time_path)[0] if paths.count(time_path) == 1 else None,
        )


class SchemaReader(Protocol):
    """Reads the values of one schema. Each value starts with a frame of `offset` bytes."""

    def read_record(self, value: bytes, offset: int) -> Any:
        """Return all fields of `value`. Raise any exception if it does not match the schema."""

    def read_columns(
        self, values: list[bytes], offset: int, projection: Projection
    ) -> tuple[PathColumns, list[int]]:
        """Return the columns of `projection`, and the indices of the invalid `values`."""


def is_unambiguous_epoch(times_ms: IntArray) -> bool:
    """Return whether all `times_ms` have 13 digits, and so are parsed as milliseconds."""
    return bool(np.all((times_ms >= 10**12) & (times_ms < 10**13)))


def assign_rows(
    columns: PathColumns, row_count: int, rows: Iterable[int], source: PathColumns
) -> None:
    """Write `source` to the ascending `rows` of `columns`, which have `row_count` rows."""
    for key_path, values in source.items():
        if len(values) == row_count:
            columns[key_path] = values
        else:
            if key_path not in columns:
                columns[key_path] = [None] * row_count
            column = columns[key_path]
            for row, value in zip(rows, values):
                column[row] = value
