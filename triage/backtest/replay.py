"""Decide a history with the worker's decision, pacing and brake code, on the event clock."""

import time
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import partial
from typing import cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from triage.arrays import CodeArray, IntArray
from triage.capacity.allocation import InMemorySlotCounter, allocate_slots, compute_event_clock_ms
from triage.capacity.pacing import Pacer
from triage.capacity.schedule import Schedule, Window
from triage.decisions.batch import Decisions, decide_transactions
from triage.history.file import History
from triage.pipeline import decide_and_allocate
from triage.policy.schema import Policy
from triage.progress import ProgressCallback, ignore_progress
from triage.safeguards.brake import BrakeState, apply_brake
from triage.transactions.batch import Rejection, Transactions, read_transactions

CHUNK_SIZE = 1 << 16
"""Rows per chunk. This bounds memory, and keeps the arrays in the CPU cache."""

_DEFAULT_TIME_MS = 1_704_110_400_000
"""A Monday noon. Rows of a file without timestamps are spread over the window that contains it."""


@dataclass(frozen=True)
class Replay:
    """The result of a replay.

    `band_rows` has the indices of the rows in the review band, and `band_window_indices` the index
    in `windows` of each of them. `now_ms` is the event clock at each row.
    """

    history: History
    decisions: Decisions
    now_ms: IntArray
    windows: list[Window]
    band_rows: IntArray
    band_window_indices: IntArray

    @property
    def policy(self) -> Policy:
        return self.decisions.policy

    def replay_band(self, *, reviews: int | None = None, rank_by: str | None = None) -> CodeArray:
        """Return the actions of `band_rows` with `reviews` per window or `rank_by` overridden."""
        capacity = msgspec.structs.replace(
            self.policy.capacity, rank_by=rank_by or self.policy.capacity.rank_by
        )
        policy = msgspec.structs.replace(self.policy, capacity=capacity)
        decisions, _ = decide_and_allocate(
            self.decisions.transactions[self.band_rows],
            policy,
            self.now_ms[self.band_rows],
            partial(_allocate_review_slots, reviews=reviews),
        )
        return decisions.action

    def replay_transactions(self, transactions: Transactions) -> CodeArray:
        """Return the actions for `transactions`: these rows with other probabilities or prices."""
        allocate = partial(_allocate_review_slots, reviews=None)
        decisions, _ = decide_and_allocate(transactions, self.policy, self.now_ms, allocate)
        apply_brake(decisions, BrakeState())
        return decisions.action


def replay_history(
    history: History, policy: Policy, progress: ProgressCallback = ignore_progress
) -> Replay:
    """Replay `history` under `policy`.

    Raise `InputError` for the first row that the worker would send to the dead-letter topic.
    """
    schedule = Schedule.from_policy(policy)
    timestamp_ms = history.timestamp_ms
    if timestamp_ms is None:
        default_window = schedule.get_window(_DEFAULT_TIME_MS)
        timestamp_ms = np.linspace(
            default_window.intake_ms, default_window.end_ms, len(history), False, dtype=np.int64
        )
    decisions = decide_all(replace(history, timestamp_ms=timestamp_ms), policy, progress)

    wall_ms = time.time_ns() // 1_000_000
    now_ms = (
        timestamp_ms
        if timestamp_ms[-1] <= wall_ms
        else compute_event_clock_ms(timestamp_ms, 0, wall_ms)
    )
    band_rows = decisions.review_rows
    progress("Pacing reviews", 0)
    _allocate_review_slots(decisions, now_ms, None)
    apply_brake(decisions, BrakeState())
    windows = _find_windows(schedule, now_ms)
    window_indices = np.searchsorted(
        [window.end_ms for window in windows], now_ms[band_rows], side="right"
    )
    return Replay(history, decisions, now_ms, windows, band_rows, window_indices)


