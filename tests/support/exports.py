"""Builds the rows of an export."""

import numpy as np
import polars as pl

from triage.export.file import COLUMNS

DAY = 86_400_000
START = 1_700_000_000_000
DEFAULT_ROW = {
    "timestamp": START,
    "score": 0.01,
    "probability": 0.01,
    "action": "approve",
    "reason": "threshold",
    "policy_version": "p1",
    "loss_if_fraud": 100.0,
    "as_of": START,
}


def make_export_rows(*overrides):
    return pl.DataFrame([DEFAULT_ROW | row for row in overrides], COLUMNS)


def simulate_transactions(timestamp, probability, fraud, delay, **extra_columns):
    """Return approvals whose frauds are labelled after `delay` ms. `as_of` is after all labels."""
    frame = pl.DataFrame(
        {"timestamp": timestamp, "score": probability, "probability": probability, **extra_columns}
    ).with_columns(
        id=pl.int_range(pl.len()),
        label=pl.when(pl.Series(fraud)).then(1),
        label_time=pl.when(pl.Series(fraud)).then(pl.Series(np.asarray(timestamp + delay))),
        as_of=START + 1000 * DAY,
    )
    return frame.select(
        (pl.col(name) if name in frame else pl.lit(DEFAULT_ROW.get(name))).cast(dtype).alias(name)
        for name, dtype in COLUMNS.items()
    )
