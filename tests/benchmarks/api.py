"""Measure API and console response times: python -m tests.benchmarks.api [--cases N]

The client times each request over loopback: with a short queue, with a long queue, and while the
worker processes a backlog.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict

from tests.benchmarks.tables import format_table
from tests.support.console import PAGES
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import Deployment, Redis, start_kafka, wait_until

SHORT_QUEUE_SIZE = 100
LIST_KEY_ENV = {"FRAUD_TRIAGE_LIST_KEY": "a key for the benchmark"}
LIST_ENTRY = {"kind": "block", "field": "customer", "values": ["c-1"]}


class TimedApiClient:
    def __init__(self, deployment, worker):
        self.deployment = deployment
        self.worker = worker
        self.token = deployment.create_token("risk-lead", "admin")
        console_headers = {"X-Requested-With": "console"}
        session = worker.call("POST", "/session", token=self.token, headers=console_headers)
        self.cookie = {"Cookie": session.headers["Set-Cookie"].split(";")[0]}
        self.times_ms = defaultdict(list)
        self.sent_count = 0

    def send_request(self, method, path, body=None, case_id=""):
        url_path = path.replace("{id}", case_id)
        start_s = time.perf_counter()
        response = self.worker.call(method, url_path, body, token=self.token, headers=self.cookie)
        self.times_ms[f"{method} {path}"].append(1000 * (time.perf_counter() - start_s))
        if response.status >= 300:
            raise RuntimeError(f"{url_path} returned HTTP {response.status}: {response.text[:200]}")
        return response

    def get_open_case_count(self):
        return int(self.worker.scrape_metrics().get_value("triage_queue_cases"))

    def fill_queue(self, case_count):
        """Send until `case_count` cases are open. A worker opens none while Redis times out."""
        while missing_count := case_count - self.get_open_case_count():
            indices = range(self.sent_count, self.sent_count + missing_count)
            self.sent_count = indices.stop
            self.deployment.send(
                make_review_transaction(f"tx-{index}", 50 + index % 5000, customer=index)
                for index in indices
            )
            wait_until(self._is_up_to_date, 600)

    def _is_up_to_date(self):
        samples = self.worker.scrape_metrics()
        reasons = ("uncertain", "capacity", "review_unavailable")
        decision_count = sum(
            samples.get_value("triage_decisions_total", reason=reason) for reason in reasons
        )
        case_page = self.worker.call("GET", "/api/cases?limit=1", token=self.token).json
        return decision_count >= self.sent_count and case_page.get("open") == samples.get_value(
            "triage_queue_cases"
        )

    def pop_times_ms(self):
        times_ms = self.times_ms
        self.times_ms = defaultdict(list)
        return times_ms


def review_one_case(client):
    case_id = client.send_request("POST", "/api/cases/claim").json["id"]
    client.send_request("GET", "/review?id={id}", case_id=case_id)
    client.send_request("POST", "/api/cases/{id}/renew", case_id=case_id)
    client.send_request("POST", "/api/cases/{id}/verdict", {"verdict": "fraud"}, case_id)
    client.send_request("GET", "/api/capacity")
    client.send_request("GET", "/metrics")


def call_other_endpoints(client):
    case_id = client.send_request("POST", "/api/cases/claim").json["id"]
    client.send_request("GET", "/api/cases")
    client.send_request("GET", "/api/cases/{id}", case_id=case_id)
    client.send_request("POST", "/api/cases/{id}/release", case_id=case_id)
    for list_type in ("allow", "block"):
        client.send_request(
            "POST", f"/api/cases/{{id}}/{list_type}", {"field": "customer"}, case_id
        )
    client.send_request(
        "POST", "/api/cases/{id}/unlist", {"kind": "block", "field": "customer"}, case_id
    )
    client.send_request("POST", "/api/cases/{id}/cancel", case_id=case_id)
    client.send_request("PUT", "/api/capacity", {"reviews": 2_000_000})
    client.send_request("DELETE", "/api/capacity")
    client.send_request("GET", "/api/lists")
    client.send_request("POST", "/api/lists/add", LIST_ENTRY)
    client.send_request("POST", "/api/lists/look-up", {"field": "customer", "value": "c-1"})
    client.send_request("POST", "/api/lists/remove", LIST_ENTRY)
    for page in PAGES:
        client.send_request(
            "GET", "/case?id={id}" if page.path == "/case" else page.path, case_id=case_id
        )


def measure_with_queue(client, case_count, round_count):
    print(f"api: {case_count:,} open cases", file=sys.stderr)
    for index in range(round_count):
        client.fill_queue(case_count)
        review_one_case(client)
        if index % 5 == 0:
            call_other_endpoints(client)
    return client.pop_times_ms()


def measure_during_backlog(client, event_count):
    """Send `event_count` events to a stopped worker, then time requests while it catches up."""
    print(f"api: a backlog of {event_count:,}", file=sys.stderr)
    worker = client.worker
    worker.stop()
    client.deployment.send(
        make_low_risk_transaction(f"backlog-{index}") for index in range(event_count)
    )
    worker.start()

    def get_decision_count():
        return worker.scrape_metrics().get_value("triage_decisions_total", reason="threshold")

    wait_until(get_decision_count)
    while get_decision_count() < event_count:
        review_one_case(client)
    return client.pop_times_ms()


def format_times(times_ms):
    if not times_ms:
        return ""
    return f"{statistics.median(times_ms):.1f} / {max(times_ms):.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--backlog", type=int, default=1_000_000)
    args = parser.parse_args()
    with start_kafka() as kafka, Redis() as redis, Deployment(kafka, redis) as deployment:
        policy = make_policy_toml(reviews=1_000_000, rank_by="gain")
        deployment.write_policy(policy + '[lists]\nfields = ["customer"]\n')
        client = TimedApiClient(deployment, deployment.start_worker(env=LIST_KEY_ENV))
        short_queue_times = measure_with_queue(client, SHORT_QUEUE_SIZE, args.rounds)
        long_queue_times = measure_with_queue(client, args.cases, args.rounds)
        backlog_times = measure_during_backlog(client, args.backlog)
    columns = {
        f"{SHORT_QUEUE_SIZE} open": short_queue_times,
        f"{args.cases:,} open": long_queue_times,
        "and in a backlog": backlog_times,
    }
    rows = [
        {
            "call": f"`{endpoint}`",
            **{name: format_times(times[endpoint]) for name, times in columns.items()},
        }
        for endpoint in sorted(short_queue_times, key=lambda endpoint: endpoint.split()[::-1])
    ]
    print(f"### Response times in ms, median / maximum\n\n{format_table(rows)}\n")
    for endpoint in ("POST /api/cases/claim", "POST /api/cases/{id}/verdict"):
        ratio = statistics.median(long_queue_times[endpoint]) / statistics.median(
            short_queue_times[endpoint]
        )
        print(f"`{endpoint}` takes {ratio:.2f} times as long with the long queue.")


if __name__ == "__main__":
    main()
