"""Forecasts the number of higher-ranked cases in the remainder of a window.

The forecast has three terms: the remainder of earlier windows, scaled to this window's volume; this
window's arrivals, extrapolated; and a surge, assumed to continue briefly. Every sum over cases is
an integer sum, so results are independent of the batch size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triage.arrays import FloatArray, IntArray
from triage.capacity.rank_histogram import (
    BIN_COUNT,
    BINS_PER_DOUBLING,
    BUCKET_COUNT,
    MAX_OUTLIER_COUNT,
    ArrivalStatistics,
    RankHistogram,
    accumulate_from_top,
    find_onset_bucket,
)

_WINDOW_WEIGHT = 1.0  # of one earlier window, against the whole of this one
_SHAPE_PRIOR_COUNT = 30.0  # cases of history that count as much as the assumed shape
_SHRINKAGE_Z_SQUARED = 9.0  # a difference of three standard deviations gets weight 0.5
_LEVEL_PRIOR_COUNT = 10.0  # cases that it takes to move a ratio half way
_MIN_OBSERVED_SHARE = 0.02  # a shorter look at a window is not scaled up any further
_PSEUDOCOUNT = 0.7  # better cases presumed, beyond those that were seen
_SURGE_MULTIPLIER = 2.0  # for each case of a surge so far


@dataclass(frozen=True, slots=True)
class BaselineForecast:
    """What a window is like, by the edges of buckets and bins.

    `ahead` has the cases from a bucket on and from a bin up; `share_ahead` the share of a window's
    cases from a bucket on. `weight` is the trust that they deserve: 0 without history.
    """

    ahead: FloatArray
    share_ahead: FloatArray
    weight: float
    cases: int

    @classmethod
    def from_history(cls, history: Sequence[RankHistogram], shape: FloatArray) -> BaselineForecast:
        """`history` is latest first. `shape` has each bucket's share, as assumed without it."""
        windows = [counts for counts in history if counts.sum() > MAX_OUTLIER_COUNT]
        ahead = np.zeros((BUCKET_COUNT + 1, BIN_COUNT + 1))
        observed = 0.0
        if windows:
            mean, observed = _compute_robust_mean(windows, shape)
            ahead[:-1] = accumulate_from_top(mean)[::-1].cumsum(axis=0)[::-1]
        assumed = np.append(shape[::-1].cumsum()[::-1], 0)
        cases = ahead[:, 0] * observed + _SHAPE_PRIOR_COUNT * assumed
        total = sum(int(counts.sum()) for counts in windows)
        return cls(ahead, cases / cases[0], _WINDOW_WEIGHT * observed, total)


def forecast_higher_ranked_count(
    arrivals: ArrivalStatistics, baseline: BaselineForecast, later_windows: float
) -> FloatArray:
    """For each case, the better ones to expect in the rest of its window and in `later_windows`."""
    bucket = arrivals.position.astype(np.int64)
    at_bucket_start, at_bucket_end = baseline.share_ahead[bucket], baseline.share_ahead[bucket + 1]
    bucket_fraction = arrivals.position - bucket
    share_ahead = at_bucket_start + bucket_fraction * (at_bucket_end - at_bucket_start)
    observed_share = np.maximum(
        baseline.share_ahead[arrivals.onset] - share_ahead, _MIN_OBSERVED_SHARE
    )
    remaining_share = share_ahead + later_windows

    # A case far above all others is less likely to be beaten than a new best by a hair.
    pseudocount = _PSEUDOCOUNT * np.exp2(-arrivals.lead / BINS_PER_DOUBLING)
    if not baseline.weight:
        # Without history the shape is a guess, so recent traffic corrects it.
        recent_share = baseline.share_ahead[arrivals.trend_from] - share_ahead
        trend = _compute_shrunk_ratio(
            arrivals.trend_cases, np.minimum(recent_share / observed_share, 1.0) * arrivals.cases
        )
        extrapolation_factor: FloatArray = np.clip(trend, 0.5, 2) * remaining_share / observed_share
        return (arrivals.better + pseudocount) * extrapolation_factor

    window_total = arrivals.interpolate(baseline.ahead, 0)
    at_bucket_start, at_bucket_end = (
        arrivals.interpolate(baseline.ahead, bucket),
        arrivals.interpolate(baseline.ahead, bucket + 1),
    )
    ahead = at_bucket_start + bucket_fraction * (at_bucket_end - at_bucket_start)
    level = _compute_shrunk_ratio(arrivals.cases, baseline.ahead[0, 0] * observed_share)
    steady = (
        baseline.weight * level * (ahead + later_windows * window_total)
        + (arrivals.better + pseudocount) * remaining_share
    ) / (baseline.weight + observed_share)

    expected_recent_count = level * (
        arrivals.interpolate(baseline.ahead, arrivals.recent_from) - ahead
    )
    surge = np.maximum(arrivals.recently_better - _compute_outlier_limit(expected_recent_count), 0)
    surge_multiplier = np.minimum((BUCKET_COUNT - arrivals.position) / 2, _SURGE_MULTIPLIER)
    expected: FloatArray = steady + surge * surge_multiplier
    return expected


def _compute_shrunk_ratio(cases: IntArray, expected: FloatArray) -> FloatArray:
    """Return `cases / expected`, shrunk towards 1 where the difference is not significant."""
    excess = cases - expected
    evidence_weight = excess**2 / (excess**2 + _SHRINKAGE_Z_SQUARED * (expected + 1))
    ratio: FloatArray = 1 + evidence_weight * excess / (expected + _LEVEL_PRIOR_COUNT)
    return ratio


def _compute_robust_mean(
    windows: list[RankHistogram], shape: FloatArray
) -> tuple[FloatArray, float]:
    """Return the mean of `windows` without outliers, and the effective number of windows."""
    first = find_onset_bucket(
        windows[-1].sum(axis=1)
    )  # counting began somewhere in the oldest window
    if len(windows) > 1:
        missed = windows[-2][:first].sum() > 3 * (MAX_OUTLIER_COUNT + 1)
        windows = windows[:-1] if missed else windows
    if len(windows) > 1:
        weights = _compute_outlier_weights(
            np.array([counts.sum(axis=0) for counts in windows]), quantile=0.5
        )
        weights /= weights.sum(axis=0)
        return np.einsum("wtb,wb->tb", np.array(windows, dtype=np.float64), weights), len(windows)

    # A lone window has only its own buckets to be compared with.
    first = find_onset_bucket(windows[0].sum(axis=1))
    filtered_counts = windows[0][first:] * _compute_outlier_weights(
        windows[0][first:], quantile=0.75
    )
    observed = float(shape[first:].sum())
    return np.vstack(
        [np.outer(shape[:first], filtered_counts.sum(axis=0) / observed), filtered_counts]
    ), observed


def _compute_outlier_weights(counts: IntArray, quantile: float) -> FloatArray:
    """1 for each count, but towards 0 from a bin up where its row has far more than most rows."""
    cumulative_counts = accumulate_from_top(counts)[:, :-1]
    limit = _compute_outlier_limit(np.quantile(cumulative_counts, quantile, axis=0, method="lower"))
    weights: FloatArray = (
        np.minimum.accumulate(limit / np.maximum(cumulative_counts, limit), axis=1) ** 2
    )
    return weights


def _compute_outlier_limit(expected: FloatArray) -> FloatArray:
    """Return the largest count that Poisson noise and a 25% rise over `expected` explain."""
    limit: FloatArray = 1.25 * expected + 3 * np.sqrt(np.abs(expected)) + 1
    return limit
