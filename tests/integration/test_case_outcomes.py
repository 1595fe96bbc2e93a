"""Reused IDs, blocked values at expiry, and early cancellations, on a running worker."""

import json
import time

from tests.support.operations import apply_policy, create_token, get_kafka_flags, wait_for_metric
from tests.support.policies import (
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import run_command

LIST_KEY = {"FRAUD_TRIAGE_LIST_KEY": "a secret for the tests only"}
LISTS = '\n[lists]\nfields = ["customer"]\n'


def test_reused_id_with_another_amount_or_currency_is_a_dead_letter(deployment):
    policy_toml = make_policy_toml() + "[costs.exchange_rates]\nUSD = %s\n"
    deployment.write_policy(policy_toml % 0.9)
    transaction = make_review_transaction("tx", currency="USD")
    larger_transaction = transaction | {"amount": 50_000, "score": 0.999}
    first_batch = [transaction, larger_transaction, transaction | {"amount": 101}, transaction]
    deployment.send([b"{", *first_batch, make_low_risk_transaction("other")])
    worker = deployment.start_worker()
    assert get_outcomes(deployment.wait_for("decisions", 3)) == [
        *[("tx", "review", "uncertain")] * 2,
        ("other", "approve", "threshold"),
    ]
    (case,) = deployment.read("reviews")
    assert (case["amount"], case["original_amount"], case["original_currency"]) == (90, 100, "USD")

    deployment.send_to("verdicts", [{"id": "tx", "verdict": "genuine", "reviewer": 42}])
    assert deployment.wait_for("decisions", 4)[3]["reviewer"] == "42"
    deployment.send([larger_transaction])
    deployment.wait_for("dead-letters", 4)

    apply_policy(deployment, worker, policy_toml % 0.5)
    deployment.send(
        [make_review_transaction("tx", 90), transaction, make_low_risk_transaction("last")]
    )
    decisions = deployment.wait_for("decisions", lambda records: records[-1]["id"] == "last")
    assert {(record["action"], record["amount"]) for record in decisions[3:-1]} == {("approve", 90)}
    assert decisions[-2]["repeat"]
    conflicts = deployment.wait_for("dead-letters", 5)[1:]
    assert [
        (dead_letter.headers["reason"], dead_letter["amount"]) for dead_letter in conflicts
    ] == [(b"id_conflict", amount) for amount in (50_000, 101, 50_000, 90)]
    wait_for_metric(worker, "triage_dead_letters_total", 4, reason="id_conflict")
    assert worker.scrape_metrics().get_value("triage_amount_total", action="decline") == 0

    redrive_arguments = ["redrive", *get_kafka_flags(deployment)]
    report = json.loads(run_command(*redrive_arguments, "--send", "--json").stdout)
    assert report == {"sent": 1, "left": {}, "skipped": 4}
    assert "Sent 4 " in run_command(*redrive_arguments, "--send", "--reason", "id_conflict").stdout


def test_case_with_a_blocked_value_is_declined_on_expiry(deployment):
    """The event clock lets the test choose when the deadline passes."""
    deployment.write_policy(make_policy_toml("1h") + LISTS)
    worker = deployment.start_worker("--clock", "event", env=LIST_KEY)
    token = create_token(deployment, "analyst-1", "analyst")
    start_s = time.time() - 7200
    customers = {"judged": "c-1", "blocked": "c-1", "unlisted": "c-2"}
    deployment.send(
        make_review_transaction(id, score=0.1, customer=customer, timestamp=start_s)
        for id, customer in customers.items()
    )
    deployment.wait_for("decisions", 3)

    def post_case_action(path, **body):
        return worker.call("POST", f"/api/cases/{path}", body, token=token)

    assert post_case_action("judged/block", field="customer").status == 200
    assert post_case_action("judged/verdict", verdict="genuine").json["action"] == "approve"
    open_cases = worker.call("GET", "/api/cases", token=token).json["cases"]
    expiry_actions = {case["id"]: case["expiry_action"] for case in open_cases}
    assert expiry_actions == {"blocked": "decline", "unlisted": "approve"}
    assert ", then decline" in deployment.run_command("queue", "show", "blocked").stdout

    deployment.send([make_low_risk_transaction("later", timestamp=start_s + 3601)])
    expired = deployment.wait_for("decisions", 7)[5:]
    assert get_outcomes(expired) == [
        ("blocked", "decline", "list"),
        ("unlisted", "approve", "expired"),
    ]
    assert [record["expected_cost"] for record in expired] == [18, 11.5]
    wait_for_metric(worker, "triage_blocked_expiries_total", 1)
    assert worker.scrape_metrics().get_value("triage_gain_total", fate="expired") == 17
    late_verdict = post_case_action("blocked/verdict", verdict="fraud")
    assert late_verdict.status == 409
    assert "expired with a value on the block list" in late_verdict.json["error"]


def test_cancellation_before_its_transaction_survives_a_restart_and_lost_offsets(deployment):
    deployment.write_policy(make_policy_toml())
    worker = deployment.start_worker()
    token = create_token(deployment, "shop", "analyst")
    assert worker.call("POST", "/api/cases/by-http/cancel", {}, token=token).status == 404
    deployment.wait_for("verdicts", 1)
    ids = ("first", "second", "third")
    cancellations = [{"id": id, "verdict": "cancelled", "note": id} for id in ids]
    deployment.send_to("verdicts", [*cancellations, b"marks the end"])
    deployment.wait_for("dead-letters", 1)
    deployment.send([make_review_transaction("first", score=0.1)])
    assert get_outcomes(deployment.wait_for("decisions", 2))[1] == ("first", "decline", "cancelled")

    worker.stop()
    deployment.send(
        make_review_transaction(id, score=0.1) for id in ("second", "by-http", "not cancelled")
    )
    deployment.start_worker()
    closed_cases = [case for case in deployment.wait_for("reviews", 7) if case["final"]]
    assert [(case["id"], case["reason"], case.get("note")) for case in closed_cases] == [
        ("first", "cancelled", "first"),
        ("second", "cancelled", "second"),
        ("by-http", "cancelled", None),
    ]
    assert len(deployment.read("dead-letters")) == 1

    deployment.workers[-1].stop()
    group = f"{deployment.name}:closer"
    deployment.kafka.admin.delete_consumer_groups([group])[group].result()
    deployment.send([make_review_transaction("third", score=0.1)])
    deployment.start_worker()
    last_case = deployment.wait_for("reviews", 9, timeout=60)[-1]
    assert (last_case["id"], last_case["reason"]) == ("third", "cancelled")
