"""Sensitivity to uncertain prices, and the review bands of the policy's prices."""

from dataclasses import dataclass

import msgspec
import numpy as np

from triage.analysis.band import Band, band
from triage.analysis.regret import (
    MIDPOINT,
    PriceRange,
    Uncertainty,
    declines_at,
    regrets,
    safest_strictness,
)
from triage.arrays import FloatArray
from triage.backtest.summary import Backtest
from triage.decisions import rule
from triage.errors import InputError
from triage.policy.loading import parse_policy
from triage.policy.rendering import render_policy
from triage.policy.schema import CostsConfig, Policy, Price, ScoresConfig
from triage.transactions.prices import compute_prices

_MAX_BANDS = 4


@dataclass(frozen=True)
class PriceProposal:
    """`toml` replaces all `[costs]` tables of the policy.

    Without review, it changes the action of `changed_rows` rows. A row keeps its `cost_fp` and
    `cost_fn`, so `worst_expected_regret` may exceed that of the minimax prices.
    """

    toml: str
    changed_rows: int
    worst_expected_regret: float


@dataclass(frozen=True)
class MinimaxPrices:
    """Minimax-regret prices, and their maximum regret over the whole file.

    `prices` is keyed by segment, with "" for `[costs]`. `threshold` is None if it differs between
    rows. `proposal` is None unless a policy with these prices has less regret than the current one.
    """

    prices: dict[str, dict[str, Price]]
    threshold: float | None
    worst_expected_regret: float
    worst_regret_by_labels: float | None
    proposal: PriceProposal | None


@dataclass(frozen=True)
class RegretAnalysis:
    """Regret without review. `policy_grid` has the policy's expected regret by true prices."""

    false_positive: PriceRange
    false_negative: PriceRange
    midpoint: MinimaxPrices
    safest_on_file: MinimaxPrices
    policy_worst: float
    policy_grid: FloatArray

    @property
    def proposal(self) -> PriceProposal | None:
        """The proposal with the lowest worst regret on the file, if there is any."""
        proposals = filter(None, (self.midpoint.proposal, self.safest_on_file.proposal))
        return min(proposals, key=lambda proposal: proposal.worst_expected_regret, default=None)


@dataclass(frozen=True)
class SegmentBand:
    """The review band of `segment`, which is None for the default prices."""

    segment: str | None
    edges: Band


def analyze_regret(backtest: Backtest, uncertainty: Uncertainty) -> RegretAnalysis:
    """Compute the regret of the policy and of the minimax prices within `uncertainty`."""
    grid = regrets(backtest.expected_sample, backtest.replay.decisions.decline_mask, uncertainty)
    strictnesses = (MIDPOINT, safest_strictness(backtest.expected_sample, uncertainty))
    midpoint, safest = (
        _evaluate_strictness(backtest, uncertainty, strictness, float(grid.max()))
        for strictness in strictnesses
    )
    return RegretAnalysis(uncertainty.fp, uncertainty.fn, midpoint, safest, float(grid.max()), grid)


def compute_bands(backtest: Backtest) -> list[SegmentBand]:
    """Return the default band and those of the first segments, over the amounts in `backtest`."""
    policy = backtest.replay.policy
    amount = backtest.replay.decisions.transactions.amount
    positive_amounts = amount[amount > 0]
    amount_range = (
        np.quantile(positive_amounts, [0.01, 0.9999]) if len(positive_amounts) else [1, 1000]
    )
    low, high = np.floor(np.log10(amount_range[0])), np.ceil(np.log10(amount_range[1]))
    amounts = np.logspace(np.clip(low, high - 5, high - 2), high, 121)
    segments = [None, *policy.costs.segments][:_MAX_BANDS]
    return [SegmentBand(segment, band(policy, amounts, segment)) for segment in segments]


def render_costs(costs: CostsConfig) -> str | None:
    """Return all `[costs]` tables of `costs`, or None if a policy with them is invalid."""
    text = render_policy(Policy(costs, ScoresConfig(calibrated=True)))
    try:
        parse_policy(text)
    except InputError:
        return None
    return "\n\n".join(table for table in text.split("\n\n") if table.startswith("[costs"))


def _evaluate_strictness(
    backtest: Backtest, uncertainty: Uncertainty, strictness: float, policy_regret: float
) -> MinimaxPrices:
    """Return the prices at `strictness` within `uncertainty`, and their maximum regret.

    They are proposed only if they reduce `policy_regret`.
    """
    costs = backtest.replay.policy.costs
    ranges = {
        "false_positive": (uncertainty.fp, 1 - strictness),
        "false_negative": (uncertainty.fn, strictness),
    }
    prices = {
        segment: {
            key: _round_price(price_range.price(price, share))
            for key, (price_range, share) in ranges.items()
            if (price := getattr(table, key))
        }
        for segment, table in {"": costs, **costs.segments}.items()
    }
    declines = declines_at(backtest.sample, uncertainty, strictness)
    thresholds = rule.compute_threshold(
        uncertainty.prices(backtest.sample.prices, 1 - strictness, strictness)
    )
    return MinimaxPrices(
        {segment: table for segment, table in prices.items() if table},
        float(thresholds[0]) if thresholds.min() == thresholds.max() else None,
        regrets(backtest.expected_sample, declines, uncertainty, steps=2).max(),
        regrets(backtest.sample, declines, uncertainty).max() if backtest.has_labels else None,
        _propose_prices(backtest, uncertainty, prices, policy_regret),
    )


def _round_price(price: Price) -> Price:
    return Price(float(f"{price.fixed:.12g}"), float(f"{price.rate:.12g}"))


def _propose_prices(
    backtest: Backtest,
    uncertainty: Uncertainty,
    prices: dict[str, dict[str, Price]],
    policy_regret: float,
) -> PriceProposal | None:
    """Decide the file with `prices` in the policy. Return None unless `policy_regret` falls."""
    decisions = backtest.replay.decisions
    transactions = decisions.transactions
    segments = {
        name: msgspec.structs.replace(table, **prices[name])
        for name, table in decisions.policy.costs.segments.items()
    }
    costs = msgspec.structs.replace(decisions.policy.costs, segments=segments, **prices[""])
    row_prices = compute_prices(
        costs, transactions.amount, transactions.segment, transactions.cost_fp, transactions.cost_fn
    )
    declines = rule.compute_decline_mask(transactions.probability, row_prices)
    regret = float(regrets(backtest.expected_sample, declines, uncertainty, steps=2).max())
    if regret >= policy_regret or not (toml := render_costs(costs)):
        return None
    return PriceProposal(toml, int(np.count_nonzero(declines != decisions.decline_mask)), regret)
