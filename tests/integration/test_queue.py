"""The review queue on a running worker: claims, leases, verdicts, expiry and repeated IDs."""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.operations import create_token, wait_for_metric
from tests.support.policies import (
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
    select_review_records,
)
from tests.support.services import Deployment, Redis, wait_until


@pytest.fixture
def worker(deployment):
    deployment.write_policy(make_policy_toml())
    return deployment.start_worker()


@pytest.fixture
def token(deployment):
    return create_token(deployment, "analyst-1", "analyst")


def claim_case(worker, token, **body):
    response = worker.call("POST", "/api/cases/claim", body or None, token=token)
    assert response.status in (200, 204), response.text
    return response.json["id"] if response.status == 200 else None


def post_case_action(worker, token, id, action, **body):
    return worker.call("POST", f"/api/cases/{quote(id, safe='')}/{action}", body, token=token)


def test_verdict_publishes_one_final_decision_and_a_repeat_republishes_it(
    deployment, worker, token
):
    id = "a/b {ü}?"
    deployment.send([make_review_transaction(id)])
    deployment.wait_for("decisions", 1)
    assert claim_case(worker, token) == id
    assert (
        post_case_action(worker, token, id, "verdict", verdict="genuine", note="called").status
        == 200
    )
    assert post_case_action(worker, token, id, "verdict", verdict="genuine").status == 200
    assert post_case_action(worker, token, id, "verdict", verdict="fraud").status == 409
    assert post_case_action(worker, token, id, "renew").status == 409
    assert post_case_action(worker, token, "other", "verdict", verdict="fraud").status == 404
    assert post_case_action(worker, token, id, "verdict", verdict="maybe").status == 400
    _, final = deployment.wait_for("decisions", 2)
    assert get_outcomes([final]) == [(id, "approve", "verdict")]
    assert (final["final"], final["reviewer"]) == (True, "analyst-1")
    assert [
        (record["event"], record.get("note")) for record in deployment.wait_for("reviews", 2)
    ] == [
        ("opened", None),
        ("closed", "called"),
    ]
    assert claim_case(worker, token) is None

    # A review decision that is repeated after the case has closed is followed by the outcome.
    deployment.send_to("verdicts", [{"id": id, "repeat": True}])
    assert get_outcomes(deployment.wait_for("decisions", 3)[1:]) == [(id, "approve", "verdict")] * 2


def test_highest_gain_is_claimed_first_unless_a_case_is_urgent(deployment, worker, token):
    urgent_transaction = make_review_transaction(
        "pressing", 20, timestamp=time.time() - 86_400 + 600
    )
    deployment.send(
        [
            make_review_transaction("small", 50),
            make_review_transaction("large", 900),
            make_review_transaction("middle", 200),
        ]
    )
    deployment.send([urgent_transaction])
    deployment.wait_for("decisions", 4)
    wait_until(lambda: worker.call("GET", "/api/cases", token=token).json["open"] == 4)
    listing = worker.call("GET", "/api/cases?limit=2&offset=1", token=token).json["cases"]
    assert [case["id"] for case in listing] == ["middle", "small"]
    assert [claim_case(worker, token) for _ in range(5)] == [
        "pressing",
        "large",
        "middle",
        "small",
        None,
    ]


def test_lease_is_exclusive_until_released_or_expired(deployment, worker, token):
    other_token = create_token(deployment, "analyst-2", "analyst")
    deployment.send([make_review_transaction("tx")])
    deployment.wait_for("decisions", 1)
    assert claim_case(worker, token) == "tx"
    assert claim_case(worker, other_token) is None
    assert worker.call("GET", "/api/cases/tx", token=other_token).json["holder"] == "analyst-1"
    assert post_case_action(worker, other_token, "tx", "release").status == 409
    assert post_case_action(worker, token, "tx", "release").status == 204
    assert claim_case(worker, token, skip=["tx"]) is None
    assert claim_case(worker, other_token) == "tx"
    renewed_s = time.monotonic()
    assert post_case_action(worker, other_token, "tx", "renew", lease_seconds=1).status == 200
    assert wait_until(lambda: claim_case(worker, token), timeout=30) == "tx"
    assert time.monotonic() - renewed_s > 0.99, "the case was claimed before the lease expired"
    assert post_case_action(worker, other_token, "tx", "renew").status == 409


