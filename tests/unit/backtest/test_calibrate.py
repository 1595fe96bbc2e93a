import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from triage.calibration.fitting import fit_curve


@pytest.fixture
def run_calibrate(run_command, save_history):
    return lambda history, *options: run_command(
        "calibrate", save_history(history), "--out", "c.json", *options
    )


def read_calibration():
    return json.loads(Path("c.json").read_text())


def test_calibration_inverts_a_known_odds_ratio(
    run_calibrate, run_backtest, traffic, two_way_policy
):
    assert run_calibrate(traffic, "--score", "raw_score").exit_code == 0
    curve = {"method": "platt", "slope": 1, "intercept": -np.log(20)}
    assert (read_calibration()["format"], read_calibration()["default"]) == (
        1,
        pytest.approx(curve, abs=0.1),
    )
    assert "models" not in read_calibration()
    policy = two_way_policy.replace("calibrated = true", 'calibration = "c.json"')
    calibrated = run_backtest(traffic, "--json", "--score", "raw_score", policy=policy).json
    assert calibrated["cost"] == pytest.approx(
        run_backtest(traffic, "--json").json["cost"], rel=0.05
    )


def test_isotonic_is_selected_when_platt_scaling_does_not_fit():
    rng = np.random.default_rng(0)
    score = rng.random(20_000)
    true_probability = np.select([score < 0.3, score < 0.9], [0.0, 0.4], 0.45)
    fitted = fit_curve(score, (rng.random(20_000) < true_probability) * 1.0, np.ones(20_000))
    assert fitted.method == "isotonic"
    assert fitted.curve(np.array([0.1, 0.6])) == pytest.approx([0, 0.4], abs=0.03)
    assert fitted.curve(np.array([0.0]))[0] > 0


def test_curves_are_fitted_per_model_without_a_default(
    run_calibrate, run_backtest, traffic, two_way_policy
):
    model = pl.Series(["new"] * 15 + ["v1", "v2"] * 9992 + ["v1"])
    frame = traffic.with_columns(
        model_version=model, score=pl.when(model == "v2").then("raw_score").otherwise("score")
    )
    assert "too few labels" in run_calibrate(frame, "--method", "platt").stdout
    assert "default" not in read_calibration()
    intercepts = {name: curve["intercept"] for name, curve in read_calibration()["models"].items()}
    assert intercepts == pytest.approx({"v1": 0, "v2": -np.log(20)}, abs=0.25)
    policy = two_way_policy.replace("calibrated = true", 'calibration = "c.json"')
    assert "line 2, column model_version" in run_backtest(frame, policy=policy).error


def test_scale_comes_from_the_option_or_the_policy(run_calibrate, traffic, two_way_policy):
    percent = traffic.select("label", risk=pl.col("score") * 100, amount=pl.lit("ignored"))
    assert "use --scale 100" in run_calibrate(percent, "--score", "risk").error
    assert "scale = 100" in run_calibrate(percent, "--score", "risk", "--scale", 100).stdout
    from_option = read_calibration()
    Path("p.toml").write_text(two_way_policy + 'scale = 100\n[input]\nscore = "risk"')
    Path("c.json").unlink()
    run_calibrate(percent, "--policy", "p.toml")
    assert read_calibration() == from_option and from_option["scale"] == 100


def test_unscored_rows_are_excluded_and_counted(run_calibrate, traffic):
    run_calibrate(traffic)
    expected = read_calibration()
    unscored_rows = traffic.head(2).with_columns(
        score=pl.Series([-1.0, None]), label=pl.Series([1, 1])
    )
    assert "2 rows have no score" in run_calibrate(pl.concat([traffic, unscored_rows])).stdout
    assert read_calibration() == expected


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda rows: rows.drop("label"), "no row has a label"),
        (lambda rows: rows.head(60), "a curve needs 10 of each"),
        (lambda rows: rows.with_columns(score=1 - pl.col("score")), "fraud gets rarer"),
        (
            lambda rows: rows.with_columns(label=pl.when(pl.col("score") < 0.2).then("label")),
            "its declined range has no labels",
        ),
    ],
)
def test_unsuitable_history_is_rejected(run_calibrate, traffic, transform, message):
    assert message in run_calibrate(transform(traffic)).error
    assert not Path("c.json").exists()
