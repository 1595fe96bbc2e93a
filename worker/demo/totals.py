"""Counts and costs of the demo's decisions."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from triage.analysis.sample import at_threshold
from triage.arrays import FloatArray
from triage.decisions.actions import Action, compute_action_cost
from triage.policy.schema import ReviewConfig
from triage.transactions.prices import Prices
from worker.messages import Decision


@dataclass
class Totals:
    """`actions` and the costs count each transaction's first decision, as a backtest does."""

    actions: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    dead_letters: int = 0
    labelled: int = 0
    cost: dict[str, float] = field(default_factory=dict)
    expected_cost: dict[str, float] = field(default_factory=dict)

    def add(
        self,
        decisions: list[Decision],
        label: FloatArray,
        weight: FloatArray,
        review: ReviewConfig | None,
    ) -> None:
        """Add `decisions`, each the first for its transaction, with `label` and its `weight`."""
        self.actions.update(decision.action for decision in decisions)
        self.labelled += int(np.count_nonzero(weight))
        if review is None and any(decision.action == "review" for decision in decisions):
            return  # `traffic` does not know the policy, so it cannot price a review.
        numbers = [
            (
                decision.probability,
                decision.cost_fp,
                decision.cost_fn,
                decision.cost_tp or 0,
                decision.cost_tn or 0,
            )
            for decision in decisions
        ]
        probability, *price_columns = np.array(numbers).T
        prices = Prices(*price_columns)
        codes = {action.name.lower(): action.value for action in Action}
        actions_by_strategy = {
            "This policy": np.array([codes[decision.action] for decision in decisions], np.int8),
            "Threshold 0.5": at_threshold(probability, 0.5),
            "Approve all": np.full(len(decisions), Action.APPROVE, np.int8),
        }
        for name, actions in actions_by_strategy.items():
            realised = float(weight @ compute_action_cost(actions, label, prices, review))
            expected = float(compute_action_cost(actions, probability, prices, review).sum())
            self.cost[name] = self.cost.get(name, 0) + realised
            self.expected_cost[name] = self.expected_cost.get(name, 0) + expected
