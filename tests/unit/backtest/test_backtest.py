import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from triage import decide, parse_policy
from triage.backtest import replay

FOUR_ROWS = """id,timestamp,amount,score,label
late,2024-03-14T12:00:00Z,1000,0.2,1
early,2024-03-14T08:00:00Z,100,0.2,0
certain,2024-03-14T09:00:00Z,50,0.99,1
small,2024-03-14T10:00:00Z,5,0.01,1
"""


def read_decisions():
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_costs_match_a_manual_calculation(run_backtest, review_policy):
    policy = review_policy.replace("reviews = 22", 'reviews = 1\nrank_by = "arrival"')
    output = run_backtest(FOUR_ROWS, "--json", "--decisions", "out.csv", policy=policy).json
    review_early = 3 + 0.02 * 20
    review_late = 3 + 0.05 * 1015
    assert output["policy_version"] == parse_policy(policy).version
    assert output["actions"] == {"approve": 1, "decline": 2, "review": 1}
    assert output["cost"] == pytest.approx(review_early + 20)
    assert output["baselines"] == pytest.approx(
        {
            "approve_all": 1015 + 65 + 20,
            "threshold_0_5": 1015 + 20,
            "no_review": 20 + 20,
            "first_come": review_early + 20,
            "top_k_by_score": review_early + 20,
            "hindsight_top_k": review_late + 20 + 20,
        }
    )
    assert [
        (row["id"], row["action"], row["final"], row["reason"]) for row in read_decisions()
    ] == [
        ("late", "decline", "true", "capacity"),
        ("early", "review", "false", "uncertain"),
        ("certain", "decline", "true", "threshold"),
        ("small", "approve", "true", "threshold"),
    ]
    expected_numbers = {
        "probability": 0.2,
        "threshold": 20 / 135,
        "cost_fp": 20,
        "cost_fn": 115,
        "expected_cost": 3 + 0.2 * 0.05 * 115 + 0.8 * 0.02 * 20,
        "amount": 100,
        "timestamp_ms": 1_710_403_200_000,
        "cost": review_early,
    }
    assert {key: float(read_decisions()[1][key]) for key in expected_numbers} == pytest.approx(
        expected_numbers
    )


def test_output_is_independent_of_row_order_and_chunk_size(
    run_backtest, traffic, review_policy, monkeypatch
):
    # These columns are constant in the first chunks, so a later chunk forces their allocation.
    is_late = pl.int_range(pl.len()) > 15_000
    frame = traffic.with_columns(
        cost_fp=pl.when(is_late).then(40), currency=pl.when(is_late).then(pl.lit("usd"))
    )
    policy = review_policy.replace("[scores]", "exchange_rates = { USD = 0.5 }\n[scores]")
    expected = run_backtest(frame, "--json", policy=policy).json
    monkeypatch.setattr(replay, "CHUNK_SIZE", 999)
    assert (
        run_backtest(frame.sample(fraction=1, shuffle=True, seed=1), "--json", policy=policy).json
        == expected
    )
    fields = {name: frame[name].to_list() for name in ("amount", "cost_fp", "currency")}
    band = decide(parse_policy(policy), frame["score"].to_list(), **fields).review_rows
    assert expected["review"]["in_band"] == len(band)
    assert expected["review"]["busiest_window"] == 22


def test_unlabelled_file_reports_actions_review_load_and_expected_cost(
    run_backtest, traffic, review_policy
):
    labelled = run_backtest(traffic, "--json", policy=review_policy).json
    output = run_backtest(traffic.drop("label"), "--json", policy=review_policy).json
    assert (output["cost"], output["labelled"], output["later_half"]) == (None, 0, None)
    for key in ("actions", "review", "expected_cost"):
        assert output[key] == labelled[key]
    assert "no labels" in run_backtest(traffic.drop("label"), policy=review_policy).stdout


def test_an_unknown_label_is_not_genuine(run_backtest):
    output = run_backtest("amount,score,label\n100,0.9,\n100,0.9,0\n", "--json").json
    assert (output["labelled"], output["cost"]) == (1, 5)


