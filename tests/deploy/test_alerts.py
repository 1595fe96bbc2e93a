"""Each alert under `promtool test rules`.

Every scenario is a deployment of two workers, with one sample a minute, whose metrics change after
two hours. All share one Prometheus. Exactly the expected alerts must fire for each.
"""

import json
import re

import numpy as np
import pytest
import yaml

from deploy.prometheus import operator_rule
from tests.deploy.containers import ROOT, run_tool
from worker.observability.metrics import Metrics

RULES = ROOT / "deploy/prometheus/alerts.yml"
ONSET_MINUTE = 120
END_MINUTE = 240
TARGET = 'namespace="shop",job="payments"'

APPROVED = 'triage_decisions_total{action="approve",reason="threshold"}'
DECLINED = 'triage_decisions_total{action="decline",reason="threshold"}'
EXPIRED = 'triage_decisions_total{action="approve",reason="expired"}'
LISTED = 'triage_decisions_total{action="decline",reason="list"}'
REVIEWED = 'triage_decisions_total{action="review",reason="uncertain"}'
STALE = 'triage_decisions_total{action="approve",reason="stale"}'
BLOCKED_EXPIRIES = "triage_blocked_expiries_total"
DEAD_LETTERS = 'triage_dead_letters_total{reason="score"}'
CLOSED = 'triage_verdicts_total{result="closed"}'
SCORED = 'triage_probability_count{model_version="v1"}'
SCORE_SUM = 'triage_probability_sum{model_version="v1"}'
CALIBRATED = 'triage_model_honest{model_version="v1"}'
CHECKED = "triage_model_checked_timestamp_seconds"
REDIS, KAFKA = (
    f'triage_dependency_up{{dependency="{dependency}"}}' for dependency in ("redis", "kafka")
)
POLICY = 'triage_policy_info{version="%s",currency="EUR"}'
QUEUE_AGE = "triage_queue_age_seconds"
TIME_LEFT = "triage_queue_next_deadline_seconds"

HEALTHY = {  # A counter's increase per minute, or a gauge's value.
    "up": 1,
    APPROVED: 1000,
    DECLINED: 10,
    EXPIRED: 1,
    LISTED: 0,
    REVIEWED: 0,
    STALE: 0,
    "triage_capacity_reviews": 150,
    DEAD_LETTERS: 0.2,
    CLOSED: 1,
    SCORED: 1010,
    SCORE_SUM: 12,
    CALIBRATED: 1,
    CHECKED: 0,
    REDIS: 1,
    KAFKA: 1,
    POLICY % "a": 1,
    QUEUE_AGE: 600,
    TIME_LEFT: 13_800,
    "triage_partitions": 2,
    "triage_queue_cases": 20,
    "triage_consumer_lag_seconds": 0.2,
    "triage_redis_restores_total": 0,
    "triage_brake_tripped": 0,
    "triage_brake_trips_total": 0,
}
ABSENT = dict.fromkeys(HEALTHY)
NEW_MODEL = {SCORED.replace("v1", "v2"): 1010, SCORE_SUM.replace("v1", "v2"): 12}
BACKLOG = {REVIEWED: 50, "triage_queue_cases": 900}
UNLIMITED = {"triage_capacity_reviews": "Inf"}
RETIRED = {SCORED: 0, SCORE_SUM: 0}

