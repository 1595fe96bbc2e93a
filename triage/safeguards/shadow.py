"""Compares a shadow policy's decisions with the live ones, on the same transactions."""

import numpy as np

from triage.arrays import IntArray
from triage.decisions.actions import ACTION_NAMES, Action, compute_action_cost
from triage.decisions.batch import Decisions


def compare_decisions(
    live: Decisions, live_rows: IntArray, shadow: Decisions, shadow_rows: IntArray
) -> dict[str, float]:
    """Return additive totals: the count of each "live:shadow" action pair, and the savings.

    Each policy is optimal under its own prices and probabilities, so the saving is computed under
    both.
    """
    live_action = live.action[live_rows]
    shadow_action = shadow.action[shadow_rows]
    pair_counts = np.bincount(
        live_action * len(Action) + shadow_action, minlength=len(Action) ** 2
    ).tolist()
    names = [f"{live}:{shadow}" for live in ACTION_NAMES for shadow in ACTION_NAMES]
    sums: dict[str, float] = dict(zip(names, pair_counts))
    changed_indices = np.flatnonzero(live_action != shadow_action)
    for view, evaluator, rows, other in (
        ("live", live, live_rows[changed_indices], shadow),
        ("shadow", shadow, shadow_rows[changed_indices], live),
    ):
        probability = evaluator.transactions.probability[rows]
        prices = evaluator.transactions.prices[rows]
        review = evaluator.policy.review or other.policy.review
        live_cost, shadow_cost = (
            compute_action_cost(a[changed_indices], probability, prices, review)
            for a in (live_action, shadow_action)
        )
        sums[f"saving:{view}"] = float((live_cost - shadow_cost).sum())
    return sums