def test_thresholds_are_fitted_on_the_earlier_half_only(run_backtest, traffic):
    flipped = pl.when(pl.int_range(pl.len()) >= 10_000).then(1 - pl.col("label")).otherwise("label")
    original, inverted = (
        run_backtest(frame, "--json").json["later_half"]
        for frame in (traffic, traffic.with_columns(label=flipped))
    )
    assert original["thresholds"] == inverted["thresholds"]
    later = traffic[10_000:]
    declined = later["score"] >= original["thresholds"]["best_threshold"]
    expected_cost = np.where(
        declined, 5 * (1 - later["label"]), later["amount"] * later["label"]
    ).sum()
    assert original["costs"]["best_threshold"] == pytest.approx(expected_cost)


def test_file_sorted_by_label_is_split_into_balanced_halves(run_backtest, traffic):
    output = run_backtest(traffic.drop("timestamp").sort("label"), "--json").json
    share = output["later_half"]["costs"]["approve_all"] / output["baselines"]["approve_all"]
    assert 0.4 < share < 0.6


def test_fields_are_scaled_and_defaulted_as_in_messages(run_backtest, two_way_policy):
    policy = (
        two_way_policy
        + 'scale = 100\nmissing = 0.5\n[input]\namount = "cents"\namount_unit = "minor"'
    )
    run_backtest("cents,score\n1990,87\n100,\n100,-1\n", "--decisions", "out.csv", policy=policy)
    actual = [(row["id"], row["amount"], row["probability"]) for row in read_decisions()]
    assert actual == [("2", "19.9", "0.87"), ("3", "1.0", "0.5"), ("4", "1.0", "0.5")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("amount,Score\n1,0.5\n1,87\n1,88\n", "line 3, column Score: is above [scores] scale"),
        ("amount,score\n1,\n", "line 2, column score: is absent"),
        ("amount,score\n-1,0.5\n", "line 2, column amount"),
        ("score\n0.5\n", "column amount: is absent, and a price uses it"),
        ("amount,score,currency\n1,0.5,EUR\n1,0.5,USD\n", "line 3, column currency"),
        ("amount,score,timestamp\n1,7,2024-03-02\n1,7,2024-03-01\n", "line 2, column score"),
        ("amount,score,label,holdout_chance\n1,0.5,1,0\n", "line 2, column holdout_chance"),
    ],
)
def test_invalid_row_fails_the_run_without_output(run_backtest, text, message):
    assert message in run_backtest(text, "--decisions", "out.csv").error
    assert not Path("out.csv").exists()


def test_missing_input_column_is_reported(run_backtest, two_way_policy):
    stdout = run_backtest(FOUR_ROWS, policy=two_way_policy + '[input]\nsegment = "channel"').stdout
    assert "no column channel" in stdout


def test_decisions_file_escapes_spreadsheet_formulas(run_backtest):
    text = "id,amount,score,segment\n=1+1,1,0,@x\n-2+3,1,0,\n-5,1,0,+y\n007,1,0,web\n"
    run_backtest(text, "--decisions", "out.csv")
    actual = [(row["id"], row["segment"]) for row in read_decisions()]
    assert actual == [("'=1+1", "'@x"), ("'-2+3", ""), ("-5", "'+y"), ("007", "web")]


@pytest.mark.parametrize(
    "output_path", ["history.csv", "policy.toml", "no/such/directory.csv", "."]
)
def test_an_output_never_replaces_an_input(run_backtest, output_path):
    assert output_path in run_backtest(FOUR_ROWS, "--decisions", output_path).error
    assert Path("history.csv").read_text() == FOUR_ROWS


def test_replaced_output_keeps_its_file_mode(run_backtest):
    Path("decisions.csv").touch(0o600)
    assert run_backtest(FOUR_ROWS, "--decisions", "decisions.csv").exit_code == 0
    assert Path("decisions.csv").stat().st_mode & 0o777 == 0o600


def test_progress_is_written_to_stderr(run_backtest, monkeypatch):
    monkeypatch.setattr("worker.cli.progress._QUIET_SECONDS", 0)
    result = run_backtest(FOUR_ROWS, "--json")
    assert "Reading: 100%" in result.stderr and result.json["rows"] == 4
