import re
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from tests.support.reference_data import REVIEW
from triage.policy.field_types import MAX_MONEY

SHIFTS = '[[capacity.shifts]]\ndays = ["mon", "tue"]\nstart = "09:00"\nend = "17:00"\nreviews = 9'
POLICY_SUFFIX = "\n[scores]\ncalibrated = true\n"
SECTION_IDS = ["policy", "reviews", "calibration", "model", "prices"]
NON_FINITE_VALUE = r"\b(nan|inf|None)\b"
DAY_COUNT = 4
ROWS_PER_DAY = 5000


def read_report_html():
    return Path("report.html").read_text(encoding="utf-8")


def read_report_text():
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", read_report_html(), flags=re.S)
    return " ".join(text.split())


def compute_two_way_cost(rows, column="score"):
    """Return the cost of `rows` under `two_way_policy`, using `column` as the probability."""
    declined = pl.col(column) >= 5 / (5 + pl.col("amount"))
    label = pl.col("label")
    cost = pl.when(declined).then(5 * (1 - label)).otherwise(pl.col("amount") * label)
    return rows.select(cost.sum()).item()


def test_report_accepts_calibrated_scores(run_backtest, traffic):
    assert run_backtest(traffic, "--json", "--report", "report.html").json["notes"] == []
    text = read_report_text()
    assert f"This policy would have cost EUR {compute_two_way_cost(traffic):,.0f} " in text
    assert text.count("Yes, closely enough") == 2
    assert (
        f"They predicted {traffic['score'].sum():,.0f} frauds, "
        f"and there were {traffic['label'].sum():,}."
    ) in text
    assert "Not known" not in text
    assert "rest on scores" not in text


def test_report_gives_the_cost_of_miscalibrated_scores(run_backtest, traffic):
    output = run_backtest(traffic, "--full", "--report", "report.html", "--score", "raw_score").json
    later_half = traffic[10_000:]
    recalibration = output["calibration"]["recalibration"]
    saving = recalibration["cost"] - recalibration["recalibrated_cost"]
    assert recalibration["cost"] == pytest.approx(compute_two_way_cost(later_half, "raw_score"))
    assert recalibration["recalibrated_cost"] == pytest.approx(
        compute_two_way_cost(later_half), rel=0.1
    )
    assert recalibration["saving"]["value"] == pytest.approx(saving)
    assert output["notes"] == [
        f"The probabilities predict {traffic['raw_score'].sum():,.0f} frauds, and the labels show "
        f"{traffic['label'].sum():,}. The scores are not calibrated, so expected costs are wrong."
    ]
    text = read_report_text()
    assert f"The policy costs EUR {saving:,.0f} (" in text
    assert text.count("No: calibrate them first") == 2


def test_each_group_has_the_counts_and_cost_of_its_rows(run_backtest, traffic):
    # Segment sizes increase with the segment number, so 19 down to 8 are listed.
    frame = traffic.with_columns(
        segment=(pl.int_range(pl.len()) % 400).sqrt().cast(int),
        model_version=pl.Series(["v1", None] * 10_000),
    )
    whole_file = run_backtest(frame, "--full").json["comparison"]["whole_file"]
    expected_groups = {str(segment): frame.filter(segment=segment) for segment in range(19, 7, -1)}
    expected_groups["(8 more)"] = frame.filter(pl.col("segment") < 8)
    expected_groups |= {"v1": frame[::2], "(none)": frame[1::2]}
    groups = whole_file["segments"] + whole_file["model_versions"]
    assert [group["name"] for group in groups] == list(expected_groups)
    for group, rows in zip(groups, expected_groups.values()):
        cost = compute_two_way_cost(rows)
        assert (group["rows"], group["frauds"]) == (len(rows), rows["label"].sum())
        assert group["costs"]["policy"] == pytest.approx(cost)
        assert group["savings"]["approve_all"]["value"] == pytest.approx(
            rows["amount"].dot(rows["label"]) - cost, abs=1e-5
        )