def decide_all(
    history: History, policy: Policy, progress: ProgressCallback = ignore_progress
) -> Decisions:
    """Validate and decide every row of `history` under `policy`, without a capacity limit."""
    input_policy = msgspec.structs.replace(policy, input=history.input)
    rejected: dict[int, Rejection] = {}
    # These arrays often equal a column of the file, and share its memory while they do.
    source_columns = {"score": "score", "probability": "score", "amount": "amount"}
    views: dict[str, NDArray[np.generic]] = {
        f".transactions.{name}": np.ma.getdata(column)
        for name, source in source_columns.items()
        if isinstance(column := history.columns.get(source), np.ndarray)
    }
    accumulator = _ChunkAccumulator(len(history), views)
    for start in range(0, len(history), CHUNK_SIZE):
        progress("Deciding", start / len(history))
        chunk, rejections = read_transactions(
            history.get_fields(slice(start, start + CHUNK_SIZE)), input_policy
        )
        rejected |= {start + row: rejection for row, rejection in rejections.items()}
        if len(rejected) > CHUNK_SIZE:
            break
        if not rejected:
            # `row` is set below. A constant placeholder avoids allocating it here.
            without_rows = replace(chunk, row=chunk.timestamp_ms)
            joined = accumulator.add(decide_transactions(without_rows, policy), start)
    if rejected:
        rows = list(rejected)
        name, detail = rejected[rows[int(np.argmin(history.line_numbers[rows]))]]
        raise history.make_error(
            rows, name, detail.removeprefix(f"{getattr(history.input, name)} ")
        )
    transactions = replace(joined.transactions, row=history.line_numbers)
    if history.timestamp_ms is not None:
        transactions = replace(transactions, timestamp_ms=history.timestamp_ms)
    return replace(
        joined, transactions=transactions, action=joined.action.copy(), reason=joined.reason.copy()
    )


@dataclass
class _ChunkAccumulator:
    """Concatenates the arrays of per-chunk dataclasses into arrays of `row_count` rows.

    Each array starts as a view in `views`: a column of the file, or one broadcast value. It is
    allocated only when a chunk differs from that view.
    """

    row_count: int
    views: dict[str, NDArray[np.generic]]
    _allocated: dict[str, NDArray[np.generic]] = field(default_factory=dict)

    def add[T](self, chunk: T, start: int, key: str = "") -> T:
        """Store `chunk` at row `start`, and return a copy that has the full-length arrays.

        `key` is the dotted attribute path of `chunk` during recursion.
        """
        if is_dataclass(chunk) and not isinstance(chunk, type):
            names = (attribute.name for attribute in fields(chunk))
            return replace(
                chunk,
                **{name: self.add(getattr(chunk, name), start, f"{key}.{name}") for name in names},
            )
        return (
            cast(T, self._add_array(chunk, start, key)) if isinstance(chunk, np.ndarray) else chunk
        )

    def _add_array(self, chunk: NDArray[np.generic], start: int, key: str) -> NDArray[np.generic]:
        rows = slice(start, start + len(chunk))
        if key not in self._allocated:
            view = self.views.setdefault(key, np.broadcast_to(chunk[0], self.row_count))
            compared = slice(1) if chunk.strides == view.strides == (0,) else slice(None)
            if chunk[compared].tobytes() == view[rows][compared].tobytes():
                return view
            self._allocated[key] = np.empty(self.row_count, dtype=chunk.dtype)
            self._allocated[key][:start] = view[:start]
        self._allocated[key][rows] = chunk
        return self._allocated[key]


def _allocate_review_slots(decisions: Decisions, now_ms: IntArray, reviews: int | None) -> None:
    pace = Pacer(Schedule.from_policy(decisions.policy))
    allocate_slots(decisions, now_ms, pace, InMemorySlotCounter(), reviews=reviews, replay=True)


def _find_windows(schedule: Schedule, now_ms: IntArray) -> list[Window]:
    """Return the windows of `schedule` that contain at least one of the sorted times `now_ms`."""
    windows = []
    row = 0
    while row < len(now_ms):
        windows.append(schedule.get_window(int(now_ms[row])))
        row = int(np.searchsorted(now_ms, windows[-1].end_ms))
    return windows
