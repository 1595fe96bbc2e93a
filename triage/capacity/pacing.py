"""Pacing: reserves slots for the higher-ranked cases expected later in a window.

A case is admitted if fewer higher-ranked cases are expected in the rest of the window than there
are free slots. `rank_histogram` counts the cases, and `forecast` predicts the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from triage.arrays import BoolArray, FloatArray, IntArray
from triage.calibration.curves import compute_log_odds
from triage.capacity.forecast import BaselineForecast, forecast_higher_ranked_count
from triage.capacity.rank_histogram import BIN_COUNT as BIN_COUNT
from triage.capacity.rank_histogram import BINS_PER_DOUBLING as BINS_PER_DOUBLING
from triage.capacity.rank_histogram import BUCKET_COUNT as BUCKET_COUNT
from triage.capacity.rank_histogram import MAX_OUTLIER_COUNT, ArrivalStatistics, record_arrivals
from triage.capacity.rank_histogram import RankHistogram as RankHistogram
from triage.capacity.schedule import Schedule, Window
from triage.decisions.batch import Decisions
from triage.durations import DAY_MS, HOUR_MS
from triage.policy.schema import Policy, compute_fingerprint

HISTORY_WINDOW_COUNT = 7
_MIN_GAIN = 2.0**-8
_CHUNK_SIZE = 8192  # bounds the memory of a replay
_MIN_CASE_COUNT = 30
_INITIAL_SHARE = 0.05  # the share of slots that is open from the start, before there is evidence
_STEADY_BUCKETS = 8
_PEAK_HOUR = 14
_DAILY_AMPLITUDE = 0.4


def compute_basis(policy: Policy) -> str:
    """Hash the settings that the histograms depend on. Policies with one basis share them."""
    review = policy.review
    capacity = policy.capacity
    return compute_fingerprint(
        (
            policy.costs,
            policy.scores,
            review and (review.cost, review.catch_rate, review.clear_rate),
            (capacity.rank_by, capacity.window, capacity.timezone),
            tuple((s.days, s.start, s.end, review and review.deadline) for s in capacity.shifts),
        )
    )


def compute_ranks(decisions: Decisions, rows: IntArray) -> FloatArray:
    """Return the rank of each of `rows`, on a log scale whose integer part is its bin."""
    if decisions.policy.capacity.rank_by == "score":
        doublings = compute_log_odds(decisions.transactions.probability[rows]) / np.log(2) + 20
    else:
        doublings = np.log2(decisions.gain[rows] / _MIN_GAIN)
    rank: FloatArray = np.clip(doublings * BINS_PER_DOUBLING, 0, BIN_COUNT - 1e-9)
    return rank


def convert_rank_to_value(rank: float, rank_by: str) -> float:
    """The gain, or the probability, that has this rank."""
    size = float(2 ** (rank / BINS_PER_DOUBLING))
    return size / (size + 2**20) if rank_by == "score" else size * _MIN_GAIN


def compute_bucket_position(window: Window, times_ms: IntArray) -> FloatArray:
    """How far each time is through a window, in buckets."""
    share = (times_ms - window.intake_ms) / (window.end_ms - window.intake_ms)
    return np.minimum(np.maximum(share * BUCKET_COUNT, 0), BUCKET_COUNT - 1e-9)


def compute_cells(window: Window, times_ms: IntArray, rank: FloatArray) -> IntArray:
    """Return each case's index in the flattened histogram of `window`."""
    return compute_bucket_position(window, times_ms).astype(np.int64) * BIN_COUNT + rank.astype(
        np.int64
    )


@dataclass(frozen=True, slots=True)
class ExtraDemand:
    """For each case, the better cases expected before a raise ends, which is their `reserve`.

    `share` is the part of the window's remaining cases that arrives by then. The same part of the
    policy's free slots is spent on them, so a case wins an extra slot if
    `reserve - share * free policy slots < free extra slots`.
    """

    reserve: FloatArray
    share: FloatArray

    @classmethod
    def create_empty(cls, row_count: int) -> ExtraDemand:
        """Return the demand under which cases win in order of arrival."""
        return cls(np.zeros(row_count), np.zeros(row_count))