# Changed metrics, number of affected workers, minutes until the evaluation, and expected alerts.
SCENARIOS = {
    "healthy": ({}, 2, 100, []),
    "a worker is down": (ABSENT | {"up": 0}, 1, 4, ["WorkerDown"]),
    "a worker is scaled away": (ABSENT, 1, 30, []),
    "all workers are gone": (ABSENT, 2, 3, ["NoWorker"]),
    "lag": ({"triage_consumer_lag_seconds": 90}, 1, 5, ["Lagging"]),
    "a stall": ({'triage_commit_wait_seconds{agent="verdicts"}': 90}, 1, 2, ["Stalled"]),
    "input was deleted": ({"triage_deleted_unread_total": 5}, 1, 2, ["InputDeleted"]),
    "only expiries": (
        {APPROVED: 0, DECLINED: 0, DEAD_LETTERS: 0} | RETIRED,
        2,
        16,
        ["InputSilent"],
    ),
    "only expiries of blocked cases": (
        {APPROVED: 0, DECLINED: 0, DEAD_LETTERS: 0, LISTED: 1, BLOCKED_EXPIRIES: 1} | RETIRED,
        2,
        22,
        ["InputSilent"],
    ),
    "one worker has no partition": ({APPROVED: 0, DECLINED: 0, CLOSED: 0}, 1, 100, []),
    "dead letters": ({DEAD_LETTERS: 30}, 1, 10, ["DeadLetters"]),
    "no Redis": ({REDIS: 0}, 1, 2, ["RedisUnreachable"]),
    "no Kafka": ({KAFKA: 0}, 1, 2, ["DependencyUnreachable"]),
    "Redis was wiped": ({"triage_redis_restores_total": 1}, 2, 2, ["RedisLostWrites"]),
    "a deadline nears": ({QUEUE_AGE: 13_800, TIME_LEFT: 600}, 2, 3, ["CasesAboutToExpire"]),
    "deadlines are short": ({QUEUE_AGE: 20, TIME_LEFT: 70}, 2, 30, []),
    "no verdicts": ({CLOSED: 0}, 2, 75, ["QueueUnworked"]),
    "no cases": ({CLOSED: 0, "triage_queue_cases": 0, QUEUE_AGE: 0, TIME_LEFT: "Inf"}, 2, 100, []),
    "most of the band is stale": ({STALE: 3, REVIEWED: 1}, 2, 20, ["BandStale"]),
    "some of the band is stale": ({STALE: 1, REVIEWED: 3}, 2, 20, []),
    "cases grow without a limit": (BACKLOG | UNLIMITED, 2, 15, ["QueueUnbounded"]),
    "cases grow within a limit": (BACKLOG, 2, 15, []),
    "verdicts keep up without a limit": (BACKLOG | UNLIMITED | {CLOSED: 50}, 2, 15, []),
    "declines jump": ({DECLINED: 60}, 2, 12, ["DeclinesJumped"]),
    "traffic trebles": ({APPROVED: 3000, DECLINED: 30, SCORED: 3030, SCORE_SUM: 36}, 2, 20, []),
    "a few declines at night": (
        {APPROVED: 10, DECLINED: 1, EXPIRED: 0, DEAD_LETTERS: 0},
        2,
        30,
        [],
    ),
    "the brake holds": ({"triage_brake_tripped": 1}, 1, 1, ["BrakeTripped"]),
    "the brake trips between scrapes": ({"triage_brake_trips_total": 1}, 1, 2, ["BrakeTripped"]),
    "one worker's policy": ({POLICY % "a": None, POLICY % "b": 1}, 1, 4, ["PoliciesDiffer"]),
    "all workers' policy": ({POLICY % "a": None, POLICY % "b": 1}, 2, 4, []),
    "scores rise": ({SCORE_SUM: 60}, 2, 15, ["ScoresShifted"]),
    "scores fall to zero": ({SCORE_SUM: 0}, 2, 25, ["ScoresShifted"]),
    "a few high scores at night": ({SCORED: 2, SCORE_SUM: 0.2}, 2, 30, []),
    "a new model": (NEW_MODEL | RETIRED, 2, 2, ["NewModel"]),
    "a new model, later": (NEW_MODEL | RETIRED, 2, 70, []),
    "labels contradict": ({CALIBRATED: 0}, 2, 7, ["ModelNotHonest"]),
}


def format_samples(name, changed_value):
    healthy_value = HEALTHY.get(name)
    if re.search(r"_(total|count|sum)\b", name):
        healthy_samples = f"0+{healthy_value}x{ONSET_MINUTE - 1}"
        changed_samples = (
            f"{(healthy_value or 0) * ONSET_MINUTE}+{changed_value}x{END_MINUTE - ONSET_MINUTE}"
        )
    else:
        healthy_samples = f"{healthy_value} " * ONSET_MINUTE
        changed_samples = f"{changed_value} " * (END_MINUTE - ONSET_MINUTE)
    prefix = f"_x{ONSET_MINUTE}" if healthy_value is None else healthy_samples
    suffix = "stale" if changed_value is None else changed_samples
    return f"{prefix} {suffix}".strip()