def test_expired_case_gets_its_two_way_action_without_traffic(deployment, token):
    deployment.write_policy(make_policy_toml("4s"))
    worker = deployment.start_worker()
    deployment.send([make_review_transaction("high"), make_review_transaction("low", score=0.1)])
    finals = deployment.wait_for("decisions", 4)[2:]
    assert sorted(get_outcomes(finals)) == [
        ("high", "decline", "expired"),
        ("low", "approve", "expired"),
    ]
    assert {record["id"]: record["expected_cost"] for record in finals} == {"high": 14, "low": 11.5}
    deadlines_ms = {record["id"]: record["deadline_ms"] for record in deployment.read("reviews")}
    assert all(record.timestamp_ms >= deadlines_ms[record["id"]] for record in finals)
    assert post_case_action(worker, token, "high", "verdict", verdict="fraud").status == 409


def test_first_verdict_on_the_topic_wins_and_invalid_ones_are_dead_letters(deployment, worker):
    deployment.send([make_review_transaction(42)])
    deployment.wait_for("decisions", 1)
    deployment.send_to(
        "verdicts",
        [
            b"nonsense",
            {"id": "nobody", "verdict": "fraud"},
            '{"id": 42.0, "verdict": "Fraud", "reviewer": "case-tool"}'.encode("utf-8-sig"),
            {"id": "42", "verdict": "genuine", "reviewer": "too-late"},
        ],
    )
    wait_for_metric(worker, "triage_verdicts_total", 1, result="too_late")
    _, final = deployment.wait_for("decisions", 2)
    assert (final["action"], final["reviewer"]) == ("decline", "case-tool")
    dead_letters = deployment.wait_for("dead-letters", 2)
    assert [record.headers["reason"] for record in dead_letters] == [b"verdict", b"unknown_case"]
    assert (dead_letters[0].value, dead_letters[1]["id"]) == (b"nonsense", "nobody")
    assert len(deployment.read("decisions")) == 2


def test_later_message_repeats_the_state_of_its_case(deployment, token):
    deployment.write_policy(make_policy_toml(reviews=5))
    deployment.send([make_review_transaction("tx"), make_low_risk_transaction("tx", amount=100)])
    worker = deployment.start_worker()
    deployment.wait_for("decisions", 2)
    worker.stop()
    worker = deployment.start_worker()
    deployment.send([make_review_transaction("tx", score=0.999), make_review_transaction("tx")])
    assert [record["action"] for record in deployment.wait_for("decisions", 4)] == ["review"] * 4
    assert post_case_action(worker, token, "tx", "verdict", verdict="fraud").status == 200
    deployment.send([make_low_risk_transaction("tx", amount=100), make_low_risk_transaction("end")])
    decisions = deployment.wait_for("decisions", lambda records: records[-1]["id"] == "end")
    assert get_outcomes(decisions[4:-1]) == [("tx", "decline", "verdict")] * 2
    assert [record["event"] for record in deployment.read("reviews")] == ["opened", "closed"]
    assert worker.call("GET", "/api/capacity", token=token).json["used"] == 1


def test_transaction_denied_a_slot_gets_none_within_ten_minutes(deployment):
    deployment.write_policy(make_policy_toml(reviews=1, window="5m"))
    deployment.start_worker("--clock", "event")
    start_s = 1_700_000_100  # The start of a window.
    arrivals = [("a", 0), ("b", 290), ("b", 310), ("c", 320), ("b", 905), ("b", 1510)]
    deployment.send(
        make_review_transaction(id, timestamp=start_s + seconds) for id, seconds in arrivals
    )
    reasons = [record["reason"] for record in deployment.wait_for("decisions", len(arrivals))]
    assert reasons == ["uncertain", "capacity", "capacity", "uncertain", "capacity", "uncertain"]


