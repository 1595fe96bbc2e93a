"""Changes to the capacity, the policy and the API tokens while a worker runs."""

import re
import time

import pytest

from tests.support.operations import run_json, wait_for_metric
from tests.support.policies import (
    PRICES,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
    select_review_records,
)
from tests.support.services import wait_until
from triage import parse_policy


def test_capacity_override_takes_effect_while_the_worker_runs(deployment):
    deployment.write_policy(make_policy_toml(reviews=3))
    worker = deployment.start_worker()
    sent_count = 0

    def send_ten_and_count_reviews():
        nonlocal sent_count
        deployment.send(make_review_transaction(f"tx-{sent_count + index}") for index in range(10))
        sent_count += 10
        return len(select_review_records(deployment.wait_for("decisions", sent_count)))

    assert send_ten_and_count_reviews() == 3
    assert run_json(deployment, "capacity", "set", "8", "--reason", "sale")["reviews"] == 8
    wait_for_metric(worker, "triage_capacity_reviews", 8)
    assert send_ten_and_count_reviews() == 8
    run_json(deployment, "capacity", "set", "0", "--who", "risk-lead")
    wait_for_metric(worker, "triage_capacity_reviews", 0)
    assert send_ten_and_count_reviews() == 8
    assert worker.scrape_metrics().get_value("triage_queue_cases") == 8
    wait_until(lambda: run_json(deployment, "capacity", "show")["gain_turned_away"] == 22 * 11)
    assert run_json(deployment, "capacity", "clear")["reviews"] == 3
    _, lowered, raised, _ = run_json(deployment, "policy", "history")
    assert (lowered["who"], lowered["before"]["reviews"], lowered["after"]["reviews"]) == (
        "risk-lead",
        8,
        0,
    )
    assert raised["reason"] == "sale"


def test_capacity_can_be_set_before_the_first_worker(deployment):
    assert deployment.run_command("capacity", "show").returncode == 1
    assert run_json(deployment, "capacity", "set", "3")["reviews"] == 3
    assert run_json(deployment, "capacity", "show")["reviews"] == 3
    assert run_json(deployment, "capacity", "clear")["reviews"] is None


@pytest.mark.parametrize("command", ["capacity set 3 --reason", "queue show", "queue claim --who"])
def test_non_utf8_argument_is_a_one_line_error(deployment, command):
    run_json(deployment, "policy", "apply", deployment.policy)
    result = deployment.run_command(*command.split(), "caf\udce9")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_override_survives_a_policy_change_and_expires(deployment):
    deployment.write_policy(make_policy_toml(reviews=3))
    worker = deployment.start_worker()
    run_json(deployment, "capacity", "set", "50")
    run_json(
        deployment,
        "policy",
        "apply",
        deployment.write_policy(make_policy_toml(reviews=4), "b.toml"),
    )
    assert run_json(deployment, "capacity", "show")["reviews"] == 50
    assert run_json(deployment, "capacity", "set", "60", "--until", "3s")["reviews"] == 60
    wait_for_metric(worker, "triage_capacity_reviews", 4)
    for arguments in (["-1"], ["5", "--until", "soon"], ["5", "--until", "2001-01-01"]):
        assert deployment.run_command("capacity", "set", *arguments).returncode == 2


def test_applied_policy_survives_a_restart_until_rolled_back(deployment):
    higher_cost_toml = PRICES.replace("fixed = 10", "fixed = 500")
    first_version = parse_policy(PRICES).version
    second_version = parse_policy(higher_cost_toml).version
    worker = deployment.start_worker()
    invalid_policy = deployment.write_policy(PRICES + "[review]\ncots = 3", "bad.toml")
    assert deployment.run_command("policy", "apply", invalid_policy).returncode == 2
    run_json(
        deployment, "policy", "apply", deployment.write_policy(higher_cost_toml, "dearer.toml")
    )
    wait_for_metric(worker, "triage_policy_info", 1, version=second_version)
    worker.stop()
    worker = deployment.start_worker()
    deployment.send([make_review_transaction("dear")])
    (decision,) = deployment.wait_for("decisions", 1)
    assert (decision["policy_version"], decision["action"]) == (second_version, "approve")
    assert worker.scrape_metrics().get_value("triage_policy_file_in_force") == 0
    assert "fraud-triage policy apply" in worker.read_log()
    assert parse_policy(deployment.run_command("policy", "show").stdout).version == second_version
    assert run_json(deployment, "policy", "rollback") == {"version": first_version, "changed": True}
    wait_for_metric(worker, "triage_policy_file_in_force", 1)


def test_apply_reports_why_it_changed_nothing(deployment):
    def run_policy_apply(file, *options):
        return deployment.run_command("policy", "apply", file, *options).stdout

    deployed_file = deployment.policy
    manual_file = deployment.write_policy(make_policy_toml(), "b.toml")
    first_version = parse_policy(PRICES).version
    second_version = parse_policy(make_policy_toml()).version
    skip_message = (
        f"Skipped: the file is still policy {first_version}, as at the last --if-changed.\n"
    )
    assert run_policy_apply(deployed_file, "--if-changed") == f"Policy {first_version} is active.\n"
    assert (
        run_policy_apply(deployed_file, "--if-changed")
        == f"{skip_message}Policy {first_version} stays active.\n"
    )
    assert "active already" in run_policy_apply(deployed_file)
    assert run_policy_apply(manual_file) == f"Policy {second_version} is active.\n"
    for options in (["--if-changed"], ["--if-changed", "--dry-run"]):
        assert run_policy_apply(deployed_file, *options).startswith(
            f"{skip_message}Policy {second_version} stays active. "
        )
    result = run_json(deployment, "policy", "apply", deployed_file, "--if-changed")
    assert result == {"version": second_version, "changed": False}


