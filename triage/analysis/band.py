"""The review band: the probabilities at which review is the cheapest action, by amount."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import CategoricalColumn, FloatArray
from triage.decisions import rule
from triage.policy.schema import Policy
from triage.transactions.prices import compute_prices


@dataclass(frozen=True, slots=True)
class Band:
    """Review is cheapest between `low` and `high` at each `amount`.

    Where it never is, both equal `threshold`.
    """

    amount: FloatArray
    threshold: FloatArray
    low: FloatArray
    high: FloatArray


def band(policy: Policy, amount: FloatArray, segment: str | None = None) -> Band:
    """Return the review band of `policy` at each `amount`, using the prices of `segment`.

    Every expected cost is linear in the probability, so the edges are line intersections.
    """
    no_overrides = np.full(len(amount), np.nan)
    segments = CategoricalColumn([segment], np.zeros(len(amount), dtype=np.int64))
    prices = compute_prices(policy.costs, amount, segments, no_overrides, no_overrides)
    threshold = rule.compute_threshold(prices)
    if policy.review is None:
        return Band(amount, threshold, threshold, threshold)

    endpoints = np.array([[0.0], [1.0]])
    review_costs = rule.compute_review_cost(endpoints, prices, policy.review)
    low, high = np.zeros(len(amount)), np.ones(len(amount))
    for compute_automatic_cost in (rule.compute_approve_cost, rule.compute_decline_cost):
        gain_at_0, gain_at_1 = compute_automatic_cost(endpoints, prices) - review_costs
        crossing = gain_at_0 / np.where(gain_at_0 == gain_at_1, np.nan, gain_at_0 - gain_at_1)
        low = np.where(gain_at_0 <= 0, np.maximum(low, np.where(gain_at_1 > 0, crossing, 1)), low)
        high = np.where(
            gain_at_1 <= 0, np.minimum(high, np.where(gain_at_0 > 0, crossing, 0)), high
        )
    has_band = low < high
    return Band(
        amount, threshold, np.where(has_band, low, threshold), np.where(has_band, high, threshold)
    )