def test_transaction_decided_during_a_redis_outage_gets_no_slot_when_resent(kafka):
    with Redis() as redis, Deployment(kafka, redis) as deployment:
        deployment.write_policy(make_policy_toml())
        worker = deployment.start_worker()
        redis.stop()
        deployment.send([make_review_transaction("tx")])
        deployment.wait_for("decisions", 1)
        redis.start()
        wait_until(
            lambda: worker.scrape_metrics().get_value("triage_dependency_up", dependency="redis")
        )
        deployment.send([b"a batch with nothing to decide"])
        deployment.wait_for("dead-letters", 1)
        deployment.send([make_review_transaction("tx"), make_review_transaction("next")])
        reasons = [record["reason"] for record in deployment.wait_for("decisions", 3)]
        assert reasons == ["review_unavailable", "capacity", "uncertain"]


def test_cli_claims_renews_releases_and_closes_a_case(deployment, worker):
    def run_queue_command(*args):
        return deployment.run_command("queue", *args, env={"FRAUD_TRIAGE_WHO": "analyst-1"})

    deployment.send([make_review_transaction("tx\x1b[2J")])
    listing = wait_until(lambda: "1 of 1" in (text := run_queue_command("list").stdout) and text)
    assert "\x1b" not in listing
    id = json.loads(run_queue_command("claim", "--json").stdout)["id"]
    assert [run_queue_command(step, id).returncode for step in ("renew", "release", "release")] == [
        0,
        0,
        1,
    ]
    assert run_queue_command("verdict", id, "fraud", "--note", "stolen").returncode == 0
    assert run_queue_command("verdict", id, "genuine").returncode == 1
    assert run_queue_command("verdict", "nobody", "genuine").returncode == 2
    assert "stolen" in run_queue_command("show", id).stdout
    _, final = deployment.wait_for("decisions", 2)
    assert get_outcomes([final]) == [("tx\x1b[2J", "decline", "verdict")]
    assert final["reviewer"] == "analyst-1"


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_concurrent_verdicts_and_expiry_give_each_case_one_holder_and_one_outcome(deployment):
    deployment.write_policy(make_policy_toml("1h"))
    workers = [deployment.start_worker(wait=False) for _ in range(2)]
    for worker in workers:
        worker.wait_ready()
    tokens = [create_token(deployment, f"analyst-{index}", "analyst") for index in range(50)]
    case_count = 900
    start_s = time.time() - 3600
    deployment.send(
        make_review_transaction(f"tx-{index}", 50 + index, timestamp=start_s + 8 + index / 150)
        for index in range(case_count)
    )
    deployment.wait_for("decisions", case_count)

    def review_cases(analyst_index):
        rng = random.Random(analyst_index)
        submissions = []
        while id := claim_case(rng.choice(workers), tokens[analyst_index]):
            time.sleep(rng.random() * 2)  # The review time, during which a case may expire.
            verdict = rng.choice(["fraud", "genuine"])
            response = post_case_action(
                rng.choice(workers), tokens[analyst_index], id, "verdict", verdict=verdict
            )
            submissions.append((id, verdict, response.status))
        return submissions

    with ThreadPoolExecutor(50) as executor:
        submissions = [
            submission
            for analyst_submissions in executor.map(review_cases, range(50))
            for submission in analyst_submissions
        ]
    decisions = deployment.wait_for(
        "decisions", lambda records: sum(record["final"] for record in records) >= case_count
    )
    finals = {record["id"]: record for record in decisions if record["final"]}
    assert len(finals) == case_count == len(decisions) - len(select_review_records(decisions))
    assert set(Counter(id for id, _, _ in submissions).values()) == {1}
    assert {record["reason"] for record in finals.values()} == {"verdict", "expired"}
    accepted_ids = {id for id, _, status in submissions if status == 200}
    assert accepted_ids == {id for id, record in finals.items() if record["reason"] == "verdict"}
    for id, verdict, status in submissions:
        if status == 200:
            assert finals[id]["action"] == {"fraud": "decline", "genuine": "approve"}[verdict]
        assert (status, finals[id]["reason"]) in ((200, "verdict"), (409, "expired"))
