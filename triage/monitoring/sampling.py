"""A small weighted sample of recent transactions, without ids, to try other policies on.

It is a priority sample (Duffield, Lund and Thorup): each transaction gets the priority size / u,
for a uniform u, and a day keeps its highest. So the rare large and doubtful ones, which decide
every answer, are nearly all in it, and weights make sums over it unbiased.
"""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from triage.arrays import FloatArray, IntArray
from triage.capacity import pacing
from triage.capacity.overrides import OverridePeriod
from triage.capacity.schedule import Schedule
from triage.decisions import rule
from triage.decisions.actions import compute_action_cost
from triage.decisions.batch import Decisions, decide_transactions
from triage.durations import HOUR_MS
from triage.policy.schema import InputConfig, Policy
from triage.transactions.batch import Transactions, read_transactions

ROWS_PER_DAY = 2000
_MAX_WINDOW_COUNT = 32


class SampledTransaction(NamedTuple):
    size: float
    timestamp: int
    score: float | None
    amount: float | None
    segment: str | None
    model_version: str | None
    cost_fp: float | None
    cost_fn: float | None


@dataclass(frozen=True)
class PolicyEffect:
    """What a policy would have done to the sample's period. All figures are estimates."""

    hours: float
    transactions: float
    declines: float
    reviews: float
    undecidable: float
    expected_cost: float
    gain: float


def compute_sizes(transactions: Transactions) -> FloatArray:
    """Return each sampling size. It uses no price, so a sample stays valid if prices change."""
    return 0.02 + np.sqrt(transactions.probability * np.fmax(transactions.amount, 1))


def make_sampled_transactions(
    transactions: Transactions, times_ms: IntArray
) -> list[SampledTransaction]:
    numbers = np.array(
        [transactions.score, transactions.amount, transactions.cost_fp, transactions.cost_fn]
    )
    score, amount, cost_fp, cost_fn = np.where(np.isfinite(numbers), numbers, np.array(None))
    columns = (
        compute_sizes(transactions),
        times_ms,
        score,
        amount,
        transactions.segment,
        transactions.model_version,
        cost_fp,
        cost_fn,
    )
    return list(map(SampledTransaction, *(column.tolist() for column in columns), strict=False))


def compute_weights(priority: FloatArray, size: FloatArray) -> FloatArray:
    """For one day, lowest priority first. In a full sample, the lowest only marks the cut."""
    if len(priority) < ROWS_PER_DAY:
        return np.ones(len(priority))
    return np.append(0.0, np.maximum(priority[0] / size[1:], 1))


@dataclass(frozen=True)
class TrafficSample:
    rows: list[SampledTransaction]
    weight: FloatArray

    def estimate_effect(
        self,
        policy: Policy,
        override: OverridePeriod | int | None = None,
        pricing_policy: Policy | None = None,
    ) -> PolicyEffect:
        """Takes each window's slots to go to its best cases, as pacing very nearly has them.

        An integer `override` replaces the number of every window. With `pricing_policy`, the cost
        and the gain use its prices and probabilities, and cover the rows that both can decide.
        """
        decisions, weight = self.decide(policy)
        transactions = decisions.transactions
        band_rows = decisions.review_rows
        times = transactions.timestamp_ms
        order = {"gain": -decisions.gain, "score": -transactions.probability, "arrival": times}
        period = OverridePeriod(override) if isinstance(override, int) else override
        reviewed_weight = np.zeros(len(weight))
        for window, indices in Schedule.from_policy(policy).split(times[band_rows]):
            rows = band_rows[indices]
            rows = rows[times[rows] >= window.intake_ms]
            rows = rows[np.argsort(order[policy.capacity.rank_by][rows], kind="stable")]
            reviewed_weight[rows] = _allocate_window(
                weight[rows], times[rows], window.reviews, period
            )
        priced = self.decide(pricing_policy)[0].transactions if pricing_policy else transactions
        _, rows, priced_rows = np.intersect1d(transactions.row, priced.row, return_indices=True)
        priced = priced[priced_rows]
        cost = compute_action_cost(
            decisions.two_way_action[rows], priced.probability, priced.prices, None
        )
        gain = 0.0
        if review := (pricing_policy or policy).review or policy.review:
            review_cost = rule.compute_review_cost(priced.probability, priced.prices, review)
            gain = float(reviewed_weight[rows] @ (cost - review_cost))
        return PolicyEffect(
            hours=float(np.ptp(times)) / HOUR_MS if len(times) else 0.0,
            transactions=float(self.weight.sum()),
            declines=float((weight - reviewed_weight) @ decisions.decline_mask),
            reviews=float(reviewed_weight.sum()),
            undecidable=float(np.delete(self.weight, transactions.row).sum()),
            expected_cost=float(weight[rows] @ cost) - gain,
            gain=gain,
        )

    def build_rank_histograms(self, policy: Policy) -> dict[int, pacing.RankHistogram]:
        """What pacing would have learned from the sample's period under this policy."""
        decisions, weight = self.decide(policy)
        band_rows = decisions.review_rows
        times = decisions.transactions.timestamp_ms[band_rows]
        ranks = pacing.compute_ranks(decisions, band_rows)
        counts = {}
        for window, indices in Schedule.from_policy(policy).split(times)[-_MAX_WINDOW_COUNT:]:
            cells = pacing.compute_cells(window, times[indices], ranks[indices])
            weighted_counts = np.bincount(
                cells, weight[band_rows[indices]], pacing.BUCKET_COUNT * pacing.BIN_COUNT
            )
            integer_counts = np.diff(
                np.round(np.cumsum(weighted_counts)), prepend=0
            )  # no fraction is lost
            counts[window.start_ms] = integer_counts.astype(np.int64).reshape(
                pacing.BUCKET_COUNT, pacing.BIN_COUNT
            )
        return counts

    def decide(self, policy: Policy) -> tuple[Decisions, FloatArray]:
        """The rows that the policy can decide, with the whole band in review, and their weights."""
        policy = msgspec.structs.replace(policy, input=InputConfig())
        columns = {
            name: [row[index] for row in self.rows]
            for index, name in enumerate(SampledTransaction._fields)
        }
        transactions, _ = read_transactions(columns, policy)
        return decide_transactions(transactions, policy), self.weight[transactions.row]


def _allocate_window(
    weight: FloatArray, times_ms: IntArray, reviews: int | None, override: OverridePeriod | None
) -> FloatArray:
    """Return the reviewed part of each `weight` of one window, whose rows are sorted best first."""
    reviewed_weight = _take_best(weight, reviews)
    if override is None:
        return reviewed_weight
    before_mask = times_ms < override.start_ms
    after_mask = times_ms >= (np.inf if override.end_ms is None else override.end_ms)
    active_mask = ~before_mask & ~after_mask
    if reviews is not None and override.reviews >= reviews:
        return reviewed_weight + _take_best(
            (weight - reviewed_weight) * active_mask, override.reviews - reviews
        )

    reviewed_weight *= before_mask
    reviewed_weight += (
        _take_best(weight * ~before_mask, override.reviews - reviewed_weight.sum()) * active_mask
    )
    free_count = None if reviews is None else reviews - reviewed_weight.sum()
    return reviewed_weight + _take_best(weight * after_mask, free_count)


def _take_best(weight: FloatArray, max_count: float | None) -> FloatArray:
    """Return the part of each `weight` that lies within the first `max_count` of their sum."""
    taken = np.minimum(np.cumsum(weight), np.inf if max_count is None else max(max_count, 0))
    return np.diff(taken, prepend=0)
