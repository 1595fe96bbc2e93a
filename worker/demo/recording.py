"""Converts a history file to input messages."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from triage.arrays import IntArray
from triage.backtest.labels import WeightedLabels, compute_label_weights
from triage.backtest.replay import replay_history
from triage.history.file import History, read_history
from triage.policy.schema import InputConfig, Policy
from triage.progress import ProgressCallback
from worker.demo.feed import BATCH_SIZE
from worker.demo.payments import LabelledBatch
from worker.demo.policies import build_history_policy


@dataclass(frozen=True)
class Recording:
    history: History
    labels: WeightedLabels
    ids: pl.Series
    timestamp_ms: IntArray

    def iter_batches(self) -> Iterator[LabelledBatch]:
        for start in range(0, len(self.history), BATCH_SIZE):
            rows = slice(start, start + BATCH_SIZE)
            ids = self.ids[rows].to_list()
            times = self.timestamp_ms[rows].astype("datetime64[ms]")
            columns = {
                name: column.tolist() for name, column in self.history.get_fields(rows).items()
            }
            columns |= {"id": ids, "timestamp": np.datetime_as_string(times, "ms", "UTC").tolist()}
            by_path = {
                getattr(self.history.input, name): column for name, column in columns.items()
            }
            messages = list(map(msgspec.json.encode, _build_nested_rows(by_path)))
            yield LabelledBatch(ids, messages, self.labels.label[rows], self.labels.weight[rows])


def read_recording(
    path: Path, user_policy: Policy | None, progress: ProgressCallback
) -> tuple[Recording, Policy, list[str]]:
    """Read `path` with a backtest's validation and timestamps. Add its policy and notes."""
    history = read_history(
        path, user_policy.input if user_policy else InputConfig(), progress=progress
    )
    policy, notes = (
        (user_policy, []) if user_policy else build_history_policy("amount" in history.columns)
    )
    policy = replace(policy, input=history.input)
    timestamp_ms = replay_history(history, policy, progress).decisions.transactions.timestamp_ms
    ids = history.ids
    assert ids is not None
    return Recording(history, compute_label_weights(history), ids, timestamp_ms), policy, notes


def _build_nested_rows(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Convert `columns` to rows, in which each dotted path becomes nested objects."""
    top_level = {path: column for path, column in columns.items() if "." not in path}
    nested_columns: dict[str, dict[str, list[Any]]] = {}
    for path in columns.keys() - top_level.keys():
        key, _, rest = path.partition(".")
        nested_columns.setdefault(key, {})[rest] = columns[path]
    top_level |= {key: _build_nested_rows(inner) for key, inner in nested_columns.items()}
    return [dict(zip(top_level, values)) for values in zip(*top_level.values())]
