"""Write a replay's decisions as CSV, in the row order of the input file."""

from pathlib import Path

import numpy as np
import polars as pl

from triage.arrays import CategoricalColumn, FloatArray, IntArray
from triage.backtest.replay import CHUNK_SIZE, Replay
from triage.decisions.actions import ACTION_NAMES
from triage.decisions.batch import decide_transactions
from triage.decisions.reasons import REASON_NAMES
from triage.history.spreadsheet import escape_formulas
from triage.progress import ProgressCallback, ignore_progress


def write_decisions(
    replay: Replay, path: Path, progress: ProgressCallback = ignore_progress
) -> None:
    """Write each decision of `replay` to `path`, with its label and its cost given that label."""
    order = np.argsort(replay.history.line_numbers, kind="stable")
    with path.open("wb") as file:
        for start in range(0, len(order), CHUNK_SIZE):
            progress("Writing decisions", start / len(order))
            _build_frame(replay, order[start : start + CHUNK_SIZE]).write_csv(
                file, include_header=not start
            )


def _build_frame(replay: Replay, rows: IntArray) -> pl.DataFrame:
    history = replay.history
    all_decisions = replay.decisions
    batch = all_decisions.transactions[rows]
    decisions = decide_transactions(batch, replay.policy)
    decisions.action[:] = all_decisions.action[rows]
    decisions.reason[:] = all_decisions.reason[rows]
    assert history.ids is not None, "write_decisions requires read_history(ids=True)"
    return pl.select(
        id=_escape_cells(history.ids[rows]),
        action=pl.Series(ACTION_NAMES.tolist())[decisions.action],
        final=pl.Series(decisions.is_final),
        reason=pl.Series(REASON_NAMES.tolist())[decisions.reason],
        probability=_to_nullable_series(batch.probability),
        threshold=_to_nullable_series(decisions.threshold),
        cost_fp=_to_nullable_series(batch.prices.fp),
        cost_fn=_to_nullable_series(batch.prices.fn),
        expected_cost=_to_nullable_series(decisions.expected_cost),
        score=_to_nullable_series(batch.score),
        amount=_to_nullable_series(batch.amount),
        segment=_to_text_series(batch.segment),
        policy_version=pl.lit(replay.policy.version),
        model_version=_to_text_series(batch.model_version),
        timestamp_ms=None if history.timestamp_ms is None else pl.Series(batch.timestamp_ms),
        label=_to_nullable_series(history.label[rows]).cast(pl.Int8),
        cost=_to_nullable_series(decisions.cost(history.label[rows])),
    )


def _to_nullable_series(values: FloatArray) -> pl.Series:
    return pl.Series(values, nan_to_null=True)


def _to_text_series(names: CategoricalColumn) -> pl.Series:
    return _escape_cells(pl.Series(names.categories, dtype=pl.String))[names.codes]


def _escape_cells(cells: pl.Series) -> pl.Series:
    return pl.select(escape_formulas(pl.lit(cells))).to_series()
