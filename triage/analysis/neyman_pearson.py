"""The threshold with the highest recall whose false-positive rate is within a budget.

A threshold that exactly meets the budget on a sample exceeds it on new rows about half the time.
The budget is therefore compared with an upper confidence bound, as in the order-statistic rule of
Tong, Feng and Li (2018).
"""

from bisect import bisect_right

import numpy as np
from scipy.special import betaincinv

from triage.analysis.sweep import Sweep

CONFIDENCE = 0.95


def rate_bound(false_positives: float, genuine: float, heaviest: float = 1.0) -> float:
    """Return the Clopper-Pearson upper bound for the rate `false_positives` / `genuine`.

    Both are divided by `heaviest`, the maximum row weight, which makes the bound conservative.
    """
    if false_positives >= genuine:
        return 1.0
    error_count = false_positives / heaviest
    correct_count = (genuine - false_positives) / heaviest
    return float(betaincinv(error_count + 1, correct_count, CONFIDENCE))


def within_budget(sweep: Sweep, budget: float, heaviest: float = 1.0) -> int | None:
    """Return the index of the lowest threshold in `sweep` whose `rate_bound` is within `budget`.

    Return None if there are too few genuine rows. `heaviest` is the maximum row weight.
    """
    genuine = float(sweep.genuine[-1])
    allowed_count = bisect_right(
        sweep.genuine,
        budget,
        key=lambda false_positives: rate_bound(false_positives, genuine, heaviest),
    )
    return allowed_count - 1 if allowed_count else None


def flat_prices(sweep: Sweep, entry: int, false_positive: float) -> tuple[float, float] | None:
    """Return (`false_positive`, false negative) prices that decline the rows of `sweep` at `entry`.

    The false negative price has the fewest digits that select the same rows. Return None if no
    threshold up to 1 selects them.
    """
    upper, lower = min(float(sweep.thresholds[entry]), 1.0), float(sweep.thresholds[entry + 1])
    if lower >= upper:
        return None
    middle = (upper + lower) / 2
    exact = false_positive * (1 - middle) / middle
    for digits in range(1, 18):
        rounded = float(np.format_float_scientific(exact, digits))
        if lower < false_positive / (false_positive + rounded) < upper:
            return false_positive, rounded
    return false_positive, exact
