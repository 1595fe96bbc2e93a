"""The dashboard's queries, on a real Prometheus that scrapes two workers under traffic."""

import http.client
import json
import math
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime
from urllib.parse import urlencode

import numpy as np
import pytest
import yaml

from deploy.grafana import dashboard
from tests.deploy.containers import ROOT, run_tool
from tests.support.operations import start_shadow
from tests.support.policies import make_policy_toml
from tests.support.services import Process, programs, reserve_port, wait_until
from worker.demo.policies import build_simulation_policy

DASHBOARD = json.loads(dashboard.OUTPUT_PATH.read_text())
QUERIES = {
    (panel["title"], target["legendFormat"]): target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
VARIABLES = {
    "$namespace": "",
    "$job": "ours",
    "$__rate_interval": "15m",
    "$__range_s": "3600",
    "$__range": "1h",
}


class Prometheus(Process):
    def __init__(self, jobs):
        self.port = reserve_port()
        flags = ["--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{self.port}"]
        super().__init__(
            [*programs.require_program("prometheus"), *flags, "--storage.tsdb.path=data"]
        )
        scrape_configs = [
            {
                "job_name": job,
                "static_configs": [{"targets": [f"127.0.0.1:{worker.port}" for worker in workers]}],
            }
            for job, workers in jobs.items()
        ]
        rules = [str(ROOT / "deploy/prometheus/alerts.yml")]
        config = {
            "global": {"scrape_interval": "1s"},
            "scrape_configs": scrape_configs,
            "rule_files": rules,
        }
        (self.directory / "prometheus.yml").write_text(yaml.safe_dump(config))

    def is_ready(self):
        with suppress(OSError, AssertionError):
            return self.query("vector(1)")

    def query(self, query):
        """Return the value of each series that `query` selects, keyed by its label values."""
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", f"/api/v1/query?{urlencode({'query': query})}")
            response = connection.getresponse()
            assert response.status == 200, f"{query}: {response.read()}"
            result = json.load(response)["data"]["result"]
        return {" ".join(series["metric"].values()): float(series["value"][1]) for series in result}

    def query_panel(self, title, legend=""):
        (value,) = self.query(QUERIES[title, legend]).values()
        return value


def test_committed_dashboard_is_what_the_code_generates():
    assert dashboard.OUTPUT_PATH.read_text() == dashboard.render_json(), (
        "python -m deploy.grafana.dashboard"
    )


@pytest.mark.parametrize(
    ("start_time_s", "amounts", "expected"),
    [
        (5400, "_x91 2719 30000x28", 30_000),
        (5400, "_x91 2719 30000 30000 stale", 30_000),
        (0, "_x91 2719 30000x28", None),
        (0, "0+10x120", 600),
    ],
    ids=["started in the range", "also stopped", "scraped late", "started earlier"],
)
def test_totals_include_work_before_the_first_scrape(start_time_s, amounts, expected, tmp_path):
    target = '{job="ours",instance="w0"}'
    query = QUERIES["Amount decided", ""]
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    if expected is None:  # What preceded the first scrape may also precede the range.
        query = f"{query} - sum(increase(triage_amount_total[1h]))"
        expected = 0
    series = [
        {"series": f"triage_amount_total{target}", "values": amounts},
        {"series": f"process_start_time_seconds{target}", "values": f"_x91 {start_time_s}x2"},
    ]
    samples = [{"labels": "{}", "value": expected}]
    check = {"expr": f"round({query})", "eval_time": "2h", "exp_samples": samples}
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    assert "SUCCESS" in run_tool("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.parametrize("deployment", [4], indirect=True)
def test_every_query_has_data_and_the_totals_agree_with_the_topic(deployment):
    # It is midday in this timezone, so the test stays within one window.
    timezone = build_simulation_policy(None, datetime.now(UTC))[0].capacity.timezone
    policy = make_policy_toml(reviews=5000, window="1d", timezone=timezone)
    deployment.write_policy(policy)
    workers = [deployment.start_worker(wait=False) for _ in range(2)]
    for worker in workers:
        worker.wait_ready()
    wait_until(
        lambda: (
            [worker.scrape_metrics().get_value("triage_partitions") for worker in workers] == [2, 2]
        ),
        120,
    )
    start_shadow(deployment, workers, policy.replace("fixed = 10", "fixed = 200"))

    # The second job simulates another deployment: a query that included it would count double.
    with Prometheus({"ours": workers, "theirs": workers}) as prometheus:

        def wait_for_scrape():
            start_s = time.time()
            scraped_count_query = f"count(timestamp(triage_partitions) > {start_s})"
            prometheus.wait_until(lambda: prometheus.query(scraped_count_query) == {"": 4})

        wait_for_scrape()
        rng = np.random.default_rng(7)
        # Some series are created by the first half, and a rate needs two samples.
        for half in range(2):
            samples = zip(rng.beta(0.3, 6, 2000).tolist(), rng.lognormal(4, 1, 2000).tolist())
            rows = [
                {"id": f"{half}-{index}", "score": probability, "amount": amount}
                for index, (probability, amount) in enumerate(samples)
            ]
            deployment.send([*rows, b"not JSON"])
            initial_decisions = deployment.wait_for("decisions", 2000 * (half + 1))
            wait_for_scrape()
        case_ids = [
            decision["id"] for decision in initial_decisions if decision["action"] == "review"
        ]
        deployment.send_to("verdicts", [{"id": id, "verdict": "fraud"} for id in case_ids[:25]])
        decisions = deployment.wait_for("decisions", 4025)
        result = deployment.run_command("monitor", "--kafka", deployment.kafka.bootstrap)
        assert result.returncode == 0, result.stderr

        def assert_queries_have_data():
            (annotation,) = DASHBOARD["annotations"]["list"]
            for name, query in (QUERIES | {"policy changes": annotation["expr"]}).items():
                values = prometheus.query(query).values()
                assert any(map(math.isfinite, values)), name
            return True

        def compute_baseline_cost(decision):
            probability = decision["probability"]
            return (
                (1 - probability) * decision["cost_fp"]
                if probability >= 0.5
                else probability * decision["cost_fn"]
            )

        def assert_totals_match():
            action_counts = prometheus.query('sum by (action) (triage_decisions_total{job="$job"})')
            assert action_counts == Counter(decision["action"] for decision in decisions)
            assert prometheus.query_panel("Slots in this window", "used") == len(case_ids)
            assert prometheus.query_panel("Slots in this window", "limit") == 5000
            assert prometheus.query_panel("Open cases", "cases") == len(case_ids) - 25
            cost = sum(decision["expected_cost"] for decision in initial_decisions)
            for title, expected in {
                "Transactions": 4000,
                "Declined": sum(decision["action"] == "decline" for decision in initial_decisions)
                / 4000,
                "Amount decided": sum(decision["amount"] for decision in initial_decisions),
                "Expected cost": cost,
                "Saved against a 0.5 threshold": sum(map(compute_baseline_cost, initial_decisions))
                - cost,
            }.items():
                assert prometheus.query_panel(title) == pytest.approx(expected, rel=1e-3), title
            return True

        prometheus.wait_until(assert_queries_have_data, interval=0.5)
        prometheus.wait_until(assert_totals_match, 240, interval=0.5)
