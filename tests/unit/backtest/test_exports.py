"""Exported history, in which declines are unlabelled and recent approvals mostly so."""

import numpy as np
import polars as pl
import pytest

from triage.backtest.labels import compute_label_weights, find_unlabelled_range
from triage.history.file import read_history

HEADER = (
    "# An export, from 2024-03-01 to 2024-04-01\n"
    "id,timestamp,score,amount,segment,model_version,cost_fp,cost_fn,probability,action,reason,"
    "policy_version,label,label_source,holdout_chance\n"
)
GENUINE = ("approve", "threshold", 0, "")
IMMATURE = ("approve", "threshold", "", "")
CHARGEBACK = ("approve", "threshold", 1, "")
DECLINED = ("decline", "threshold", "", "")
HOLDOUT = ("approve", "holdout", 1, 0.1)
VERDICT = ("decline", "verdict", 1, "")
APPEALED = ("decline", "threshold", 1, "")


def make_export(*rows):
    return HEADER + "".join(
        f"tx-{index},{1_710_000_000 + index},0.5,200,,,,,0.5,"
        f"{action},{reason},abc,{label},,{chance}\n"
        for index, (action, reason, label, chance) in enumerate(rows)
    )


@pytest.mark.parametrize(
    ("rows", "expected_weights"),
    [
        ([GENUINE, HOLDOUT, DECLINED], [1, 10, 0]),
        ([GENUINE, HOLDOUT], [1, 10]),
        ([GENUINE, HOLDOUT, DECLINED, VERDICT], [1, 10, 0, 1]),
        ([GENUINE, HOLDOUT, DECLINED, APPEALED], [1, 9, 0, 1]),
        ([GENUINE, HOLDOUT, APPEALED], [1, 1, 1]),
        (
            [GENUINE, CHARGEBACK, GENUINE, IMMATURE, IMMATURE, HOLDOUT, IMMATURE],
            [1, 1, 1, 0, 0, 0, 0],
        ),
        (
            [GENUINE, IMMATURE, IMMATURE, GENUINE, IMMATURE, GENUINE, CHARGEBACK],
            [1, 0, 0, 1, 0, 1, 1],
        ),
    ],
    ids=[
        "holdout represents declines",
        "also when the declines were filtered out",
        "a verdict has weight 1",
        "a labelled decline is not counted twice",
        "holdout has weight 1 when all declines are labelled",
        "immature chargebacks are excluded",
        "scattered labels of both classes are kept",
    ],
)
def test_label_weights_correct_for_unlabelled_rows(save_history, rows, expected_weights):
    assert compute_label_weights(
        read_history(save_history(make_export(*rows)))
    ).weight == pytest.approx(expected_weights)


def test_input_table_does_not_apply_to_an_export(run_backtest, two_way_policy):
    policy = (
        two_way_policy + '[input]\nscore = "risk.score"\namount = "total"\namount_unit = "minor"'
    )
    output = run_backtest(make_export(GENUINE, HOLDOUT, DECLINED), "--json", policy=policy).json
    assert (output["rows"], output["labelled"], output["holdouts"]) == (3, 2, 1)
    assert output["baselines"]["approve_all"] == 10 * 200


def test_backtest_warns_of_unlabelled_declines_without_holdouts(run_backtest):
    assert "1 past declines have no label" in run_backtest(make_export(GENUINE, DECLINED)).stdout


def test_calibrate_rejects_unlabelled_declines_despite_verdicts(run_command, save_history, traffic):
    declined = pl.col("score") * pl.col("amount") > 5
    has_verdict = declined & (pl.int_range(pl.len()) % 3 == 0)
    frame = traffic.with_columns(
        action=pl.when(declined).then(pl.lit("decline")).otherwise(pl.lit("approve")),
        reason=pl.when(has_verdict).then(pl.lit("verdict")).otherwise(pl.lit("threshold")),
        label=pl.when(~declined | has_verdict).then("label"),
    )
    error = run_command("calibrate", save_history(frame), "--out", "c.json").error
    assert "declined range has no labels" in error and "holdout" in error


def test_calibrate_rejects_an_export_with_only_chargeback_labels(run_command, save_history):
    path = save_history(make_export(*[IMMATURE, IMMATURE, CHARGEBACK] * 20))
    assert "only where a chargeback came" in run_command("calibrate", path, "--out", "c.json").error


def test_escaped_formulas_in_an_export_are_unescaped(save_history):
    history = read_history(save_history(make_export(GENUINE).replace("200,,", "200,'+vip,")))
    assert history.columns["segment"].categories == ["+vip"]


def test_gap_above_highest_holdout_is_reported_only_beyond_chance():
    """One row in 80 has a label, of weight 20, so 240 unlabelled top rows can occur by chance."""
    score = np.linspace(0, 1, 80_000)
    weight = np.zeros(80_000)
    weight[:-240:80] = 20
    assert find_unlabelled_range(score, weight, score > 0) is None
    weight[-2000:] = 0
    assert find_unlabelled_range(score, weight, score > 0)
