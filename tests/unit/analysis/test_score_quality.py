import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import brier_score_loss, roc_auc_score

from triage.analysis import expected_loss
from triage.analysis.cost_curves import cost_curve, leads, probability_cost
from triage.analysis.reliability import brier, reliability
from triage.analysis.sweep import sweep

seeds = st.integers(0, 10_000)
COST_PROPORTIONS = expected_loss.evenly(20_000)


@given(seeds, st.booleans())
def test_brier_score_is_the_mean_loss_of_the_formula(simulate_sample, seed, weighted):
    sample = simulate_sample(seed, weighted=weighted)
    expected = brier_score_loss(sample.label, sample.probability, sample_weight=sample.weight)
    assert brier(sample) == pytest.approx(expected)
    area = expected_loss.score_driven_loss(sweep(sample), COST_PROPORTIONS).mean()
    assert area == pytest.approx(expected, abs=1e-7)


@given(seeds, st.booleans())
def test_auc_gives_the_mean_loss_of_declining_by_rank(simulate_sample, seed, weighted):
    sample = simulate_sample(seed, weighted=weighted)
    sweep_result = sweep(sample)
    expected = roc_auc_score(sample.label, sample.probability, sample_weight=sample.weight)
    assert expected_loss.auc(sweep_result) == pytest.approx(expected)
    area = expected_loss.rate_driven_loss(sweep_result, COST_PROPORTIONS).mean()
    assert area == pytest.approx(expected_loss.loss_from_auc(sweep_result), abs=1e-7)


@given(seeds)
def test_envelope_is_the_minimum_over_all_thresholds(simulate_sample, seed):
    sample = simulate_sample(seed)
    probability_costs = np.linspace(0, 1, 41)
    fraud, genuine = (sample.probability[sample.label == label] for label in (1, 0))
    lines = [
        (fraud < threshold).mean() * probability_costs
        + (genuine >= threshold).mean() * (1 - probability_costs)
        for threshold in [*np.unique(sample.probability), 2]
    ]
    assert cost_curve(sweep(sample)).envelope(probability_costs) == pytest.approx(
        np.min(lines, axis=0)
    )


def test_envelope_at_flat_prices_is_the_best_thresholds_cost(simulate_sample, make_sample):
    rows = simulate_sample(1)
    sample = make_sample(rows.probability, rows.label, fp=50, fn=1200)
    max_cost = 1200 * sample.label.sum() + 50 * (1 - sample.label).sum()
    (normalized_cost,) = cost_curve(sweep(sample)).envelope(np.array([probability_cost(sample)]))
    assert normalized_cost * max_cost == pytest.approx(sweep(sample).cost.min())


def test_high_precision_model_leads_at_low_probability_cost(make_sample):
    label = [1, 1, 0, 0]
    high_precision = cost_curve(sweep(make_sample([1, 0, 0, 0], label)))
    high_recall = cost_curve(sweep(make_sample([1, 1, 1, 0], label)))
    actual = [(lead.low, lead.high, lead.model) for lead in leads(high_precision, high_recall)]
    assert actual == [(0, pytest.approx(0.5), 0), (pytest.approx(0.5), 1, 1)]
    assert leads(high_precision, high_precision) == []


def test_bin_interval_matches_wilson(make_sample):
    (single_bin,) = reliability(make_sample(0.3, [1] * 12 + [0] * 88))
    expected = binomtest(12, 100).proportion_ci(method="wilson")
    assert (single_bin.rows, single_bin.predicted, single_bin.observed) == pytest.approx(
        (100, 0.3, 0.12)
    )
    assert (single_bin.low, single_bin.high) == pytest.approx(expected, abs=1e-4)


def test_weights_do_not_narrow_an_interval(make_sample):
    (unweighted,), (weighted,) = (
        reliability(make_sample(0.3, [1, 0, 0, 0], weight=weight)) for weight in (1, 100)
    )
    assert (weighted.low, weighted.high) == pytest.approx((unweighted.low, unweighted.high))