@dataclass
class Pacer:
    """The pacing state: `counts` has each window's histogram, by its start time.

    Anyone may replace an array of `counts` between calls, or change the current one in place.
    """

    schedule: Schedule
    counts: dict[int, RankHistogram] = field(default_factory=dict)
    _cached_baseline: tuple[Window, list[RankHistogram], BaselineForecast] | None = field(
        default=None, init=False, repr=False, compare=False
    )

    def get_relevant_windows(self, window: Window) -> list[Window]:
        """The windows whose counts bear on this one: itself first."""
        return [window, *self.schedule.get_earlier_windows(window, HISTORY_WINDOW_COUNT)]

    def compute_slots_needed(
        self, rank: FloatArray, times_ms: IntArray, window: Window, reviews: int | None
    ) -> tuple[IntArray, dict[Window, IntArray]]:
        """Record the cases, and return the free slots that `window` must have to admit each.

        A case's result depends only on earlier cases, so it is independent of the batch size. Also
        returns the incremented cells by window, one per case, to share with other workers.
        """
        slots_needed = np.ones(len(rank), dtype=np.int64)
        histogram_cells: dict[Window, IntArray] = {}
        for stream_window, rows, arrivals in self._record_batch(
            rank, times_ms, window, histogram_cells
        ):
            if reviews:
                slots_needed[rows] += self._compute_reserve(
                    arrivals, stream_window, window, reviews
                ).astype(np.int64)
        return slots_needed, histogram_cells

    def compute_raise_demand(
        self, rank: FloatArray, times_ms: IntArray, window: Window, extra_window: Window
    ) -> tuple[IntArray, dict[Window, IntArray], ExtraDemand]:
        """Return the results of `compute_slots_needed`, and the demand for extra slots."""
        slots_needed = np.ones(len(rank), dtype=np.int64)
        histogram_cells = dict[Window, IntArray]()
        demand = ExtraDemand.create_empty(len(rank))
        for stream_window, rows, arrivals in self._record_batch(
            rank, times_ms, window, histogram_cells
        ):
            if window.reviews:
                reserve = self._compute_reserve(arrivals, stream_window, window, window.reviews)
                slots_needed[rows] += reserve.astype(np.int64)
            part = self._forecast_extra_demand(arrivals, stream_window, window, extra_window)
            demand.reserve[rows] = part.reserve
            demand.share[rows] = part.share
        return slots_needed, histogram_cells, demand

    def compute_min_winning_rank(
        self,
        window: Window,
        now_ms: int,
        reviews: int,
        left: int,
        extra_window: Window | None = None,
        extra_free_count: int = 0,
    ) -> float:
        """The lowest rank that wins a slot now: 0 when any case does, infinite when none does."""
        counts = self.counts.get(window.start_ms, _make_empty_histogram())
        ranks = np.arange(BIN_COUNT, dtype=np.float64)
        now = compute_bucket_position(window, np.full(BIN_COUNT, now_ms))
        arrivals = record_arrivals(
            counts, now, ranks, np.zeros(BIN_COUNT, dtype=bool), np.zeros(0, dtype=np.int64)
        )
        win_mask = self._compute_reserve(arrivals, window, window, reviews) < left
        if extra_window and extra_free_count:
            demand = self._forecast_extra_demand(arrivals, window, window, extra_window)
            win_mask |= demand.reserve - left * demand.share < extra_free_count
        wins = np.flatnonzero(win_mask)
        return float(wins[0]) if len(wins) else np.inf

    def _record_batch(
        self,
        rank: FloatArray,
        times_ms: IntArray,
        window: Window,
        histogram_cells: dict[Window, IntArray],
    ) -> Iterator[tuple[Window, slice, ArrivalStatistics]]:
        """Record a batch in chunks, and add the incremented cells to `histogram_cells`."""
        oldest_ms = self.get_relevant_windows(window)[-1].start_ms
        for start_ms in [start_ms for start_ms in self.counts if start_ms < oldest_ms]:
            del self.counts[start_ms]
        for stream_window, rows in self._split_batch(times_ms, window, oldest_ms):
            yield (
                stream_window,
                rows,
                self._record_chunk(
                    stream_window, rank[rows], times_ms[rows], oldest_ms, histogram_cells
                ),
            )

    def _split_batch(
        self, times_ms: IntArray, window: Window, oldest_ms: int
    ) -> list[tuple[Window, slice]]:
        """The batch, cut by the window that the stream has reached: in a backlog, a past one."""
        parts = [(window, 0, len(times_ms))]
        if len(times_ms) and times_ms[0] < window.start_ms:
            starts = (start for start in sorted(self.counts)[::-1] if start <= window.start_ms)
            reached_ms = next((start for start in starts if self.counts[start].any()), oldest_ms)
            stream_ms = np.maximum.accumulate(np.maximum(times_ms, reached_ms))
            parts = [
                (stream_window, rows[0], rows[-1] + 1)
                for stream_window, rows in self.schedule.split(stream_ms)
            ]
        return [
            (stream_window, slice(start, min(start + _CHUNK_SIZE, end)))
            for stream_window, first, end in parts
            for start in range(first, end, _CHUNK_SIZE)
        ]

    def _record_chunk(
        self,
        stream_window: Window,
        rank: FloatArray,
        times_ms: IntArray,
        oldest_ms: int,
        histogram_cells: dict[Window, IntArray],
    ) -> ArrivalStatistics:
        """Counts each case at its own time, unless it is too old or no shift could reach it."""

        def record_cells(window: Window, added: IntArray) -> IntArray:
            if len(added):
                histogram_cells[window] = (
                    np.append(histogram_cells[window], added)
                    if window in histogram_cells
                    else added
                )
            return added

        in_window_mask = times_ms >= stream_window.intake_ms
        if not in_window_mask.all():
            late = np.flatnonzero((times_ms >= oldest_ms) & (times_ms < stream_window.start_ms))
            for past, part in self.schedule.split(times_ms[late]):
                rows = late[part][times_ms[late[part]] >= past.intake_ms]
                added = record_cells(past, compute_cells(past, times_ms[rows], rank[rows]))
                late_counts = np.bincount(added, minlength=BUCKET_COUNT * BIN_COUNT).reshape(
                    BUCKET_COUNT, BIN_COUNT
                )
                self.counts[past.start_ms] = self.counts.get(past.start_ms, 0) + late_counts
        if stream_window.start_ms not in self.counts:
            self.counts[stream_window.start_ms] = _make_empty_histogram()
        added = record_cells(
            stream_window, compute_cells(stream_window, times_ms, rank)[in_window_mask]
        )
        return record_arrivals(
            self.counts[stream_window.start_ms],
            compute_bucket_position(stream_window, times_ms),
            rank,
            in_window_mask,
            added,
        )

    def _compute_reserve(
        self, arrivals: ArrivalStatistics, stream_window: Window, window: Window, reviews: int
    ) -> FloatArray:
        baseline = self._get_baseline(stream_window)
        reserve = forecast_higher_ranked_count(
            arrivals, baseline, _count_later_windows(stream_window, window)
        )
        ceiling = _compute_max_reserve(
            arrivals, stream_window, window, reviews, _is_trial(arrivals, baseline, reviews)
        )
        return np.minimum(reserve, ceiling)

    def _forecast_extra_demand(
        self,
        arrivals: ArrivalStatistics,
        stream_window: Window,
        window: Window,
        extra_window: Window,
    ) -> ExtraDemand:
        baseline = self._get_baseline(stream_window)
        later_windows = _count_later_windows(stream_window, window)
        edges = np.arange(BUCKET_COUNT + 1)
        share_ahead = np.interp(arrivals.position, edges, baseline.share_ahead) + later_windows
        end_position = compute_bucket_position(window, np.array([extra_window.end_ms]))
        share_after = np.interp(end_position, edges, baseline.share_ahead)
        share = np.ones(len(share_ahead))
        if extra_window.end_ms < window.end_ms:
            share = np.maximum(1 - share_after / share_ahead, 0)

        policy_count = window.reviews or 0
        extra_count = extra_window.reviews or 0
        trial_mask = _is_trial(arrivals, baseline, policy_count + extra_count)
        ceiling = _compute_max_reserve(
            arrivals, stream_window, extra_window, extra_count, trial_mask
        )
        policy_ceiling = _compute_max_reserve(
            arrivals, stream_window, window, policy_count, trial_mask
        )
        ceiling += share * np.minimum(policy_ceiling, policy_count)
        reserve = share * forecast_higher_ranked_count(arrivals, baseline, later_windows)
        return ExtraDemand(np.minimum(reserve, ceiling), share)

    def _get_baseline(self, stream_window: Window) -> BaselineForecast:
        histograms = (
            self.counts.get(earlier_window.start_ms)
            for earlier_window in self.schedule.get_earlier_windows(
                stream_window, HISTORY_WINDOW_COUNT
            )
        )
        history = [counts for counts in histograms if counts is not None]
        if self._cached_baseline:
            window, basis, baseline = self._cached_baseline
            if window == stream_window and list(map(id, basis)) == list(map(id, history)):
                return baseline
        baseline = BaselineForecast.from_history(
            history, _compute_prior_shape(self.schedule, stream_window)
        )
        self._cached_baseline = stream_window, history, baseline
        return baseline


