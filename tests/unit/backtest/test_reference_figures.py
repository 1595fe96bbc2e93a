"""Independently computed results on two public data sets. None depends on pacing."""

import numpy as np
import polars as pl
import pytest

pytestmark = pytest.mark.reference_data


def approx_cents(value):
    """Match numbers that round to `value`. One exact sum, 14,614.485, is on a half cent."""
    return pytest.approx(value, abs=0.005 + 1e-9)


@pytest.fixture(scope="module")
def handbook_halves(reference_data):
    rows = pl.read_csv(reference_data / "handbook.csv.gz", infer_schema_length=None)
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


@pytest.fixture
def compute_calibrated_cost(
    run_command, run_backtest, save_history, two_way_policy, handbook_halves
):
    def compute_cost(history, *options):
        result = run_command(
            "calibrate", save_history(history), "--score", "raw_score", "--out", "c", *options
        )
        assert result.exit_code == 0, result.stderr
        policy = two_way_policy.replace("calibrated = true", 'calibration = "c"')
        later = run_backtest(handbook_halves[1], "--json", "--score", "raw_score", policy=policy)
        return later.json["cost"]

    return compute_cost


@pytest.mark.parametrize(
    ("name", "declined", "cost", "approve_all", "threshold_cost", "raw_cost"),
    [
        ("ulb", 387, 9_211.67, 26_888.86, 10_922.74, 88_628.08),
        ("handbook", 6_889, 81_584.23, 672_429.29, 189_775.32, 1_975_386.75),
    ],
)
def test_two_way_costs_match_reference(
    run_backtest, reference_data, name, declined, cost, approve_all, threshold_cost, raw_cost
):
    path = reference_data / f"{name}.csv.gz"
    output = run_backtest(path, "--json").json
    assert (output["actions"]["decline"], output["cost"]) == (declined, approx_cents(cost))
    assert output["baselines"] == approx_cents(
        {"approve_all": approve_all, "threshold_0_5": threshold_cost}
    )
    assert run_backtest(path, "--json", "--score", "raw_score").json["cost"] == approx_cents(
        raw_cost
    )


@pytest.mark.parametrize(
    ("name", "actions", "cost", "no_review"),
    [
        ("ulb", [139_609, 198, 214], 13_035.54, 14_614.48),
        ("handbook", [576_557, 2_788, 5_087], 109_289.98, 146_961.27),
    ],
)
def test_unlimited_review_costs_match_reference(
    run_backtest, reference_data, review_policy, name, actions, cost, no_review
):
    policy = review_policy.split("[capacity]")[0]
    output = run_backtest(reference_data / f"{name}.csv.gz", "--json", policy=policy).json
    assert list(output["actions"].values()) == actions
    assert (output["cost"], output["baselines"]["no_review"]) == approx_cents((cost, no_review))


@pytest.mark.parametrize(
    ("name", "reviews", "shares", "costs"),
    [
        ("handbook", 8, (0.335, 0.132), None),
        ("handbook", 22, (0.427, 0.249), (137_705.67, 141_840.92, 125_427.62)),
        ("handbook", 44, (0.613, 0.622), None),
        ("ulb", 22, (0.126, 0.051), None),
        ("ulb", 59, (0.376, 0.316), None),
        ("ulb", 118, (0.620, 0.778), None),
    ],
)
def test_baseline_gain_shares_match_reference(
    run_backtest, reference_data, review_policy, name, reviews, shares, costs
):
    policy = review_policy.replace("reviews = 22", f"reviews = {reviews}")
    output = run_backtest(reference_data / f"{name}.csv.gz", "--json", policy=policy).json
    baselines = ("first_come", "top_k_by_score", "hindsight_top_k")
    assert (
        tuple(round(output["review"]["gain_share"][baseline], 3) for baseline in baselines[:2])
        == shares
    )
    if costs:
        assert tuple(output["baselines"][baseline] for baseline in baselines) == approx_cents(costs)


def test_uncalibrated_later_half_costs_match_reference(run_backtest, handbook_halves):
    costs = [
        round(run_backtest(handbook_halves[1], "--json", "--score", column).json["cost"])
        for column in ("raw_score", "score")
    ]
    assert costs == [986_212, 40_741]


def test_calibration_on_earlier_half_reduces_later_half_cost(
    compute_calibrated_cost, handbook_halves
):
    assert compute_calibrated_cost(handbook_halves[0]) <= 43_000
    assert round(compute_calibrated_cost(handbook_halves[0], "--method", "isotonic")) == 42_444


def test_calibration_from_one_percent_holdout_is_within_15_percent(
    compute_calibrated_cost, handbook_halves
):
    first_half = handbook_halves[0]
    declined = first_half["raw_score"] >= 5 / (5 + first_half["amount"])
    is_holdout = declined & pl.Series(np.random.default_rng(0).random(len(first_half)) < 0.01)
    live_history = first_half.with_columns(
        action=pl.when(declined & ~is_holdout).then(pl.lit("decline")).otherwise(pl.lit("approve")),
        label=pl.when(~declined | is_holdout).then("label"),
        holdout_chance=pl.when(is_holdout).then(0.01),
    )
    assert compute_calibrated_cost(live_history) <= 1.15 * 40_741
