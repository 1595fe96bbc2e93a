"""Array types and column operations for batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type CodeArray = NDArray[np.int8]


@lru_cache(maxsize=1024, typed=True)
def make_constant_array(value: float, row_count: int) -> NDArray[Any]:
    """Return a read-only array of `value` with stride 0, faster than `np.broadcast_to`."""
    scalar = np.array(value)
    return np.ndarray(row_count, scalar.dtype, scalar.tobytes(), 0, (0,))


def select_rows(column: NDArray[Any], rows: IntArray | slice) -> NDArray[Any]:
    """Return `column[rows]`, without a copy if `column` is a constant array."""
    if column.strides == (0,) and not isinstance(rows, slice) and rows.dtype.kind == "i":
        return column[: len(rows)] if len(rows) <= len(column) else column[rows]
    return column[rows]


@dataclass(frozen=True, slots=True)
class CategoricalColumn:
    """A dictionary-encoded text column: row i holds `categories[codes[i]]`."""

    categories: Sequence[str | None]
    codes: IntArray

    @classmethod
    def make_absent(cls, row_count: int) -> CategoricalColumn:
        return cls([None], make_constant_array(0, row_count))

    def __getitem__(self, rows: IntArray | slice) -> CategoricalColumn:
        return CategoricalColumn(self.categories, select_rows(self.codes, rows))

    def tolist(self) -> list[str | None]:
        if len(self.categories) == 1:
            return [self.categories[0]] * len(self.codes)
        names: list[str | None] = np.array(self.categories, dtype=object)[self.codes].tolist()
        return names

    def map_categories(self, values: Sequence[float]) -> FloatArray:
        """Expand `values`, one per category, to one per row."""
        if len(values) == 1:
            return make_constant_array(float(values[0]), len(self.codes))
        return np.array(values, dtype=np.float64)[self.codes]


def find_runs(values: IntArray) -> list[slice]:
    """Return a slice for each run of equal consecutive `values`."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(start, end) for start, end in pairwise(edges) if start < end]