def _count_later_windows(stream_window: Window, window: Window) -> float:
    return (window.end_ms - stream_window.end_ms) / (stream_window.end_ms - stream_window.intake_ms)


def _is_trial(arrivals: ArrivalStatistics, baseline: BaselineForecast, reviews: int) -> BoolArray:
    """Mark the cases that follow too few others to tell a stream from someone's trial."""
    min_count = max(_MIN_CASE_COUNT, _INITIAL_SHARE * reviews) - baseline.cases
    if arrivals.cases[0] >= min_count:
        return np.zeros(len(arrivals.cases), dtype=bool)
    steady = (arrivals.cases > max(MAX_OUTLIER_COUNT, reviews / 5)) & (
        arrivals.position - arrivals.onset > _STEADY_BUCKETS
    )
    return ~steady & (arrivals.cases < min_count)


def _compute_max_reserve(
    arrivals: ArrivalStatistics,
    stream_window: Window,
    window: Window,
    reviews: int,
    trial_mask: BoolArray,
) -> FloatArray:
    """Return the most of `window`'s slots that may be kept for later cases, or infinity."""
    length_ms = stream_window.end_ms - stream_window.intake_ms
    left_ms = np.maximum(
        window.end_ms - stream_window.intake_ms - arrivals.position * (length_ms / BUCKET_COUNT), 0
    )
    ceiling = np.full(len(left_ms), np.inf)
    if trial_mask.any():  # slots open as time passes
        share_left = np.minimum(left_ms / (window.end_ms - window.intake_ms), 1)
        ceiling = np.where(
            trial_mask, reviews * np.maximum(share_left - _INITIAL_SHARE, 0), ceiling
        )
    if window.staffed_ms is not None and window.staffed_ms < window.end_ms:
        # A slot is lost once the shift has no time for it.
        reviewable_count = reviews * left_ms / (window.end_ms - window.staffed_ms)
        ceiling = np.where(
            reviewable_count < reviews, np.minimum(ceiling, reviewable_count), ceiling
        )
    return ceiling


def _make_empty_histogram() -> RankHistogram:
    return np.zeros((BUCKET_COUNT, BIN_COUNT), dtype=np.int64)


def _compute_prior_shape(schedule: Schedule, window: Window) -> FloatArray:
    """Return each bucket's share of cases, assuming a sinusoid that peaks at `_PEAK_HOUR`."""
    times_ms = np.linspace(window.intake_ms, window.end_ms, BUCKET_COUNT, endpoint=False)
    busiest_ms = schedule.convert_local_time_ms(
        schedule.get_local_date(window.intake_ms), _PEAK_HOUR * HOUR_MS
    )
    intensity = 1 + _DAILY_AMPLITUDE * np.cos(2 * np.pi * (times_ms - busiest_ms) / DAY_MS)
    shape: FloatArray = intensity / intensity.sum()
    return shape
