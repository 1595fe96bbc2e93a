import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage import decide
from triage.analysis.band import band
from triage.analysis.capacity import places, precision_at_k, top_k_totals
from triage.policy.schema import CostsConfig, Policy, Price, ReviewConfig, ScoresConfig, Segment

COSTS = CostsConfig("EUR", Price(10, 0.1), Price(15, 1), segments={"gifts": Segment(Price(200))})
AMOUNTS = np.array([0.0, 1, 40, 900, 25_000])


def test_band_with_perfect_reviewers_matches_chows_rule():
    edges = band(Policy(COSTS, ScoresConfig(True), ReviewConfig(3)), AMOUNTS)
    assert edges.low == pytest.approx(3 / (15 + AMOUNTS))
    assert edges.high == pytest.approx(1 - 3 / (10 + 0.1 * AMOUNTS))


@given(st.floats(0, 80), st.floats(0, 1), st.floats(0, 1), st.sampled_from([None, "gifts"]))
def test_band_contains_exactly_the_rows_with_positive_gain(cost, catch_rate, clear_rate, segment):
    policy = Policy(COSTS, ScoresConfig(True), ReviewConfig(cost, catch_rate, clear_rate))
    edges = band(policy, AMOUNTS, segment)
    probability = np.linspace(0.0005, 0.9995, 1000)
    for amount, low, high in zip(AMOUNTS, edges.low, edges.high):
        gain = decide(policy, probability, amount=amount, segment=[segment]).gain
        is_in_band = (low < probability) & (probability < high)
        assert (is_in_band == (gain > 0))[abs(gain) > 1e-6].all()


def test_top_k_is_selected_per_window():
    window = np.array([0, 0, 0, 1, 1])
    gain = np.array([5.0, 9, 5, 1, 30])
    rank = places(window, gain)
    assert rank.tolist() == [1, 0, 2, 1, 0]
    assert top_k_totals(rank, gain, 4).tolist() == [0, 39, 45, 50, 50]
    label = np.array([0.0, 1, 0, 0, 1])
    weight = np.array([1.0, 1, 1, 0, 1])
    assert precision_at_k(rank, label, weight, 3)[1:] == pytest.approx([1, 2 / 3, 2 / 4])