def test_dry_run_shows_the_effect_on_recent_traffic_and_changes_nothing(deployment):
    deployment.write_policy(make_policy_toml(reviews=10, rank_by="gain"))
    deployment.start_worker()
    deployment.send(
        [
            *map(make_review_transaction, range(100)),
            *map(make_low_risk_transaction, range(100, 400)),
        ]
    )

    def fetch_preview():
        result = run_json(deployment, "capacity", "set", "30", "--dry-run")
        return result["before"]["transactions"] == 400 and result

    preview = wait_until(fetch_preview)
    assert (preview["before"]["reviews"], preview["before"]["declines"]) == (10, 90)
    assert (preview["after"]["reviews"], preview["after"]["declines"]) == (30, 70)
    saved = preview["before"]["expected_cost"] - preview["after"]["expected_cost"]
    assert saved == pytest.approx(20 * 11)
    stdout = deployment.run_command("capacity", "set", "30", "--dry-run").stdout
    assert re.match(r"Estimated on about 400 transactions over [1-9]\d* (s|min):", stdout)
    no_review_policy = deployment.write_policy(PRICES, "b.toml")
    assert (
        run_json(deployment, "policy", "apply", no_review_policy, "--dry-run")["after"]["declines"]
        == 100
    )
    # At 110 for a false decline, the 90 declines cost 77 each, and approving them 34.5 each.
    higher_prices = make_policy_toml(reviews=10, rank_by="gain").replace("= 10,", "= 100,")
    arguments = ("policy", "apply", deployment.write_policy(higher_prices, "c.toml"), "--dry-run")
    result = run_json(deployment, *arguments)
    saved = result["before_repriced"]["expected_cost"] - result["after"]["expected_cost"]
    assert result["before"] == preview["before"]
    assert saved == pytest.approx(90 * (77 - 34.5))
    assert re.search(
        r"expected cost, EUR .* -3,825.00\n", deployment.run_command(*arguments).stdout
    )
    assert run_json(deployment, "capacity", "show")["reviews"] == 10
    assert len(run_json(deployment, "policy", "history")) == 1


def make_daily_traffic(first_day, day_count):
    """Return 200 cases a day of rising amount, so that arrival order selects the smallest."""
    start_s = 1_700_006_400  # Midnight in UTC.
    return [
        make_review_transaction(
            f"{day}-{index}", 100 + 10 * index, timestamp=start_s + day * 86_400 + index * 430
        )
        for day in range(first_day, first_day + day_count)
        for index in range(200)
    ]


@pytest.mark.parametrize("new_prices", [False, True])
def test_pacing_state_survives_a_restart_and_a_change_of_prices(deployment, new_prices):
    policy = make_policy_toml("7d", reviews=10, window="1d", rank_by="gain")
    deployment.write_policy(policy)
    worker = deployment.start_worker("--clock", "event")
    deployment.send(make_daily_traffic(0, 4))
    deployment.wait_for("decisions", 800)
    assert worker.stop() == 0
    if new_prices:
        deployment.write_policy(policy.replace("rate = 0.1", "rate = 0.3"))
    deployment.start_worker("--clock", "event")
    deployment.send(make_daily_traffic(4, 1))
    reviews = select_review_records(deployment.wait_for("decisions", 1000)[800:])
    assert len(reviews) >= 8
    assert min(record["amount"] for record in reviews) > 1700


def test_api_requires_a_valid_token_with_the_right_role(deployment):
    deployment.write_policy(make_policy_toml(reviews=3))
    worker = deployment.start_worker()
    assert worker.call("GET", "/api/capacity").status == 401
    assert worker.call("POST", "/api/cases/claim", token="guess").status == 401
    analyst_token = deployment.create_token("analyst-1", "analyst")
    admin_token = deployment.create_token("lead", "admin")
    assert worker.call("GET", "/api/capacity", token=analyst_token).json["reviews"] == 3
    assert worker.call("PUT", "/api/capacity", {"reviews": 9}, token=analyst_token).status == 403
    assert worker.call("PUT", "/api/capacity", {"reviews": -9}, token=admin_token).status == 400
    status = worker.call(
        "PUT", "/api/capacity", {"reviews": 9, "until": "1h"}, token=admin_token
    ).json
    assert status["reviews"] == 9
    assert status["override"]["until_ms"] == pytest.approx((time.time() + 3600) * 1000, abs=6e4)
    assert worker.call("PUT", "/api/capacity", b" " * 100_000, token=admin_token).status == 413
    assert worker.call("DELETE", "/api/capacity", token=admin_token).json["reviews"] == 3
    assert deployment.run_command("token", "revoke", "analyst-1").returncode == 0
    wait_until(lambda: worker.call("GET", "/api/capacity", token=analyst_token).status == 401)
    assert [token["who"] for token in run_json(deployment, "token", "list")] == ["lead"]
    state = deployment.wait_for(
        "state", lambda records: any(b"token:" in record.key for record in records)
    )
    assert not any(admin_token.encode() in record.key + record.value for record in state)
