"""Global thresholds: the cost sweep, and the best threshold within a false-positive budget."""

from dataclasses import dataclass

import msgspec
import numpy as np

from triage.analysis import neyman_pearson
from triage.analysis.sweep import Sweep, sweep
from triage.arrays import FloatArray
from triage.backtest.study.prices import render_costs
from triage.backtest.summary import Backtest
from triage.decisions import rule
from triage.policy.schema import Price

_ROUND_THRESHOLDS = np.arange(1, 20) / 20
_CURVE_POINT_COUNT = 300


@dataclass(frozen=True)
class SweepSummary:
    """In-sample threshold costs on the whole file, without review.

    `formula` has the 5th, 50th and 95th percentiles of the per-row thresholds.
    """

    in_sample_best: float
    in_sample_cost: float
    within_1_percent: tuple[float, float]
    within_5_percent: tuple[float, float]
    formula: FloatArray | None
    formula_cost: float
    round_thresholds: dict[str, float]
    thresholds: FloatArray
    costs: FloatArray


@dataclass(frozen=True)
class BudgetThreshold:
    """A threshold fitted on the earlier half, prices that yield it, and its later-half results.

    `toml` replaces all `[costs]` tables. It is None if no policy can yield `threshold`, such as
    when rows have their own prices.
    """

    threshold: float
    prices: dict[str, Price]
    recall: float
    false_positive_rate: float
    false_positive_bound: float
    cost: float
    toml: str | None


@dataclass(frozen=True)
class BudgetAnalysis:
    """The later half's ROC curve. `best` is None if no threshold meets `budget` at `confidence`."""

    budget: float
    confidence: float
    false_positive_rates: FloatArray
    recalls: FloatArray
    best: BudgetThreshold | None


def summarize_sweep(backtest: Backtest, full_sweep: Sweep) -> SweepSummary:
    """Summarize `full_sweep`, and compare it with the per-row thresholds of `backtest`."""
    row_thresholds = rule.compute_threshold(backtest.sample.prices)
    row_thresholds = row_thresholds[(row_thresholds > 0) & (row_thresholds <= 1)]
    percentiles = np.quantile(row_thresholds, [0.05, 0.5, 0.95]) if len(row_thresholds) else None
    within_5_percent = full_sweep.valley(0.05)
    landmarks = [
        threshold
        for threshold in (
            full_sweep.best(),
            *within_5_percent,
            *([] if percentiles is None else percentiles),
        )
        if 0 < threshold <= 1
    ]
    min_threshold = max(min([*landmarks, 0.1]) / 10, 1e-9)
    thresholds = np.union1d(
        np.geomspace(min_threshold, 1, _CURVE_POINT_COUNT),
        [landmark for landmark in landmarks if landmark >= min_threshold],
    )
    two_way_costs = backtest.sample.costs({"formula": backtest.replay.decisions.two_way_action})
    round_costs = full_sweep.cost[full_sweep.index(_ROUND_THRESHOLDS)].round(6).tolist()
    return SweepSummary(
        in_sample_best=full_sweep.best(),
        in_sample_cost=round(float(full_sweep.cost.min()), 6),
        within_1_percent=full_sweep.valley(0.01),
        within_5_percent=within_5_percent,
        formula=percentiles,
        formula_cost=two_way_costs["formula"],
        round_thresholds={
            f"{threshold:.2f}": cost for threshold, cost in zip(_ROUND_THRESHOLDS, round_costs)
        },
        thresholds=thresholds,
        costs=full_sweep.cost[full_sweep.index(thresholds)],
    )


def analyze_budget(backtest: Backtest, budget: float) -> BudgetAnalysis | None:
    """Find the best threshold with a false-positive rate within `budget`.

    Return None if `backtest` has no split.
    """
    if not backtest.split:
        return None
    max_weight = float(backtest.sample.genuine.max())
    earlier_sweep = sweep(backtest.sample[backtest.split.earlier])
    earlier_index = neyman_pearson.within_budget(earlier_sweep, budget, max_weight)
    mean_fp_price = float(f"{backtest.sample.prices.fp.mean():.2g}") or 1.0
    prices = (
        None
        if earlier_index is None
        else neyman_pearson.flat_prices(earlier_sweep, earlier_index, mean_fp_price)
    )
    del earlier_sweep

    later_sweep = sweep(backtest.sample[backtest.split.later])
    rates = np.geomspace(min(budget / 100, 1e-3), 1, _CURVE_POINT_COUNT)
    recalls = later_sweep.recall[
        np.searchsorted(later_sweep.false_positive_rate, rates, side="right") - 1
    ]
    best = None
    if prices:
        threshold = prices[0] / sum(prices)
        later_index = int(later_sweep.index(threshold))
        flat_prices = {"false_positive": Price(prices[0]), "false_negative": Price(prices[1])}
        costs = msgspec.structs.replace(
            backtest.replay.policy.costs,
            true_positive=Price(),
            true_negative=Price(),
            segments={},
            **flat_prices,
        )
        best = BudgetThreshold(
            threshold,
            flat_prices,
            later_sweep.recall[later_index],
            later_sweep.false_positive_rate[later_index],
            neyman_pearson.rate_bound(
                later_sweep.genuine[later_index], later_sweep.genuine[-1], max_weight
            ),
            round(later_sweep.cost[later_index], 6),
            None if backtest.row_price_count else render_costs(costs),
        )
    return BudgetAnalysis(budget, neyman_pearson.CONFIDENCE, rates, recalls, best)
