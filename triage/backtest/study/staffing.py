"""The saving from review as a function of review capacity.

Figures are per whole window, and leave out the cases that would expire before a shift starts.
"""

from dataclasses import dataclass, replace

import numpy as np

from triage.analysis.capacity import places, precision_at_k, top_k_totals
from triage.arrays import CodeArray, FloatArray, IntArray
from triage.backtest.study.coverage import compute_coverage
from triage.backtest.summary import Backtest
from triage.decisions.actions import Action

MIN_WHOLE_WINDOWS = 0.1
"""A shorter file is not extrapolated to a whole window."""

_CURVE_POINT_COUNT = 200
_CAPACITY_MULTIPLES = (0.25, 0.5, 1, 1.5, 2, 3)
_CURVE_EXTENT = 1.6
"""The break-even curve extends to this multiple of the break-even count."""


@dataclass(frozen=True)
class StaffingScenario:
    """A replay with a limit of `reviews` per window, or without a limit if it is None.

    Savings are per window, net of review costs. `next_review` is the marginal saving of one more
    review, with cases selected in hindsight.
    """

    reviews: int | None
    used: float
    expected_saving: float
    saving: float | None
    next_review: float


@dataclass(frozen=True)
class BreakEven:
    """The number of reviews per window, `count`, beyond which a review costs more than it saves.

    `by_shift` has that number for each of the policy's shifts, or None if the file has no such
    window. `unreachable_count` more cases per window would pay, but expire before a shift starts.
    `expected_saving` is the saving per window when the best `reviews` cases are reviewed.
    """

    count: float
    by_shift: list[float | None]
    unreachable_count: float
    reviews: FloatArray
    expected_saving: FloatArray


@dataclass(frozen=True)
class StaffingAnalysis:
    """Savings and precision at `k` reviews per window, with cases selected in hindsight.

    `reviews` is the policy's limit (the mean over shifts). `enough` is the smallest k that achieves
    90% of the maximum saving. `whole_windows` is the file's length in windows. `current` is the
    replay of the policy's own limits, and `unlimited` that of every reachable case.
    """

    reviews: int | None
    enough: int
    teams: list[StaffingScenario]
    k: IntArray
    expected_saving: FloatArray
    precision_by_score: FloatArray | None
    precision_by_gain: FloatArray | None
    whole_windows: float
    break_even: BreakEven
    current: StaffingScenario
    unlimited: StaffingScenario

    @property
    def displayed_scenarios(self) -> list[StaffingScenario]:
        """The limits below the break-even, the policy's own limit and no limit, ascending."""
        scenarios = {
            scenario.reviews: scenario
            for scenario in self.teams
            if (scenario.reviews or 0) < self.break_even.count
        }
        scenarios |= {None: self.unlimited}
        scenarios |= {self.reviews: self.current}
        return sorted(scenarios.values(), key=lambda s: np.inf if s.reviews is None else s.reviews)