def test_group_totals_include_reviews(run_backtest, traffic, review_policy):
    frame = traffic.with_columns(segment=pl.int_range(pl.len()) % 20)
    output = run_backtest(frame, "--full", policy=review_policy).json
    whole_file = output["comparison"]["whole_file"]
    segments = whole_file["segments"]
    assert sum(group["costs"]["policy"] for group in segments) == pytest.approx(output["cost"])
    assert sum(group["reviewed"] for group in segments) == output["actions"]["review"] > 0
    saving = whole_file["overall"]["savings"]["no_review"]
    assert saving["low"] < saving["value"] < saving["high"]
    assert saving["value"] == pytest.approx(output["baselines"]["no_review"] - output["cost"])


def test_staffing_scenario_equals_a_backtest_with_that_capacity(
    run_backtest, traffic, review_policy
):
    scenarios = run_backtest(traffic, "--full", policy=review_policy).json["capacity"]["teams"]
    (scenario,) = (scenario for scenario in scenarios if scenario["reviews"] == 44)
    at_44, at_45 = (
        run_backtest(traffic, "--json", policy=review_policy.replace("= 22", f"= {limit}")).json
        for limit in (44, 45)
    )
    expected_totals = {
        "used": at_44["actions"]["review"],
        "saving": at_44["baselines"]["no_review"] - at_44["cost"],
        "expected_saving": at_44["expected_baselines"]["no_review"] - at_44["expected_cost"],
        "next_review": at_44["expected_baselines"]["hindsight_top_k"]
        - at_45["expected_baselines"]["hindsight_top_k"],
    }
    assert all(expected_totals.values())
    totals = {key: DAY_COUNT * scenario[key] for key in expected_totals}
    assert totals == pytest.approx(expected_totals)


def test_printed_budget_prices_give_the_printed_rates(run_backtest, traffic):
    stdout = run_backtest(traffic, "--fp-budget", 0.02).stdout
    policy = stdout[stdout.index("[costs]") :] + POLICY_SUFFIX

    def measure_decline_rate(rows):
        return run_backtest(rows, "--json", policy=policy).json["actions"]["decline"] / len(rows)

    assert 0.016 < measure_decline_rate(traffic[:10_000].filter(label=0)) < 0.02
    recall = measure_decline_rate(traffic[10_000:].filter(label=1))
    false_positive_rate = measure_decline_rate(traffic[10_000:].filter(label=0))
    assert f"stops {recall:.1%} of frauds,\nand declines {false_positive_rate:.2%} of" in stdout


def test_safest_prices_replace_the_cost_tables_and_change_decisions(run_backtest, traffic):
    frame = traffic.with_columns(segment=pl.Series(["web", "a.b c"] * 10_000))
    policy = f"""
        [costs]
        currency = "EUR"
        false_positive = {{ fixed = 5 }}
        false_negative = {{ rate = 1 }}
        true_positive = {{ fixed = 0.01 }}
        exchange_rates = {{ USD = 0.9 }}
        segments."a.b c".false_positive = {{ fixed = 8 }}
        {POLICY_SUFFIX}"""
    options = ("--fp-range", "1x:9x", "--fn-range", "1x:1x")
    stdout = run_backtest(frame, *options, "--decisions", "before.csv", policy=policy).stdout
    tables = stdout[stdout.index("[costs]") :]
    result = run_backtest(frame, "--decisions", "after.csv", policy=tables + POLICY_SUFFIX)
    assert result.exit_code == 0, result.stderr
    changed = pl.read_csv("before.csv")["action"] != pl.read_csv("after.csv")["action"]
    assert changed.any()
    assert f"These prices change {changed.sum():,} decisions" in stdout
    costs = tomllib.loads(tables)["costs"]
    assert (costs["true_positive"], costs["exchange_rates"]) == ({"fixed": 0.01}, {"USD": 0.9})
    assert costs["segments"]["a.b c"]["false_positive"]["fixed"] == pytest.approx(
        costs["false_positive"]["fixed"] * 8 / 5
    )


def test_no_prices_are_offered_when_rows_have_their_own(run_backtest, traffic):
    frame = traffic.with_columns(cost_fp=5, cost_fn=pl.col("amount"))
    options = ("--fp-range", "1x:9x", "--fp-budget", 0.02, "--report", "report.html")
    assert "[costs]" not in run_backtest(frame, *options).stdout
    assert "<pre>" not in read_report_html()
    assert "20,000 rows have their own" in read_report_text()


