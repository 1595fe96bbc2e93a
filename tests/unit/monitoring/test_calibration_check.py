"""The check never alerts for a calibrated model, and gives the direction of a miscalibration."""

import numpy as np
import polars as pl
import pytest

from tests.support.exports import DAY, START, make_export_rows, simulate_transactions
from triage.export.delays import estimate_delays, make_uniform_delays
from triage.monitoring.calibration_check import check_calibration

WEEK_TO_MONTH = make_uniform_delays(7 * DAY, 30 * DAY)
DELAYS = {
    "a week to a month": lambda chance, count: chance.uniform(7, 30, count),
    "mostly at once": lambda chance, count: chance.exponential(3, count),
    "a long tail": lambda chance, count: chance.lognormal(np.log(30), 0.5, count),
    "two waves": lambda chance, count: chance.choice([1, 1, 50, 55, 60], count),
    "all late": lambda chance, count: chance.uniform(70, 90, count),
}


def simulate_history(
    seed, days, delays="a week to a month", error=lambda day, p: 1, daily_count=600
):
    """Frauds come `error` times as often as their probability says."""
    chance = np.random.default_rng(seed)
    count = days * daily_count
    day = np.sort(chance.uniform(0, days, count))
    p = chance.beta(0.6, 15, count)
    fraud = chance.random(count) < p * error(day, p)
    return simulate_transactions(START + day * DAY, p, fraud, DELAYS[delays](chance, count) * DAY)


def check_on_day(day, history, delays=None, mature=90, **more):
    return check_calibration([history], START + day * DAY, mature * DAY, delays, **more)


def test_young_payments_count_by_the_share_that_was_due():
    holdout = {"reason": "holdout", "holdout_chance": 0.1, "probability": 0.5, "label": 1}
    history = make_export_rows(
        {"timestamp": START - 40 * DAY},
        {"timestamp": START - 15 * DAY, "loss_if_fraud": 1000},
        {"timestamp": START - 5 * DAY},
        {"timestamp": START - 40 * DAY, **holdout},
        *(
            {"timestamp": START - 40 * DAY, "action": action, "reason": reason, "label": 1}
            for action, reason in [
                ("decline", "threshold"),
                ("review", "uncertain"),
                ("approve", "verdict"),
                ("approve", "list"),
                ("approve", "cancelled"),
            ]
        ),
    )
    [model] = check_on_day(0, history, make_uniform_delays(10 * DAY, 30 * DAY)).models
    assert (model["approved"], model["holdouts"], model["honest"]) == (4, 1, None)
    assert model["expected_frauds"] == pytest.approx(0.01 + 0.01 / 4 + 0 + 5)
    assert model["expected_loss"] == pytest.approx(1 + 10 / 4 + 0 + 500)
    assert (model["frauds"], model["realised_loss"]) == (10, 1000)
    assert [(b["low"], b["approved"], b["frauds"]) for b in model["bins"]] == [
        (0.01, 3, 0),
        (0.3, 1, 10),
    ]


def test_delays_are_estimated_though_young_payments_show_only_quick_ones():
    chance = np.random.default_rng(0)
    age = chance.uniform(0, 45, 20_000) * DAY
    delay = chance.uniform(0, 40, 20_000) * DAY
    seen = delay <= age
    assert np.median(delay[seen]) < 15 * DAY
    shares = estimate_delays(delay[seen], age[seen], 40 * DAY).estimate_maturity(
        np.array([10, 20, 30]) * DAY
    )
    assert shares.likely == pytest.approx([0.25, 0.5, 0.75], abs=0.03)


@pytest.mark.parametrize("daily_count", [150, 1500])
@pytest.mark.parametrize("delays", DELAYS)
def test_a_calibrated_model_never_alerts_whenever_chargebacks_come(delays, daily_count):
    history = simulate_history(1, 130, delays, daily_count=daily_count)
    findings = [check_on_day(day, history).models[0]["honest"] for day in range(2, 131, 4)]
    assert False not in findings and findings[0] is None and findings[-1] is True


@pytest.mark.parametrize("delays", [None, WEEK_TO_MONTH], ids=["estimated", "given"])
@pytest.mark.parametrize(("factor", "direction"), [(4, "too low"), (0.1, "too high")])
def test_a_change_shows_after_a_long_calibrated_past(factor, direction, delays):
    history = simulate_history(2, 330, error=lambda day, p: np.where(day > 300, factor, 1))
    before, after = (check_on_day(day, history, delays).models[0] for day in (300, 330))
    assert (before["honest"], after["honest"], after["direction"]) == (True, False, direction)
    assert after["frauds"] == pytest.approx(after["expected_frauds"], rel=0.15)


