from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triage import InputError
from triage.analysis.regret import (
    MIDPOINT,
    PriceRange,
    Uncertainty,
    declines_at,
    regrets,
    safest_strictness,
)

price_ranges = st.lists(st.integers(1, 2000), min_size=2, max_size=2).map(sorted)


def make_absolute_uncertainty(fp, fn):
    return Uncertainty(PriceRange(*fp, relative=False), PriceRange(*fn, relative=False))


def compute_regret_by_brute_force(probability, declines, fp, fn):
    """Return each row's regret for every pair of true prices on a 13 × 13 grid."""
    grid = []
    for true_fp, true_fn in product(np.linspace(*fp, 13), np.linspace(*fn, 13)):
        decline_cost = (1 - probability) * true_fp
        approve_cost = probability * true_fn
        grid.append(
            np.where(declines, decline_cost, approve_cost) - np.minimum(decline_cost, approve_cost)
        )
    return np.array(grid)


@given(price_ranges, price_ranges)
def test_midpoint_prices_are_minimax_for_each_transaction(make_sample, fp, fn):
    probability = np.linspace(0, 1, 501)
    declines = declines_at(make_sample(probability, 0), make_absolute_uncertainty(fp, fn), MIDPOINT)
    max_regret, opposite_max_regret = (
        compute_regret_by_brute_force(probability, mask, fp, fn).max(axis=0)
        for mask in (declines, ~declines)
    )
    assert (max_regret <= opposite_max_regret + 1e-9).all()


@settings(max_examples=25)
@given(price_ranges, price_ranges, st.floats(0, 1))
def test_maximum_regret_on_a_file_is_at_a_corner(make_sample, fp, fn, threshold):
    probability = np.random.default_rng(0).beta(0.5, 4, 200)
    declines = probability >= threshold
    corner_regrets = regrets(
        make_sample(probability, probability), declines, make_absolute_uncertainty(fp, fn), steps=2
    )
    grid_regrets = compute_regret_by_brute_force(probability, declines, fp, fn).sum(axis=1)
    assert corner_regrets.max() == pytest.approx(grid_regrets.max(), abs=1e-5)


def test_minimax_rule_is_within_two_percent_of_the_best_threshold(make_sample):
    probability = np.random.default_rng(0).beta(0.3, 9, 2000)
    fp = (25, 100)
    fn = (600, 2400)
    sample = make_sample(probability, probability)
    uncertainty = make_absolute_uncertainty(fp, fn)

    def compute_max_regret(declines):
        return compute_regret_by_brute_force(probability, declines, fp, fn).sum(axis=1).max()

    minimax_regret = compute_max_regret(
        declines_at(sample, uncertainty, safest_strictness(sample, uncertainty))
    )
    assert minimax_regret <= 1.02 * min(
        compute_max_regret(probability >= threshold) for threshold in np.linspace(0.01, 0.15, 141)
    )
    assert minimax_regret < compute_max_regret(declines_at(sample, uncertainty, MIDPOINT))


def test_absolute_and_relative_ranges_are_parsed():
    assert PriceRange.parse("25:100") == PriceRange(25, 100, relative=False)
    assert PriceRange.parse(".5x : 2X") == PriceRange(0.5, 2, relative=True)


@pytest.mark.parametrize("text", ["100:25", "1x:5", "1:5x", "-1:5", "5", "1:inf", "1,5:2"])
def test_invalid_range_is_rejected(text):
    with pytest.raises(InputError, match="such as 25:100"):
        PriceRange.parse(text)