def test_midpoint_prices_with_the_policy_threshold_are_not_offered(run_backtest, traffic):
    midpoint = run_backtest(traffic, "--full").json["regret"]["midpoint"]
    assert midpoint["prices"][""]["false_positive"]["fixed"] == 6.25
    assert midpoint["proposal"] is None


def test_prices_that_a_policy_refuses_are_not_offered(run_backtest, traffic):
    result = run_backtest(traffic, "--fp-range", f"{MAX_MONEY / 2:.0f}x:{MAX_MONEY:.0f}x")
    assert "No safer prices were found" in result.stdout


OUTCOME_HISTORY = """segment,score,amount,label
web,0.001,100,0
web,0.001,300,1
web,0.999,50,0
web,0.999,50,1
shop\x1b,0.2,200,1
shop\x1b,0.2,400,0
,0.001,10,
"""


def test_fraud_rate_and_false_declines_count_reviews_at_their_rates(run_backtest):
    # Both rows of "shop" are reviewed: 5% of the fraud and 98% of the genuine one are accepted.
    output = run_backtest(OUTCOME_HISTORY, "--json", policy=REVIEW).json
    assert output["fraud_rate"] == pytest.approx({"by_count": 1.05 / 3.03, "by_amount": 310 / 802})
    assert output["false_decline_count"] == 1.02
    web, shop, unnamed = output["segments"]
    assert (web["name"], web["rows"], web["false_decline_count"]) == ("web", 4, 1)
    assert web["fraud_rate"] == {"by_count": 0.5, "by_amount": 0.75}
    assert shop["fraud_rate"] == pytest.approx({"by_count": 0.05 / 1.03, "by_amount": 10 / 402})
    assert (unnamed["name"], unnamed["false_decline_count"]) == (None, None)

    stdout = run_backtest(OUTCOME_HISTORY, "--report", "report.html", policy=REVIEW).stdout
    for text in (" ".join(stdout.split()), read_report_text()):
        assert "All 7 34.7% 38.7% 1 web 4 50% 75% 1 shop" in text
        assert "false decline at EUR 10 + 10% of the amount, and a missed fraud at EUR 15 +" in text
    assert "\x1b" not in stdout


def test_fraud_rate_is_null_without_labels_or_amounts(run_backtest, traffic):
    output = run_backtest(traffic.drop("label"), "--json").json
    assert output["fraud_rate"] == {"by_count": None, "by_amount": None}
    assert (output["false_decline_count"], output["segments"]) == (None, [])
    output = run_backtest(traffic.drop("amount").with_columns(cost_fn=100), "--json").json
    accepted = traffic.filter(pl.col("score") < 5 / 105)
    assert output["fraud_rate"] == {"by_count": accepted["label"].mean(), "by_amount": None}


def test_policy_answer_names_a_cheaper_rule(run_backtest, traffic):
    assert run_backtest(traffic, "--full").json["answers"]["policy"]["headline"] == "This one"
    answer = run_backtest(traffic, "--full", "--score", "raw_score").json["answers"]["policy"]
    assert answer["headline"] == "Not this one"
    assert "“Threshold 0.5” costs" in answer["detail"]


def filter_band_rows(rows):
    """Return the rows whose review is expected to pay under `REVIEW`."""
    probability = pl.col("score")
    approve_cost = probability * (15 + pl.col("amount"))
    decline_cost = (1 - probability) * (10 + 0.1 * pl.col("amount"))
    review_cost = 3 + 0.05 * approve_cost + 0.02 * decline_cost
    return rows.filter(pl.min_horizontal(approve_cost, decline_cost) > review_cost)


def test_break_even_is_the_answer_of_card_section_and_chart(run_backtest, traffic, review_policy):
    output = run_backtest(traffic, "--full", "--report", "report.html", policy=review_policy).json
    expected_count = len(filter_band_rows(traffic)) / DAY_COUNT
    break_even = output["capacity"]["break_even"]
    savings = break_even["expected_saving"]
    assert break_even["count"] == expected_count
    assert break_even["reviews"][savings.index(max(savings))] == expected_count
    assert savings[-1] < max(savings)
    text = read_report_text()
    assert text.count(f"How many reviews pay? {expected_count:.0f} per day") == 2
    assert f"Break-even: {expected_count:.0f} " in text
    assert f"No limit {expected_count:.0f} {max(savings):,.0f} " in text


