"""The workflow of docs/risk-lead.md: holdout, export, monitor, calibrate, shadow, promote."""

import numpy as np
import polars as pl
import pytest

from tests.support.operations import (
    get_kafka_flags,
    run_checked,
    wait_for_metric,
    wait_for_shadow_status,
)
from tests.support.reference_data import AMOUNT
from tests.support.services import Reader, run_command, wait_until
from worker.cli.deployment import connect_deployment
from worker.config.replicated_map import Put

DAY_MS = 86_400_000
HOLDOUT_SECTION = """
[holdout]
share = 0.05
max_amount = 1000
daily_budget = 50000
"""
HOLDOUT_KEY = b"the same holdouts on every run"


def compute_cost(rows, declined):
    fraud = pl.col("label") == 1
    row_cost = pl.when(declined).then(5 * ~fraud).otherwise(pl.col("amount") * fraud)
    return rows.select(row_cost.sum()).item()


def run_successfully(*arguments):
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr


@pytest.mark.reference_data
def test_recalibrating_raw_scores_reaches_the_cost_of_calibrated_scores(deployment, reference_data):
    data = pl.read_csv(reference_data / "handbook.csv.gz", try_parse_dates=True)
    times_ms = data["timestamp"].dt.epoch("ms")
    delays_ms = np.random.default_rng(0).integers(7 * DAY_MS, 30 * DAY_MS, len(data))
    data = data.with_columns(
        timestamp=times_ms, charged=times_ms + delays_ms, day=(times_ms - times_ms[0]) // DAY_MS
    )
    training_rows, shadow_rows, evaluation_rows = (
        data.filter(pl.col("day").is_between(*days)) for days in ((0, 43), (44, 45), (46, 60))
    )
    directory = deployment.directory
    with connect_deployment(deployment.redis.url, deployment.name) as connection:
        connection.config_map.update(lambda _: {"holdout-key": Put(HOLDOUT_KEY)})
    deployment.write_policy(AMOUNT + HOLDOUT_SECTION)
    worker = deployment.start_worker("--clock", "event")

    def decide_rows(rows, reader):
        messages = rows.select("id", "timestamp", "amount", score="raw_score")
        deployment.send(messages.write_ndjson().encode().splitlines(), partition=0)
        values = []

        def poll_decisions():
            values.extend(message.value() for message in reader.poll_messages())
            return len(values) == len(rows)

        wait_until(poll_decisions, 300)
        return rows.join(pl.read_ndjson(b"\n".join(values)).select("id", "action"), on="id")

    with Reader(deployment.kafka, deployment.get_topic("decisions")) as reader:
        training_rows = decide_rows(training_rows, reader)
        chargebacks = training_rows.filter(
            pl.col("label") == 1,
            pl.col("action") == "approve",
            pl.col("charged") <= training_rows["timestamp"].max(),
        )
        deployment.send_to(
            "labels", chargebacks.select("id", "label", timestamp="charged").to_dicts()
        )

        history = directory / "history.csv"
        maturity_flags = ("--mature-after", "30d")
        kafka_flags = get_kafka_flags(deployment)
        run_successfully("export", *kafka_flags, *maturity_flags, "--out", history)
        report = run_checked(deployment, "monitor", history, *maturity_flags)
        assert "NOT calibrated, probabilities too high" in report
        wait_for_metric(worker, "triage_model_honest", 0)

        run_successfully("calibrate", history, "--out", directory / "calibration.json")
        policy_toml = AMOUNT.replace("calibrated = true", 'calibration = "calibration.json"')
        shadow_file = deployment.write_policy(policy_toml, "calibrated.toml")
        run_checked(deployment, "shadow", "start", shadow_file)
        wait_until(lambda: worker.scrape_metrics().get_value("triage_shadow_info"))
        decide_rows(shadow_rows, reader)

        status = wait_for_shadow_status(deployment, len(shadow_rows))
        assert status["saving"] > 0
        run_checked(deployment, "shadow", "show")
        run_checked(deployment, "shadow", "promote")
        wait_for_metric(worker, "triage_policy_info", 1, version=status["version"])
        evaluation_rows = decide_rows(evaluation_rows, reader)

    threshold = 5 / (5 + pl.col("amount"))
    raw_cost, calibrated_cost = (
        compute_cost(evaluation_rows, pl.col(name) >= threshold) for name in ("raw_score", "score")
    )
    worker_cost = compute_cost(evaluation_rows, pl.col("action") == "decline")
    print(
        f"raw_score {raw_cost:,.0f}, recalibrated {worker_cost:,.0f}, score {calibrated_cost:,.0f}"
    )
    assert worker_cost <= 1.15 * calibrated_cost < raw_cost / 10
