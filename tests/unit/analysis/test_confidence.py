import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from triage import decide
from triage.analysis.bootstrap import block_totals, interval
from triage.analysis.neyman_pearson import flat_prices, rate_bound, within_budget
from triage.analysis.sweep import sweep
from triage.policy.schema import CostsConfig, Policy, Price, ScoresConfig


def test_rate_bound_matches_clopper_pearson():
    assert rate_bound(7, 1000) == pytest.approx(
        binomtest(7, 1000, alternative="less").proportion_ci().high
    )
    assert rate_bound(700, 100_000, heaviest=100) == pytest.approx(rate_bound(7, 1000))


def test_budget_is_exceeded_in_about_five_percent_of_samples(make_sample):
    rng = np.random.default_rng(0)
    true_rates = []
    for _ in range(400):
        scores = np.append(rng.random(1000), rng.random(1000) ** 0.2)
        sweep_result = sweep(make_sample(scores, np.repeat([0, 1], 1000)))
        true_rates.append(1 - sweep_result.thresholds[within_budget(sweep_result, 0.05)])
    assert 0.005 < np.mean(np.array(true_rates) > 0.05) <= 0.06


@pytest.mark.parametrize(("genuine", "is_feasible"), [(298, False), (299, True)])
def test_one_percent_budget_requires_299_genuine_rows(make_sample, genuine, is_feasible):
    sweep_result = sweep(make_sample([0.9] + [0.1] * genuine, [1] + [0] * genuine))
    assert (within_budget(sweep_result, 0.01) is not None) == is_feasible


@given(st.integers(0, 10_000), st.floats(0.05, 0.5))
def test_flat_prices_make_the_worker_decline_the_same_rows(simulate_sample, seed, budget):
    sample = simulate_sample(seed)
    sweep_result = sweep(sample)
    index = within_budget(sweep_result, budget)
    fp, fn = flat_prices(sweep_result, index, 12.0)
    decisions = decide(
        Policy(CostsConfig("EUR", Price(fp), Price(fn)), ScoresConfig(True)), sample.probability
    )
    assert (decisions.decline_mask == (sample.probability >= sweep_result.thresholds[index])).all()


def estimate_saving(values, in_time_order=True):
    return interval(block_totals(np.arange(len(values)), values, len(values), in_time_order))


def test_noise_is_significant_in_about_five_percent_of_samples():
    rng = np.random.default_rng(0)
    is_significant = [estimate_saving(rng.normal(0, 1, 2000)).sign != 0 for _ in range(200)]
    assert 0.01 < np.mean(is_significant) < 0.1


def test_steady_saving_is_significant_and_single_burst_is_not():
    steady = np.random.default_rng(0).normal(1, 3, 5000)
    burst = np.zeros(5000)
    burst[:50] = 100
    assert (
        estimate_saving(steady).sign,
        estimate_saving(-steady).sign,
        estimate_saving(burst).sign,
    ) == (1, -1, 0)
    assert estimate_saving(steady).value == pytest.approx(steady.sum())
