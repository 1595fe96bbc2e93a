import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from tests.support.reference_data import AMOUNT, REVIEW, read_reference_rows
from triage import InputError, decide, parse_policy
from triage.policy.loading import build_policy

pytestmark = pytest.mark.filterwarnings("error")

POLICY = parse_policy(REVIEW)
ENTRIES = ("false_positive", "false_negative", "true_positive", "true_negative")
MONEY = st.one_of(st.just(0.0), st.floats(0.01, 500))
SHARE = st.floats(0, 1)


def make_flat_policy(fp, fn, tp=0, tn=0, **tables):
    costs = {entry: {"fixed": price} for entry, price in zip(ENTRIES, (fp, fn, tp, tn))}
    return build_policy(
        {"costs": {"currency": "EUR", **costs}, "scores": {"calibrated": True}, **tables}
    )


@given(st.tuples(MONEY, MONEY, MONEY, MONEY), MONEY, SHARE, SHARE, st.lists(SHARE, min_size=1))
def test_action_has_the_lowest_expected_cost_of_the_three(prices, fee, catch, clear, scores):
    fp, fn, tp, tn = prices
    review = {"cost": fee / 50, "catch_rate": catch, "clear_rate": clear}
    decisions = decide(make_flat_policy(*prices, review=review), scores)
    for p, action, reported in zip(scores, decisions.actions, decisions.expected_cost):

        def cost(declines_fraud, declines_genuine, p=p):
            chances = (
                (1 - p) * declines_genuine,
                p * (1 - declines_fraud),
                p * declines_fraud,
                (1 - p) * (1 - declines_genuine),
            )
            return np.dot(chances, (fp, fn, tp, tn))

        costs = {
            "approve": cost(0, 0),
            "decline": cost(1, 1),
            "review": fee / 50 + cost(catch, 1 - clear),
        }
        assert costs[action] == pytest.approx(min(costs.values()), abs=1e-9)
        assert reported == pytest.approx(costs[action], abs=1e-9)


def test_probability_at_the_threshold_is_declined():
    assert decide(make_flat_policy(1, 3), [0.2499, 0.25]).actions.tolist() == ["approve", "decline"]


def test_tie_without_a_threshold_is_approved():
    decisions = decide(make_flat_policy(0, 0), 0.9)
    assert decisions.actions.tolist() == ["approve"] and np.isnan(decisions.threshold[0])


def test_perfect_reviewers_give_chows_band():
    decisions = decide(make_flat_policy(20, 100, review={"cost": 2}), [0.019, 0.021, 0.899, 0.901])
    assert decisions.actions.tolist() == ["approve", "review", "review", "decline"]
    assert decisions.reasons.tolist() == ["threshold", "uncertain", "uncertain", "threshold"]


def test_one_transaction_is_decided():
    decisions = decide(POLICY, 0.31, amount=249.9, id=7, timestamp="2027-01-02T10:00:00Z")
    assert decisions.actions.tolist() == ["review"]
    assert decisions.threshold[0] == pytest.approx(0.1167, abs=5e-5)
    assert decisions.expected_cost[0] == pytest.approx(7.59, abs=5e-3)


@pytest.mark.parametrize("column", [list, tuple, np.array, pl.Series])
def test_columns_of_any_kind_mix_with_single_values(column):
    decisions = decide(
        POLICY,
        column([0.001, 0.31, 0.97]),
        amount=column([20, 250, 80]),
        segment=column(["a", "b", "a"]),
        id=column([1, 2, 3]),
        currency="eur",
    )
    assert decisions.actions.tolist() == ["approve", "review", "decline"]
    assert decisions.transactions.id == ["1", "2", "3"]


def test_gap_in_a_series_is_absent():
    decisions = decide(POLICY, 0.5, amount=100, cost_fp=pl.Series([1.0, None]), cost_fn=np.nan)
    assert decisions.transactions.prices.fp.tolist() == [1, 20]


def test_no_rows_give_no_decisions():
    assert decide(POLICY, [], amount=[], id=[], timestamp=[], segment=[]).actions.tolist() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"score": [0.1, 87], "amount": 1}, "row 1: score is above"),
        ({"score": np.array([np.nan]), "amount": 1}, "row 0: score is absent"),
        ({"score": [True], "amount": 1}, "row 0: score is not a number"),
        ({"score": 0.1}, "amount is absent"),
        ({"score": 0.1, "amuont": 1}, "amuont is not a field"),
        ({"score": [0.1] * 2, "amount": [1] * 3}, "one length"),
        ({"score": np.full((3, 2), 0.5), "amount": 1}, "give one column"),
    ],
)
def test_bad_input_says_what_is_wrong(arguments, message):
    with pytest.raises(InputError, match=message):
        decide(POLICY, **arguments)


@given(st.lists(st.tuples(SHARE, MONEY), min_size=1))
def test_batches_never_change_a_decision(rows):
    scores, amounts = zip(*rows)
    together = decide(POLICY, scores, amount=amounts)
    alone = [decide(POLICY, score, amount=amount) for score, amount in rows]
    assert list(zip(together.action, together.gain)) == [(d.action[0], d.gain[0]) for d in alone]


@pytest.mark.parametrize(("fp", "declined", "cost"), [(50, 629, 45_950), (400, 255, 118_800)])
def test_churn_example_gives_its_known_figures(fp, declined, cost):
    features, labels = make_classification(4000, weights=[0.9], random_state=0)
    split = train_test_split(features, labels, test_size=0.5, stratify=labels, random_state=0)
    scores = LogisticRegression().fit(split[0], split[2]).predict_proba(split[1])[:, 1]
    decisions = decide(make_flat_policy(fp, 1200), scores)
    assert (decisions.action.sum(), decisions.cost(split[3]).sum()) == (declined, cost)


@pytest.mark.reference_data
@pytest.mark.parametrize(
    ("name", "policy", "actions", "cost"),
    [
        ("ulb", AMOUNT, [139_634, 387], 9_211.67),
        ("handbook", AMOUNT, [577_543, 6_889], 81_584.23),
        ("ulb", REVIEW, [139_609, 198, 214], 13_035.54),
        ("handbook", REVIEW, [576_557, 2_788, 5_087], 109_289.98),
    ],
    ids=["ulb", "handbook", "ulb with review", "handbook with review"],
)
def test_public_data_gives_its_known_figures(reference_data, name, policy, actions, cost):
    rows = read_reference_rows(reference_data, name)
    decisions = decide(parse_policy(policy), rows["score"], amount=rows["amount"])
    assert np.bincount(decisions.action).tolist() == actions
    assert decisions.cost(rows["label"]).sum() == pytest.approx(cost, abs=0.005)