@pytest.mark.parametrize(("start_day", "end_day"), [(0.5, 1.5), (0.9, 3.1), (0.25, 0.75)])
def test_partial_days_count_as_their_share(
    run_backtest, traffic, review_policy, start_day, end_day
):
    rows = traffic[round(start_day * ROWS_PER_DAY) : round(end_day * ROWS_PER_DAY)]
    staffing = run_backtest(rows, "--full", policy=review_policy).json["capacity"]
    whole_days = run_backtest(traffic, "--full", policy=review_policy).json["capacity"]
    expected_count = len(filter_band_rows(rows)) / (end_day - start_day)
    assert staffing["break_even"]["count"] == pytest.approx(expected_count, rel=0.01)
    assert staffing["enough"] == pytest.approx(whole_days["enough"], rel=0.15)
    assert all(team["used"] <= team["reviews"] + 1e-9 for team in staffing["teams"])


def test_days_with_only_daytime_traffic_are_whole(run_backtest, traffic, review_policy):
    rows = traffic.filter((pl.col("timestamp") // 3_600_000 % 24).is_between(9, 16))
    assert run_backtest(rows, "--full", policy=review_policy).json["capacity"]["whole_windows"] == 4


def test_file_of_minutes_is_not_extrapolated_to_a_day(run_backtest, traffic, review_policy):
    output = run_backtest(traffic[:200], "--full", policy=review_policy).json
    assert output["answers"]["reviews"]["headline"] == "Not known"


def test_staffing_leaves_out_cases_that_expire_before_a_shift(run_backtest, traffic):
    # The file runs from Monday to Thursday, and cases from 05:00 on last until 09:00.
    shifts = SHIFTS.replace('"tue"', '"tue", "wed", "thu"')
    policy = REVIEW.replace('deadline = "24h"', "") + f'deadline = "4h"\n{shifts}'
    output = run_backtest(traffic, "--full", policy=policy).json
    hour = pl.col("timestamp") // 3_600_000 % 24
    expected_count = len(filter_band_rows(traffic).filter(hour.is_between(5, 16))) / DAY_COUNT
    assert output["capacity"]["break_even"]["by_shift"] == pytest.approx([expected_count], rel=1e-3)
    assert output["capacity"]["enough"] < expected_count
    assert output["answers"]["reviews"]["headline"] == f"{expected_count:.0f} per shift"


def test_calibration_test_counts_the_cost_of_reviews(run_backtest):
    # 40% of the rows scored 0.3 are fraud, and 80% of those scored 0.5. Both are declined either
    # way without review, but the scores send the second kind to reviews that do not pay.
    index = pl.int_range(4000)
    rows = pl.select(
        timestamp=1_600_041_600_000 + index * 86_400,
        amount=100,
        score=pl.when(index % 2 == 0).then(0.0001).when(index % 4 == 1).then(0.3).otherwise(0.5),
    ).with_columns(label=(pl.col("score") > 0.1) & (index // 4 % 20 < 40 * pl.col("score") - 4))
    policy = REVIEW.replace("cost = 3", "cost = 5")
    output = run_backtest(rows, "--full", "--report", "report.html", policy=policy).json
    recalibration = output["calibration"]["recalibration"]
    assert (output["notes"], recalibration["saving"]["value"]) == ([], 0)
    # 500 later rows: a review costs 5 + 0.8 × 5.75 + 0.2 × 0.4, and a decline 0.2 × 20.
    assert recalibration["policy_saving"]["value"] == pytest.approx(500 * (9.68 - 4))
    assert output["answers"]["calibration"]["headline"] == "No: calibrate them first"
    assert output["answers"]["reviews"]["headline"] == "Not known yet"
    articles = re.findall(r"<article.*?<h3>(.*?)</h3>(.*?)</article>", read_report_html(), re.S)
    assert [title for title, body in articles if "scores that are not calibrated" in body] == [
        "What each review is worth",
        "The band",
        "Precision at k",
        "The safest prices",
    ]


def test_halved_scores_are_not_calibrated(run_backtest, traffic, review_policy):
    rows = traffic.with_columns(pl.col("score") / 2)
    stdout = run_backtest(rows, "--fp-range", "1x:2x", policy=review_policy).stdout
    assert "Are the scores calibrated? No" in stdout
    assert "expected costs and regrets here rest on scores that are not calibrated" in stdout


def test_model_answer_weighs_frauds_by_their_price(run_backtest, traffic):
    # `score` finds the many small frauds and has the higher AUC. `other` finds the few large ones.
    is_large = pl.int_range(pl.len()) % 5 == 0
    is_fraud = pl.col("label") == 1
    rows = traffic.with_columns(
        amount=pl.when(is_large).then(150).otherwise(6),
        score=pl.when(is_fraud & ~is_large).then(0.9).otherwise(0.004),
        other=pl.when(is_fraud & is_large).then(900).otherwise(-20),
    )
    output = run_backtest(rows, "--full", "--versus", "other", "--report", "report.html").json
    first, second = output["models"]["columns"]
    comparison = output["models"]["policy_comparison"]
    later_frauds = rows[10_000:].filter(is_fraud)
    missed_amounts = [later_frauds.filter(amount=amount)["amount"].sum() for amount in (150, 6)]
    assert first["auc"] > second["auc"]
    assert comparison["costs"] == pytest.approx(missed_amounts)
    assert comparison["savings"][comparison["price_multiples"].index(1)] == comparison["saving"]
    text = read_report_text()
    assert text.count("Which model? other is cheaper") == 2
    assert "Saving of other over score" in text
    assert "Which model? other is cheaper." in run_backtest(rows, "--versus", "other").stdout


def test_model_answer_has_no_winner_for_the_same_ranking(run_backtest, traffic):
    answer = run_backtest(traffic, "--full", "--versus", "raw_score").json["answers"]["model"]
    assert answer["headline"] == "Neither is clearly cheaper"


def test_matplotlib_is_not_imported_without_a_report(run_backtest, traffic):
    run_backtest(traffic[:500])
    command = [Path(sys.executable).with_name("fraud-triage"), "backtest", "history.csv", "--full"]
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "--policy", "policy.toml"],
        capture_output=True,
        check=True,
    )
    assert b"sklearn" in process.stderr
    assert b"matplotlib" not in process.stderr


DEGENERATE_FILES = {
    "one row": lambda rows: rows.head(1),
    "no labels": lambda rows: rows.drop("label"),
    "no frauds": lambda rows: rows.filter(label=0),
    "only frauds": lambda rows: rows.filter(label=1),
    "no times": lambda rows: rows.drop("timestamp"),
    "future times": lambda rows: rows.with_columns(pl.col("timestamp") * 2),
    "constant score": lambda rows: rows.with_columns(score=0.2),
    "zero scores": lambda rows: rows.with_columns(score=0.0),
    "perfect scores": lambda rows: rows.with_columns(score=pl.col("label")),
    "inverted scores": lambda rows: rows.with_columns(score=1 - pl.col("score")),
    "zero amounts": lambda rows: rows.with_columns(amount=0),
    "zero prices": lambda rows: rows.with_columns(cost_fp=0, cost_fn=0),
}


@pytest.mark.parametrize("name", DEGENERATE_FILES)
def test_degenerate_file_gets_a_complete_report_with_finite_numbers(
    run_backtest, traffic, two_way_policy, review_policy, name
):
    rows = DEGENERATE_FILES[name](traffic[::10])
    unlimited = review_policy.split("[capacity]")[0]
    options = ("--versus", "raw_score", "--fp-budget", 0.05)
    policies = [
        two_way_policy,
        unlimited,
        f"{unlimited}[capacity]\nreviews = 0",
        unlimited + SHIFTS,
    ]
    for policy in policies:
        result = run_backtest(rows, *options, policy=policy)
        assert result.exit_code == 0, result.stderr
        assert not re.search(NON_FINITE_VALUE, result.stdout)

    # Charts take seconds, so each file is rendered under one of the policies.
    policy = policies[list(DEGENERATE_FILES).index(name) % len(policies)]
    output = run_backtest(rows, *options, "--json", "--report", "report.html", policy=policy).json
    decline_count = output["actions"]["decline"]
    assert f"Of {len(rows):,} transactions it declines {decline_count:,}" in read_report_text()
    assert re.findall(r'<section id="(\w+)"', read_report_html()) == SECTION_IDS
    assert not re.search(NON_FINITE_VALUE, read_report_html())
