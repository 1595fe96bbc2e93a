"""A sum for each column of an export, to notice what a spreadsheet has changed for good.

Order and spelling do not count. A lost leading zero does, as does a rounded amount or a date
without its time. Seconds may go, and digits beyond the sixth: they hardly move any figure.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from triage.durations import MINUTE_MS

_TEXT_COLUMNS = ("id", "segment", "model_version", "policy_version")
_NUMERIC_COLUMNS = (
    *("score", "amount", "cost_fp", "cost_fn"),
    *("probability", "holdout_chance", "loss_if_fraud"),
)


@dataclass
class Checksums:
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, rows: pl.DataFrame) -> None:
        sums = rows.select(pl.col("timestamp", *_NUMERIC_COLUMNS).cast(pl.Float64).sum()).row(
            0, named=True
        )
        for name in _TEXT_COLUMNS:
            sums[name] = float(np.frombuffer(rows[name].str.join().item().encode(), np.uint8).sum())
        self.sums = {name: self.sums.get(name, 0) + value for name, value in sums.items()}

    def find_changed_columns(self, written: dict[str, float], row_count: int) -> list[str]:
        """The columns whose sums are no longer those that were written."""

        def is_equal(name: str, expected: float, actual: float) -> bool:
            if name == "timestamp":
                return abs(expected - actual) < row_count * MINUTE_MS
            return math.isclose(expected, actual, rel_tol=1e-5 if name in _NUMERIC_COLUMNS else 0)

        return [
            name for name, value in written.items() if not is_equal(name, value, self.sums[name])
        ]
