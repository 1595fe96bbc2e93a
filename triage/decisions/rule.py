"""The cost rule: the expected cost of each action, and the choice of the cheapest.

With a label (1 or 0) as `probability`, the cost functions return the realized cost.
"""

import numpy as np

from triage.arrays import BoolArray, FloatArray
from triage.policy.schema import ReviewConfig
from triage.transactions.prices import Prices


def compute_approve_cost(probability: FloatArray, prices: Prices) -> FloatArray:
    return probability * prices.fn + (1 - probability) * prices.tn


def compute_decline_cost(probability: FloatArray, prices: Prices) -> FloatArray:
    return probability * prices.tp + (1 - probability) * prices.fp


def compute_review_cost(
    probability: FloatArray, prices: Prices, review: ReviewConfig | None
) -> FloatArray:
    """Return `review.cost` plus the expected cost of the verdict, given its error rates."""
    if review is None:
        raise ValueError("review is None; the cost of a review requires the policy's [review]")
    fraud_cost = review.catch_rate * prices.tp + (1 - review.catch_rate) * prices.fn
    genuine_cost = review.clear_rate * prices.tn + (1 - review.clear_rate) * prices.fp
    return review.cost + probability * fraud_cost + (1 - probability) * genuine_cost


def compute_threshold(prices: Prices) -> FloatArray:
    """Return the probability from which a decline is cheaper, or NaN where `prices` give none."""
    false_positive_regret = prices.fp - prices.tn
    total_regret = false_positive_regret + (prices.fn - prices.tp)
    return false_positive_regret / np.where(total_regret > 0, total_regret, np.nan)


def compute_decline_mask(probability: FloatArray, prices: Prices) -> BoolArray:
    """Return True where `probability` reaches the threshold.

    A row without a threshold is declined only if that is strictly cheaper than an approval.
    """
    threshold = compute_threshold(prices)
    decline_mask = probability >= threshold
    if (no_threshold_mask := np.isnan(threshold)).any():
        decline_mask |= no_threshold_mask & (
            compute_decline_cost(probability, prices) < compute_approve_cost(probability, prices)
        )
    return decline_mask


def compute_review_gain(
    probability: FloatArray, prices: Prices, review: ReviewConfig
) -> FloatArray:
    """Return a review's expected saving over the two-way action. It is positive in Chow's band."""
    two_way_cost = np.minimum(
        compute_approve_cost(probability, prices), compute_decline_cost(probability, prices)
    )
    return two_way_cost - compute_review_cost(probability, prices, review)
