"""Block bootstrap confidence intervals for a total.

Neighbouring rows are correlated, because fraud occurs in bursts and reviews share a window's
capacity. Blocks of consecutive rows are therefore resampled instead of single rows.
"""

from dataclasses import dataclass

import numpy as np

from triage.arrays import FloatArray, IntArray

BLOCKS = 100
DRAWS = 2000
CONFIDENCE = 0.95


@dataclass(frozen=True, slots=True)
class Interval:
    """A point estimate, `value`, and its confidence bounds."""

    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 if the interval is entirely above zero, -1 if entirely below, otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)


def block_totals(
    rows: IntArray, values: FloatArray, length: int, in_time_order: bool = True
) -> FloatArray:
    """Sum `values` by block.

    `rows` has their indices in a sample of `length` rows. Blocks are contiguous if `in_time_order`,
    and interleaved otherwise.
    """
    block_count = min(BLOCKS, length)
    block_index = rows * block_count // length if in_time_order else rows % block_count
    return np.bincount(block_index, values, block_count).astype(np.float64)


def interval(totals: FloatArray) -> Interval:
    """Return the percentile interval for the sum of the block `totals`, using a fixed seed.

    For a paired comparison of two strategies, pass the difference of their totals.
    """
    draws = np.random.default_rng(0).integers(len(totals), size=(DRAWS, len(totals)))
    low, high = np.quantile(totals[draws].sum(axis=1), [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2])
    return Interval(*(round(float(value), 6) for value in (totals.sum(), low, high)))
