"""Each list change either takes effect or is reported as having none, in the CLI and the API."""

import json
import time

from tests.support.browser import LIST_KEY, open_cases, start_worker
from tests.support.operations import apply_policy, create_token, wait_for_metric
from tests.support.policies import (
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)

DAY_MS = 86_400_000


def make_list_policy_toml(*fields):
    return f"{make_policy_toml()}\n[lists]\nfields = {json.dumps(fields)}\n"


def test_cli_reports_only_changes_that_take_effect(deployment):
    deployment.write_policy(make_list_policy_toml("customer", "shop"))
    worker = start_worker(deployment)

    def run_list(*arguments, exit_code=0):
        result = deployment.run_command("list", *arguments, env=LIST_KEY)
        assert result.returncode == exit_code, result.stderr
        return result.stdout + result.stderr

    def wait_for_block_count(count):
        wait_for_metric(worker, "triage_list_values", count, list="block")

    run_list("add", "block", "customer", "c-1", "c-2")
    assert "Skipped 1" in run_list("add", "block", "customer", "c-1")
    assert "Shortened 1" in run_list("add", "block", "customer", "c-2", "--until", "2s")
    rejection = run_list("add", "allow", "customer", "c-3", "c-1", exit_code=2)
    assert "value 2 is on the block list" in rejection
    assert "--literal" in run_list("add", "block", "shop", "Acme, Inc.", exit_code=2)
    wait_for_block_count(1)
    run_list("add", "block", "shop", "Acme, Inc.", "--literal")
    wait_for_block_count(2)
    deployment.send(
        [
            *(make_low_risk_transaction(name, customer=name) for name in ("c-1", "c-2", "c-3")),
            make_low_risk_transaction("shop", shop="Acme, Inc."),
        ]
    )
    assert get_outcomes(deployment.wait_for("decisions", 4)) == [
        ("c-1", "decline", "list"),
        ("c-2", "approve", "threshold"),
        ("c-3", "approve", "threshold"),
        ("shop", "decline", "list"),
    ]

    apply_policy(deployment, worker, make_list_policy_toml("customer"))
    wait_for_block_count(1)
    assert json.loads(run_list("show", "--json")) == {"allow": 0, "block": 1}
    assert "1 more have no effect" in run_list("show")


def test_analyst_blocks_for_at_most_30_days_and_only_an_admin_shortens(deployment):
    deployment.write_policy(make_list_policy_toml("customer"))
    worker = start_worker(deployment)
    open_cases(deployment, worker, [make_review_transaction("tx", customer="c-1")])
    tokens = {role: create_token(deployment, role, role) for role in ("analyst", "admin")}

    def post_as_role(role, path, **body):
        return worker.call("POST", f"/api/{path}", {"field": "customer"} | body, token=tokens[role])

    def get_remaining_days():
        end_ms = post_as_role("analyst", "lists/look-up", value="c-1").json["until_ms"]
        return end_ms and round((end_ms - time.time() * 1000) / DAY_MS)

    for role, body, expected_status, expected_days in [
        ("analyst", {"until": "3650d"}, 403, None),
        ("analyst", {"until": "1d"}, 200, 1),
        ("analyst", {}, 200, 30),
        ("analyst", {"until": "1s"}, 409, 30),
        ("admin", {"until": "3650d"}, 200, 3650),
        ("analyst", {"until": "30d"}, 409, 3650),
        ("admin", {"until": "7d"}, 200, 7),
    ]:
        status = post_as_role(role, "cases/tx/block", **body).status
        assert (status, get_remaining_days()) == (expected_status, expected_days), (role, body)

    assert post_as_role("admin", "lists/add", kind="block", values=["c-2, c-3"]).status == 400
    assert post_as_role("admin", "lists/add", kind="allow", values=["c-2", "c-1"]).status == 409
    result = post_as_role(
        "admin", "lists/add", kind="block", values=["c-1", "a, b"], literal=True
    ).json
    assert (result["allow"], result["block"]) == (0, 2)
    assert result["values"] == {"added": 1, "extended": 1, "shortened": 0, "unchanged": 0}
