"""Labelled, weighted and priced transactions: the input of every analysis."""

from dataclasses import dataclass, replace

import numpy as np

from triage.arrays import CodeArray, FloatArray, IntArray
from triage.decisions import rule
from triage.decisions.actions import Action, compute_action_cost, encode_two_way_actions
from triage.policy.schema import ReviewConfig
from triage.transactions.prices import Prices

_CHUNK_SIZE = 1 << 16


@dataclass(frozen=True, slots=True)
class Sample:
    """One array entry per row. `weight` is 0 for an unknown label, and above 1 for a holdout."""

    probability: FloatArray
    label: FloatArray
    weight: FloatArray
    prices: Prices

    @classmethod
    def expected(cls, probability: FloatArray, prices: Prices) -> Sample:
        """Return a sample labelled with `probability`, so that its costs are expected costs."""
        return cls(probability, probability, np.broadcast_to(1.0, len(probability)), prices)

    def __len__(self) -> int:
        return len(self.probability)

    def __getitem__(self, rows: IntArray | slice) -> Sample:
        return Sample(
            self.probability[rows], self.label[rows], self.weight[rows], self.prices[rows]
        )

    def scored(self, probability: FloatArray) -> Sample:
        """Return a copy with another model's `probability`."""
        return replace(self, probability=probability)

    @property
    def frauds(self) -> FloatArray:
        return self.weight * self.label

    @property
    def genuine(self) -> FloatArray:
        return self.weight * (1 - self.label)

    @property
    def has_both_labels(self) -> bool:
        known = self.weight > 0
        return bool((known & (self.label > 0)).any() and (known & (self.label < 1)).any())

    def approving(self) -> FloatArray:
        """Return the weighted cost of approving each row."""
        return self.weight * rule.compute_approve_cost(self.label, self.prices)

    def declining(self) -> FloatArray:
        """Return the weighted cost of declining each row."""
        return self.weight * rule.compute_decline_cost(self.label, self.prices)

    def approve_all(self) -> float:
        """Return the total cost of approving every row, summed in chunks to limit memory."""
        chunks = (self[start : start + _CHUNK_SIZE] for start in range(0, len(self), _CHUNK_SIZE))
        return float(sum(chunk.approving().sum() for chunk in chunks))

    def savings(
        self, action: CodeArray, review: ReviewConfig | None = None
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices whose `action` is not approve, and each one's saving over approval."""
        rows = np.flatnonzero(action != Action.APPROVE)
        not_approved = self[rows]
        cost = compute_action_cost(action[rows], not_approved.label, not_approved.prices, review)
        return rows, not_approved.approving() - not_approved.weight * cost

    def costs(
        self, actions: dict[str, CodeArray], review: ReviewConfig | None = None
    ) -> dict[str, float]:
        """Return the total cost of each strategy in `actions`. `review` prices reviewed rows."""
        approve_all_cost = self.approve_all()
        return {
            name: round(approve_all_cost - float(self.savings(action, review)[1].sum()), 6) + 0.0
            for name, action in actions.items()
        }


def at_threshold(probability: FloatArray, threshold: float) -> CodeArray:
    """Return action codes: decline where `probability` >= `threshold`, otherwise approve."""
    return encode_two_way_actions(probability >= threshold)