def test_errors_that_cancel_in_the_total_are_found_in_their_bins():
    history = simulate_history(3, 120, error=lambda day, p: 0.038 / p)
    [model] = check_on_day(120, history).models
    assert model["frauds"] == pytest.approx(model["expected_frauds"], rel=0.1)
    assert model["honest"] is False


def test_models_are_judged_apart_and_the_latest_comes_first():
    history = simulate_history(4, 120, error=lambda day, p: np.where(day < 60, 0.1, 1))
    version = pl.when(pl.col("timestamp") < START + 60 * DAY).then(pl.lit("a")).otherwise(None)
    models = check_on_day(120, history.with_columns(model_version=version)).models
    assert [(m["model_version"], m["honest"]) for m in models] == [(None, True), ("a", False)]


def test_a_new_calibration_starts_afresh_and_new_prices_do_not():
    history = simulate_history(5, 120, error=lambda day, p: 0.2)
    late = pl.col("timestamp") >= START + 60 * DAY
    repriced = history.with_columns(policy_version=pl.when(late).then(pl.lit("p2")))
    calibrated = repriced.with_columns(probability=pl.col("score") / (1 + 4 * late))
    assert (
        check_on_day(120, repriced).models[0]["honest"],
        check_on_day(120, repriced).recalibrated,
    ) == (False, 0)
    assert check_on_day(120, calibrated).models[0]["honest"] is True
    assert check_on_day(120, calibrated).recalibrated == len(history.filter(~late))


def test_since_leaves_a_recalibrated_past_behind():
    history = simulate_history(6, 120, error=lambda day, p: np.where(day < 60, 0.1, 1))
    assert check_on_day(120, history).models[0]["honest"] is False
    assert check_on_day(120, history, since_ms=START + 60 * DAY).models[0]["honest"] is True


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(
    ("first", "every"), [(60, 0.01), (7, 7), (30, 30)], ids=["backlog", "weekly", "monthly"]
)
def test_labels_that_are_loaded_in_batches_raise_no_alert(first, every, dated):
    history = simulate_history(7, 150, daily_count=1500)
    days = (pl.col("label_time") - START) / DAY
    loaded = (START + ((days / every).ceil() * every).clip(first) * DAY).cast(pl.Int64)
    findings = []
    for day in range(30, 151, 8):
        known = pl.when(loaded <= START + day * DAY)
        seen = history.with_columns(
            label=known.then("label"), label_time=known.then("label_time" if dated else loaded)
        )
        findings.append(check_on_day(day, seen).models[0]["honest"])
    assert False not in findings and findings[-1] is True


def test_with_no_time_to_mature_every_payment_counts_in_full():
    [model] = check_on_day(0, make_export_rows({}, {"timestamp": START - 1}), mature=0).models
    assert model["expected_frauds"] == pytest.approx(0.02)


def load_handbook_history(directory, switch_day, new_version=None):
    """What two-way prices approve, with `raw_score` taken as a probability from `switch_day`."""
    data = pl.read_csv(directory / "handbook.csv.gz", try_parse_dates=True)
    time = data["timestamp"].dt.epoch("ms").to_numpy()
    time = time - time[0] // DAY * DAY + START
    switched = time >= START + switch_day * DAY
    amount = data["amount"].to_numpy()
    p = np.where(switched, data["raw_score"], data["score"])
    delay = np.random.default_rng(0).uniform(7 * DAY, 30 * DAY, len(data))
    history = simulate_transactions(time, p, data["label"] == 1, delay, loss_if_fraud=amount)
    history = history.with_columns(model_version=pl.when(switched).then(pl.lit(new_version)))
    return history.filter(p < 5 / (5 + amount))


@pytest.mark.reference_data
@pytest.mark.parametrize("delays", [None, WEEK_TO_MONTH], ids=["estimated", "given"])
def test_handbooks_score_keeps_the_monitor_quiet_on_every_day(reference_data, delays):
    history = load_handbook_history(reference_data, switch_day=99)
    models = [check_on_day(day, history, delays).models[0] for day in range(1, 92)]
    print("at the end:", models[-1] | {"bins": None})
    assert False not in [model["honest"] for model in models]
    assert models[-1]["honest"] is True


@pytest.mark.reference_data
@pytest.mark.parametrize(
    ("delays", "new_version"),
    [(None, None), (None, "raw"), (WEEK_TO_MONTH, None)],
    ids=["same version", "new version", "delays given"],
)
def test_a_switch_to_raw_score_alerts_within_two_weeks(reference_data, delays, new_version):
    history = load_handbook_history(reference_data, 30, new_version)
    directions = [
        check_on_day(30 + day, history, delays).models[0]["direction"] for day in range(32)
    ]
    first = directions.index("too high")
    print(f"alerts {first} days after the switch")
    assert 7 < first <= 14
    assert directions == [None] * first + ["too high"] * (32 - first)