def generate_worker_series(target_labels, changes):
    for name, changed_value in (HEALTHY | changes).items():
        metric, _, labels = name.rstrip("}").partition("{")
        yield {
            "series": f"{metric}{{{target_labels},{labels}}}",
            "values": format_samples(name, changed_value),
        }


def build_check(query, minute, expected_labels):
    expected = [{"labels": labels, "value": 1} for labels in expected_labels]
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": expected}


def build_alert_check(minute, alerts, namespace="shop", window="1s"):
    """Check that exactly `alerts` fired for `namespace` in the `window` that ends at `minute`."""
    selector = f'ALERTS{{alertstate="firing",namespace="{namespace}"}}[{window}]'
    query = f"group by (alertname, job) (last_over_time({selector}))"
    labels = [f'{{alertname="Triage{name}",job="payments"}}' for name in alerts]
    return build_check(query, minute, labels)


def assert_checks_pass(tmp_path, series, checks, interval="1m"):
    test = {"interval": interval, "input_series": series, "promql_expr_test": checks}
    file = {"rule_files": [str(RULES)], "evaluation_interval": interval, "tests": [test]}
    (tmp_path / "test.yml").write_text(json.dumps(file))
    assert "SUCCESS" in run_tool("promtool", "test", "rules", tmp_path / "test.yml")


def generate_small_shop_series(namespace, step_count, onset_step, traffic=1, declines=1, scores=1):
    """Yield 5-minute samples of 3,000 transactions a day, with almost none from 00:00 to 06:00.

    From `onset_step`, the last three parameters multiply the traffic, decline share and scores.
    """
    rng = np.random.default_rng(15)
    steps = np.arange(step_count + 1)
    changed_mask = steps > onset_step
    rates = np.where(steps % 288 < 72, 0.1, 13.9) * np.where(changed_mask, traffic, 1)
    counts = rng.poisson(rates)
    decline_counts = rng.binomial(counts, 0.02 * np.where(changed_mask, declines, 1))
    score_sums = np.array([rng.beta(0.05, 2.5, count).sum() for count in counts])
    for name, increments in {
        APPROVED: counts - decline_counts,
        DECLINED: decline_counts,
        SCORED: counts,
        SCORE_SUM: score_sums * np.where(changed_mask, scores, 1),
        "triage_partitions{}": steps == 0,
    }.items():
        values = " ".join(map(str, np.cumsum(increments).tolist()))
        target_labels = TARGET.replace("shop", namespace)
        yield {"series": name.replace("{", f"{{{target_labels},"), "values": values}


def test_exactly_the_expected_alerts_fire_in_each_scenario(tmp_path):
    series = [{"series": 'up{namespace="healthy",job="mail"}', "values": f"0x{END_MINUTE}"}]
    checks = []
    for scenario, (changes, affected_count, minutes, alerts) in SCENARIOS.items():
        for worker in range(2):
            labels = f'namespace="{scenario}",job="payments",instance="w{worker}"'
            series += generate_worker_series(labels, changes if worker < affected_count else {})
        checks.append(build_alert_check(ONSET_MINUTE + minutes, alerts, scenario))
    assert_checks_pass(tmp_path, series, checks)


@pytest.mark.parametrize(
    ("check_times", "alerts"),
    [("1+0x72", ["MonitorStale"]), ("1+3600x72", []), ("0x72", [])],
    ids=["stopped", "running", "never used"],
)
def test_stale_monitor_alert_fires_only_after_the_monitor_stops(check_times, alerts, tmp_path):
    series = [{"series": f'{CHECKED}{{namespace="shop",job="payments"}}', "values": check_times}]
    series.append({"series": f"triage_partitions{{{TARGET}}}", "values": "2x72"})
    assert_checks_pass(tmp_path, series, [build_alert_check(72 * 60, alerts)], "1h")


