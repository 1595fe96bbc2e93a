"""Cost curves (Drummond and Holte, 2006): a model's cost for all prices and fraud rates.

The x-axis is the probability cost: the frauds' share of the total misclassification cost. Each
threshold is a straight line over it, and the lower envelope is the minimum over all thresholds.
Costs are normalized by the cost of misclassifying every row.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from triage.analysis.sample import Sample
from triage.analysis.sweep import Sweep
from triage.arrays import FloatArray, find_runs


@dataclass(frozen=True, slots=True)
class CostCurve:
    """The error rates of the thresholds on the ROC convex hull. No other can be optimal."""

    false_positive_rate: FloatArray
    miss_rate: FloatArray

    def lines(self, probability_cost: FloatArray) -> FloatArray:
        """Return the normalized cost at each `probability_cost`, with one row per threshold."""
        slope = self.miss_rate - self.false_positive_rate
        return self.false_positive_rate[:, None] + slope[:, None] * probability_cost

    def envelope(self, probability_cost: FloatArray) -> FloatArray:
        """Return the minimum normalized cost at each `probability_cost`."""
        lowest: FloatArray = self.lines(probability_cost).min(axis=0)
        return lowest

    @property
    def corners(self) -> FloatArray:
        """The probability costs of the envelope's vertices, including 0 and 1."""
        false_positive_increase = np.diff(self.false_positive_rate)
        miss_decrease = -np.diff(self.miss_rate)
        return np.unique(
            [0, *(false_positive_increase / (false_positive_increase + miss_decrease)), 1]
        )


@dataclass(frozen=True, slots=True)
class Lead:
    """A probability cost range, `low` to `high`, in which `model` (0 or 1) is cheaper."""

    low: float
    high: float
    model: int


def cost_curve(sweep: Sweep) -> CostCurve:
    """Return the cost curve of `sweep`, from the convex hull of its ROC points."""
    x, y = sweep.false_positive_rate, sweep.recall
    recall_steps = np.flatnonzero(np.diff(y) > 0) + 1
    hull = [(0.0, 0.0)]
    for point in [*zip(x[recall_steps].tolist(), y[recall_steps].tolist()), (1.0, 1.0)]:
        while len(hull) > 1:
            (ax, ay), (bx, by) = hull[-2:]
            if (bx - ax) * (point[1] - ay) < (by - ay) * (point[0] - ax):
                break
            hull.pop()
        hull.append(point)
    false_positive_rate, recall = np.array(hull).T
    return CostCurve(false_positive_rate, 1 - recall)


def probability_cost(sample: Sample) -> float:
    """Return the probability cost that the prices and labels of `sample` imply."""
    fraud_cost = max(float(sample.frauds @ (sample.prices.fn - sample.prices.tp)), 0)
    genuine_cost = max(float(sample.genuine @ (sample.prices.fp - sample.prices.tn)), 0)
    return fraud_cost / (fraud_cost + genuine_cost) if fraud_cost else 0.0


def leads(first: CostCurve, second: CostCurve) -> list[Lead]:
    """Return the exact ranges in which `first` or `second` is cheaper. Ties are omitted."""

    def compute_difference(probability_costs: FloatArray) -> FloatArray:
        return np.round(first.envelope(probability_costs) - second.envelope(probability_costs), 12)

    corners = np.union1d(first.corners, second.corners)
    crossings = [
        left + (right - left) * left_difference / (left_difference - right_difference)
        for (left, left_difference), (right, right_difference) in pairwise(
            zip(corners, compute_difference(corners))
        )
        if left_difference * right_difference < 0
    ]
    edges = np.union1d(corners, crossings)
    sign = np.sign(compute_difference((edges[1:] + edges[:-1]) / 2)).astype(np.int64)
    return [
        Lead(float(edges[run.start]), float(edges[run.stop]), int(sign[run.start] > 0))
        for run in find_runs(sign)
        if sign[run.start]
    ]
