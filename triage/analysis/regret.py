"""The minimax-regret rule for prices that are known only as ranges.

Regret is a rule's cost minus that of the optimal rule under the true prices. For one transaction,
the regret of declining is highest at the maximum false positive price and the minimum false
negative price, and that of approving in the opposite corner. The two are equal at the threshold of
the midpoint prices, so the minimax rule is the standard rule at those prices.

Over a file, one pair of true prices applies to all rows, which may be unevenly distributed around
the threshold. `safest_strictness` finds the minimax rule for that case.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from triage.analysis.sample import Sample
from triage.arrays import BoolArray, FloatArray
from triage.decisions import rule
from triage.errors import InputError
from triage.policy.field_types import MAX_MONEY
from triage.policy.schema import Price
from triage.transactions.prices import Prices


@dataclass(frozen=True, slots=True)
class PriceRange:
    """A range of absolute prices or, if `relative`, of multiples of each transaction's price."""

    low: float = 0.5
    high: float = 2.0
    relative: bool = True

    @classmethod
    def parse(cls, text: str) -> PriceRange:
        """Parse `text` such as `25:100` or `0.5x:2x`, or raise `InputError`."""
        match = re.fullmatch(r"(\d*\.?\d+)(x?):(\d*\.?\d+)\2", text.lower().replace(" ", ""))
        if not match or not float(match[1]) <= float(match[3]) <= MAX_MONEY:
            raise InputError(
                f"{text!r} is not a price range; give LOW:HIGH in money, such as 25:100, "
                "or in multiples of the policy's price, such as 0.5x:2x"
            )
        return cls(float(match[1]), float(match[3]), bool(match[2]))

    def at(self, share: float) -> float:
        """Interpolate between `low` (`share` 0) and `high` (`share` 1)."""
        return self.low + share * (self.high - self.low)

    def prices(self, own: FloatArray, share: float) -> FloatArray:
        """Return each row's price at `share` of the range, given the policy's prices `own`."""
        return own * self.at(share) if self.relative else np.broadcast_to(self.at(share), len(own))

    def price(self, own: Price, share: float) -> Price:
        """Return the price at `share` of the range, given the policy's price `own`."""
        value = self.at(share)
        return Price(own.fixed * value, own.rate * value) if self.relative else Price(value)


@dataclass(frozen=True, slots=True)
class Uncertainty:
    """The ranges of the false positive and false negative prices."""

    fp: PriceRange = PriceRange()
    fn: PriceRange = PriceRange()

    def prices(self, own: Prices, fp_share: float, fn_share: float) -> Prices:
        """Return `own` with its error prices set to `fp_share` and `fn_share` of their ranges."""
        fp, fn = self.fp.prices(own.fp, fp_share), self.fn.prices(own.fn, fn_share)
        return replace(own, fp=fp, fn=fn)


MIDPOINT = 0.5
"""The strictness that minimizes the maximum regret of a single transaction."""


def declines_at(sample: Sample, uncertainty: Uncertainty, strictness: float) -> BoolArray:
    """Return the decline mask of `sample` for prices within `uncertainty`.

    `strictness` interpolates from the corner that declines least (0) to the opposite one (1).
    """
    prices = uncertainty.prices(sample.prices, 1 - strictness, strictness)
    return rule.compute_decline_mask(sample.probability, prices)


def safest_strictness(sample: Sample, uncertainty: Uncertainty) -> float:
    """Return the strictness, in steps of 0.01, that minimizes the maximum regret on `sample`."""
    price_sensitive = declines_at(sample, uncertainty, 0) != declines_at(sample, uncertainty, 1)
    sample = sample[np.flatnonzero(price_sensitive)]

    def compute_max_regret(strictness: float) -> tuple[float, float]:
        declines = declines_at(sample, uncertainty, strictness)
        return regrets(sample, declines, uncertainty, steps=2).max(), abs(strictness - MIDPOINT)

    return min((step / 100 for step in range(101)), key=compute_max_regret)


def regrets(
    sample: Sample, declines: BoolArray, uncertainty: Uncertainty, steps: int = 7
) -> FloatArray:
    """Return the regret of `declines` on a `steps` × `steps` grid of prices, indexed [fp, fn].

    On `Sample.expected`, regret is convex in the prices, so its maximum is at a corner of the grid.
    On observed labels, it can be negative by chance.
    """
    min_declines, max_declines = (declines_at(sample, uncertainty, corner) for corner in (0, 1))
    price_sensitive = np.flatnonzero((declines != max_declines) | (declines != min_declines))
    sample = sample[price_sensitive]
    declines = declines[price_sensitive]

    def compute_regret(fp_share: float, fn_share: float) -> float:
        repriced = replace(sample, prices=uncertainty.prices(sample.prices, fp_share, fn_share))
        optimal_declines = rule.compute_decline_mask(repriced.probability, repriced.prices)
        extra_cost = (repriced.declining() - repriced.approving()) * (
            declines.astype(np.int8) - optimal_declines
        )
        return round(float(extra_cost.sum()), 6)

    shares = np.linspace(0, 1, steps).tolist()
    return np.array([[compute_regret(fp, fn) for fn in shares] for fp in shares])