def test_a_small_shop_gets_alerts_for_faults_and_none_on_ordinary_days_and_nights(tmp_path):
    onset_minute = 34 * 60  # 10:00 on the second day.
    series = [
        *generate_small_shop_series("ordinary", 64 * 12, 0),
        *generate_small_shop_series("never any input", 6, -1, traffic=0),
    ]
    checks = [
        # From 07:00 on the first day: the first night is a new deployment without input.
        build_alert_check(64 * 60, [], "ordinary", window="57h"),
        build_alert_check(30, ["InputSilent"], "never any input"),
    ]
    for parameter, factor, minutes, alert in [
        ("declines", 10, 60, "DeclinesJumped"),
        ("declines", 4, 240, "DeclinesJumped"),
        ("scores", 4, 120, "ScoresShifted"),
        ("scores", 0.2, 720, "ScoresShifted"),
        ("traffic", 0, 20, "InputSilent"),
        ("traffic", 0, 30 * 60, "InputSilent"),
    ]:
        namespace = f"{parameter} times {factor} for {minutes} minutes"
        end_minute = onset_minute + minutes
        series += generate_small_shop_series(
            namespace, end_minute // 5, onset_minute // 5, **{parameter: factor}
        )
        checks.append(build_alert_check(end_minute, [alert], namespace))
    assert_checks_pass(tmp_path, series, checks, "5m")


def test_input_deleted_before_the_first_scrape_alerts_for_an_hour(tmp_path):
    series = [
        {"series": f"triage_partitions{{{TARGET}}}", "values": "2x14"},
        {"series": f"triage_deleted_unread_total{{{TARGET}}}", "values": "7x14"},
    ]
    checks = [build_alert_check(5, ["InputDeleted"]), build_alert_check(70, [])]
    assert_checks_pass(tmp_path, series, checks, "5m")


def test_no_worker_keeps_firing_in_a_long_outage(tmp_path):
    series = [
        {"series": f"triage_partitions{{{TARGET}}}", "values": "2 2 stale"},
        {"series": 'triage_partitions{job="other"}', "values": "2x120"},
    ]
    assert_checks_pass(tmp_path, series, [build_alert_check(50 * 60, ["NoWorker"])], "1h")


@pytest.mark.parametrize(
    ("values_by_series", "labels"),
    [
        ({"up{job='mail'}": "1x5"}, "{}"),
        (
            {"up{job='fraud-triage'}": "0x5", "triage_partitions{job='other'}": "2x5"},
            '{job="fraud-triage"}',
        ),
    ],
    ids=["no target", "target down"],
)
def test_no_worker_fires_if_workers_never_started(values_by_series, labels, tmp_path):
    series = [{"series": name, "values": values} for name, values in values_by_series.items()]
    query = 'count by (job) (ALERTS{alertname="TriageNoWorker",alertstate="firing"})'
    assert_checks_pass(tmp_path, series, [build_check(query, 5, [labels])])


def test_committed_prometheus_rule_is_what_the_code_generates():
    assert operator_rule.OUTPUT_PATH.read_text() == operator_rule.render_yaml(), (
        "python -m deploy.prometheus.operator_rule"
    )


def test_every_alert_is_tested_has_a_runbook_entry_and_uses_real_metrics():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    rules = {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}
    tested_alerts = {"MonitorStale"}.union(*(alerts for *_, alerts in SCENARIOS.values()))
    assert {f"Triage{name}" for name in tested_alerts} == set(rules)
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"(?m)^### (Triage\w+)", manual)) == set(rules)
    for name, rule in rules.items():
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{name.lower()}"
    used_metrics = re.findall(r"(triage_\w+?)(?:_total|_count|_sum)?\b", RULES.read_text())
    assert set(used_metrics) <= {family.name for family in Metrics().registry.collect()}


def test_the_manual_lists_every_metric_with_its_type():
    manual = (ROOT / "docs/monitoring.md").read_text()
    documented_types = dict(re.findall(r"(?m)^\| `(triage_\w+)[^|]*\| (\w+)", manual))
    assert documented_types == {
        family.name + "_total" * (family.type == "counter"): family.type
        for family in Metrics().registry.collect()
        if family.name.startswith("triage_")
    }
