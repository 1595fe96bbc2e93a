"""The cost of every global threshold, computed with one sort."""

from dataclasses import dataclass

import numpy as np

from triage.analysis.sample import Sample
from triage.arrays import FloatArray, IntArray


@dataclass(frozen=True, slots=True)
class Sweep:
    """Entry i describes declining every row with a probability of at least `thresholds[i]`.

    `thresholds` descends from infinity, which declines nothing, through each distinct probability.
    `frauds` and `genuine` are the total weights of the declined rows.
    """

    thresholds: FloatArray
    cost: FloatArray
    frauds: FloatArray
    genuine: FloatArray

    @property
    def recall(self) -> FloatArray:
        recall: FloatArray = self.frauds / self.frauds[-1]
        return recall

    @property
    def false_positive_rate(self) -> FloatArray:
        rate: FloatArray = self.genuine / self.genuine[-1]
        return rate

    def index(self, thresholds: FloatArray | float) -> IntArray:
        """Return the indices of the entries that decline the same rows as `thresholds`."""
        below = np.searchsorted(self.thresholds[::-1], thresholds)
        return np.asarray(len(self.thresholds) - 1 - below)

    def best(self) -> float:
        """Return the cheapest threshold, or the highest of several that tie."""
        return float(self.thresholds[np.argmin(self.cost)])

    def f1(self, all_frauds: float) -> FloatArray:
        """Return each threshold's F1 score, given the total fraud weight `all_frauds`."""
        return 2 * self.frauds / (self.frauds + self.genuine + all_frauds)

    def valley(self, tolerance: float) -> tuple[float, float]:
        """Return the contiguous threshold range whose cost is within `tolerance` of the minimum.

        `tolerance` is relative. The range contains `best()`.
        """
        best = int(np.argmin(self.cost))
        outside = np.flatnonzero(self.cost > self.cost[best] + abs(self.cost[best]) * tolerance)
        first = outside[outside < best].max(initial=-1) + 1
        last = outside[outside > best].min(initial=len(self.cost)) - 1
        return float(self.thresholds[last]), float(self.thresholds[first])


def sweep(sample: Sample) -> Sweep:
    """Evaluate every distinct probability in `sample` as a threshold."""
    order = np.argsort(sample.probability)[::-1]
    descending = sample.probability[order]
    is_last_tie = np.append(descending[1:] != descending[:-1], True)[: len(order)]
    tie_ends = np.flatnonzero(is_last_tie)
    thresholds = np.append(np.inf, descending[tie_ends])
    del descending

    def accumulate(values: FloatArray) -> FloatArray:
        values = values[order]
        return np.append(0.0, np.cumsum(values, out=values)[tie_ends])

    approve_costs = sample.approving()
    cost = approve_costs.sum() + accumulate(sample.declining() - approve_costs)
    del approve_costs
    return Sweep(thresholds, cost, accumulate(sample.frauds), accumulate(sample.genuine))


def best_thresholds(sample: Sample) -> tuple[float, float]:
    """Return the cheapest threshold for `sample`, and the one with the highest F1 score.

    The top decile is swept first. All rows are swept only if a lower threshold could be better,
    assuming that it declined every remaining fraud and no further genuine row.
    """
    frauds = sample[np.flatnonzero(sample.label > 0)]
    all_frauds = float(frauds.frauds.sum())
    cutoff = np.quantile(sample.probability[:: len(sample) // 10_000 + 1], 0.9)
    result = sweep(sample[np.flatnonzero(sample.probability >= cutoff)])
    frauds_below = frauds[np.flatnonzero(frauds.probability < cutoff)]
    cost_lower_bound = (
        result.cost[-1] - np.maximum(frauds_below.approving() - frauds_below.declining(), 0).sum()
    )
    f1_upper_bound = 2 * all_frauds / (2 * all_frauds + result.genuine[-1])
    if (
        cost_lower_bound < result.cost.min()
        or f1_upper_bound > result.f1(all_frauds).max()
        or (sample.prices.fp < sample.prices.tn).any()
    ):
        result = sweep(sample)
    return result.best(), float(result.thresholds[np.argmax(result.f1(all_frauds))])
