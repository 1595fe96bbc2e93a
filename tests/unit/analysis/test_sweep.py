import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from triage.analysis.sweep import best_thresholds, sweep

seeds = st.integers(0, 10_000)


def compute_cost(sample, threshold):
    declined = sample.probability >= threshold
    error_costs = np.where(
        declined, (1 - sample.label) * sample.prices.fp, sample.label * sample.prices.fn
    )
    return error_costs @ sample.weight


@given(seeds, st.booleans())
def test_sweep_matches_direct_evaluation_of_each_threshold(simulate_sample, seed, weighted):
    sample = simulate_sample(seed, weighted=weighted)
    sweep_result = sweep(sample)
    grid = np.linspace(-0.1, 1.1, 50)
    assert sweep_result.cost == pytest.approx(
        [compute_cost(sample, threshold) for threshold in sweep_result.thresholds]
    )
    assert sweep_result.cost[sweep_result.index(grid)] == pytest.approx(
        [compute_cost(sample, threshold) for threshold in grid]
    )


@given(seeds, st.sampled_from([0.02, 1]), st.sampled_from([1, 1000]))
def test_best_thresholds_match_exhaustive_search(make_sample, seed, fraud_rate, fn):
    rng = np.random.default_rng(seed)
    probability = (rng.random(400) ** (1 / fraud_rate)).round(2)
    label = np.append(rng.random(399) < probability[:-1], True)
    sample = make_sample(probability, label, fn=fn)
    cheapest, best_f1 = best_thresholds(sample)
    candidates = [*np.unique(probability), np.inf]
    assert compute_cost(sample, cheapest) == min(
        compute_cost(sample, threshold) for threshold in candidates
    )
    f1 = [
        2 * label[probability >= threshold].sum() / ((probability >= threshold).sum() + label.sum())
        for threshold in candidates
    ]
    assert f1_score(label, probability >= best_f1) == pytest.approx(max(f1))


def test_valley_is_the_contiguous_range_around_the_best_threshold(make_sample):
    probability = [0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.9]
    price = [100, 1, 4, 1, 50, 50, 1, 49]
    sweep_result = sweep(make_sample(probability, [1, 0, 1, 0, 0, 1, 0, 0], price, price))
    assert sweep_result.cost.tolist() == [154, 203, 103, 104, 100, 101, 151, 101, 102]
    assert sweep_result.best() == 0.6
    assert sweep_result.valley(0.01) == (0.5, 0.6)
    assert sweep_result.valley(0.05) == (0.5, 0.8)


def test_best_threshold_declines_nothing_when_that_is_cheapest(make_sample):
    assert sweep(make_sample([0.9, 0.1], [0, 1], fp=10)).best() == np.inf