def analyze_staffing(backtest: Backtest) -> StaffingAnalysis:
    """Find the break-even number of reviews, and replay the review band at several limits."""
    replay = backtest.replay
    windows = replay.windows
    coverage = (
        compute_coverage(windows, replay.now_ms)
        if backtest.has_timestamps
        else np.ones(len(windows))
    )
    whole_windows = float(coverage.sum())
    if whole_windows < MIN_WHOLE_WINDOWS:
        coverage = np.ones(len(windows))
    window_count = float(coverage.sum())
    window_indices = np.searchsorted(
        [window.end_ms for window in windows], replay.now_ms, side="right"
    )
    intake_ms = np.array([window.intake_ms for window in windows])
    is_reachable = replay.now_ms >= intake_ms[window_indices]

    def rank_rows(rows: IntArray | slice, priority: FloatArray) -> IntArray:
        """Return the ranks by `priority` that `rows` would have in whole windows."""
        indices = window_indices[rows]
        return ((places(indices, priority[rows]) + 0.5) / coverage[indices]).astype(np.int64)

    is_case = is_reachable[replay.band_rows]
    case_rows = replay.band_rows[is_case]
    case_windows = window_indices[case_rows]
    cases = backtest.sample[case_rows]
    gain = replay.decisions.gain[case_rows]
    rank = rank_rows(case_rows, replay.decisions.gain)
    max_k = int(rank.max()) + 1 if len(rank) else min(len(backtest.sample), 100)
    saving = top_k_totals(rank, gain, max_k + 1) / window_count
    sufficient_limit = int(np.searchsorted(saving, 0.9 * saving[-1]))
    k = np.unique(np.linspace(0, max_k, _CURVE_POINT_COUNT + 1).round().astype(np.int64))

    def evaluate_reviews(
        limit: int | None, action: CodeArray, slot_counts: FloatArray
    ) -> StaffingScenario:
        """Evaluate the `action` of each case. A partial window has its share of `slot_counts`."""
        is_reviewed = action == Action.REVIEW
        used_counts = np.bincount(case_windows[is_reviewed], minlength=len(windows))
        scale = np.minimum(slot_counts * coverage / np.maximum(used_counts, 1), 1)
        weight = is_reviewed * scale[case_windows] / window_count
        costs = replace(cases, weight=cases.weight * weight).costs(
            {"with": action, "without": replay.decisions.two_way_action[case_rows]},
            replay.policy.review,
        )
        return StaffingScenario(
            limit,
            used=float(weight.sum()),
            expected_saving=float(gain @ weight),
            saving=costs["without"] - costs["with"] if backtest.has_labels else None,
            next_review=0.0 if limit is None or limit > max_k else float(np.diff(saving)[limit]),
        )

    limits = np.array([np.inf if window.reviews is None else window.reviews for window in windows])
    reviews = round(float(limits.mean())) if np.isfinite(limits).all() else None
    scenario_limits = {
        max(round(multiple * (reviews or sufficient_limit)), 1) for multiple in _CAPACITY_MULTIPLES
    }
    scenario_limits |= {sufficient_limit, sufficient_limit if reviews is None else reviews}
    scenarios = [
        evaluate_reviews(
            limit, replay.replay_band(reviews=limit)[is_case], np.full(len(windows), float(limit))
        )
        for limit in sorted(scenario_limits)
        if len(rank)
    ]

    precision_by_score = precision_by_gain = None
    if backtest.has_labels:
        sample = backtest.sample
        score_rank = rank_rows(slice(None), sample.probability)
        precision_by_score = precision_at_k(score_rank, sample.label, sample.weight, max_k)[k]
        if len(rank):
            precision_by_gain = precision_at_k(rank, cases.label, cases.weight, max_k)[k]
    return StaffingAnalysis(
        reviews,
        sufficient_limit,
        scenarios,
        k,
        saving[k],
        precision_by_score,
        precision_by_gain,
        whole_windows,
        _find_break_even(backtest, replay.decisions.gain[is_reachable], case_windows, coverage),
        current=evaluate_reviews(reviews, replay.decisions.action[case_rows], limits),
        unlimited=evaluate_reviews(
            None, np.full(len(rank), Action.REVIEW, np.int8), np.full(len(windows), np.inf)
        ),
    )


def _find_break_even(
    backtest: Backtest, gain: FloatArray, case_windows: IntArray, coverage: FloatArray
) -> BreakEven:
    """Compute the break-even from the `gain` of every reachable row, in the band or not.

    `case_windows` has the window index of each reachable row in the band.
    """
    replay = backtest.replay
    window_count = float(coverage.sum())
    case_count = len(case_windows)
    shift_count = len(replay.policy.capacity.shifts)
    window_shifts = np.array([window.shift for window in replay.windows])
    shift_case_counts = np.bincount(window_shifts[case_windows], minlength=shift_count).tolist()
    shift_window_counts = np.bincount(window_shifts, coverage, shift_count).tolist()

    best_gains = np.sort(gain)[::-1][: round(_CURVE_EXTENT * case_count)]
    review_counts = np.union1d(
        np.linspace(0, len(best_gains), _CURVE_POINT_COUNT + 1).astype(np.int64), [case_count]
    )
    return BreakEven(
        count=case_count / window_count,
        by_shift=[
            shift_case_counts[shift] / shift_window_counts[shift]
            if shift_window_counts[shift] >= MIN_WHOLE_WINDOWS
            else None
            for shift in range(shift_count)
        ],
        unreachable_count=(len(replay.band_rows) - case_count) / window_count,
        reviews=review_counts / window_count,
        expected_saving=np.append(0.0, np.cumsum(best_gains))[review_counts] / window_count,
    )
