"""The four prices of each transaction."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import CategoricalColumn, FloatArray, IntArray, select_rows
from triage.policy.schema import CostsConfig


@dataclass(frozen=True, slots=True)
class Prices:
    """What it costs to decline a fraud (tp) or a genuine payment (fp), or to approve (fn, tn)."""

    fp: FloatArray
    fn: FloatArray
    tp: FloatArray
    tn: FloatArray

    def __getitem__(self, rows: IntArray | slice) -> Prices:
        return Prices(
            *(select_rows(column, rows) for column in (self.fp, self.fn, self.tp, self.tn))
        )


def compute_prices(
    costs: CostsConfig,
    amount: FloatArray,
    segment: CategoricalColumn,
    cost_fp: FloatArray,
    cost_fn: FloatArray,
) -> Prices:
    """Return the prices from `costs`, overridden by `cost_fp` and `cost_fn` where present.

    NaN means absent. A price that depends on an absent `amount` is NaN too.
    """

    def compute_price(name: str) -> FloatArray:
        prices = [costs.get_price(name, item) for item in segment.categories]
        fixed = segment.map_categories([item.fixed for item in prices])
        if not any(item.rate for item in prices):
            return fixed
        rate = segment.map_categories([item.rate for item in prices])
        if all(item.rate for item in prices):
            return fixed + rate * amount
        return np.where(rate > 0, fixed + rate * amount, fixed)

    return Prices(
        fp=np.where(np.isnan(cost_fp), compute_price("false_positive"), cost_fp),
        fn=np.where(np.isnan(cost_fn), compute_price("false_negative"), cost_fn),
        tp=compute_price("true_positive"),
        tn=compute_price("true_negative"),
    )
