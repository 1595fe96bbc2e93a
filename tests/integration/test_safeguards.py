"""Lists, the brake, the holdout, shadow policies and cancellations on a running worker."""

import json

import numpy as np
import pytest

from tests.support.operations import (
    run_checked,
    run_json,
    start_shadow,
    wait_for_metric,
    wait_for_shadow_status,
)
from tests.support.policies import (
    PRICES,
    get_outcomes,
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import wait_until
from tests.support.services.worker import run_command

LIST_KEY_ENV = {"FRAUD_TRIAGE_LIST_KEY": "a secret for the tests only"}
LISTS_SECTION = '\n[lists]\nfields = ["customer", "card.number"]\n'
CARD_NUMBER = "4111111111111111"


def make_high_risk_transaction(id, amount=100, **fields):
    return make_review_transaction(id, amount, 0.999, **fields)


def test_block_list_overrides_allow_list_and_no_plaintext_value_is_stored(deployment):
    deployment.write_policy(make_policy_toml() + LISTS_SECTION)
    worker = deployment.start_worker(env=LIST_KEY_ENV)

    def change_list(*args, allow_count, block_count, **options):
        stdout = run_checked(deployment, "list", *args, env=LIST_KEY_ENV, **options)
        wait_for_metric(worker, "triage_list_values", allow_count, list="allow")
        wait_for_metric(worker, "triage_list_values", block_count, list="block")
        return stdout

    change_list(
        "add",
        "allow",
        "customer",
        "--file",
        "-",
        input='Customer\r\n"7"\r\n\r\n8\r\n',
        allow_count=2,
        block_count=0,
    )
    change_list(
        "add",
        "block",
        "card.number",
        CARD_NUMBER,
        "--reason",
        "stolen",
        allow_count=2,
        block_count=1,
    )
    deployment.send(
        [
            make_high_risk_transaction("allowed", customer=7),
            make_review_transaction("no review", customer="8"),
            make_low_risk_transaction("both", customer=7, card={"number": CARD_NUMBER}),
            make_low_risk_transaction("other field", customer=CARD_NUMBER),
            make_review_transaction("case", customer=9),
        ]
    )
    assert get_outcomes(deployment.wait_for("decisions", 5)) == [
        ("allowed", "approve", "list"),
        ("no review", "approve", "list"),
        ("both", "decline", "list"),
        ("other field", "approve", "threshold"),
        ("case", "review", "uncertain"),
    ]
    assert list(deployment.wait_for("reviews", 1)[0]["list_hashes"]) == ["customer"]
    entry = run_json(deployment, "list", "check", "card.number", CARD_NUMBER, env=LIST_KEY_ENV)
    assert (entry["listed"], entry["changes"][0]["reason"]) == ("block", "stolen")

    repeat_options = {"input": "7\n8", "allow_count": 2, "block_count": 1}
    stdout = change_list("add", "allow", "customer", "--file", "-", **repeat_options)
    assert stdout == "Put 0 on the allow list.\nSkipped 2: on it already, or given twice.\n"
    assert (
        len(run_json(deployment, "list", "check", "customer", "7", env=LIST_KEY_ENV)["changes"])
        == 1
    )

    change_list("remove", "block", "card.number", CARD_NUMBER, allow_count=2, block_count=0)
    assert "Put 1 " in run_checked(
        deployment, "list", "add", "block", "customer", "9", "--until", "3s", env=LIST_KEY_ENV
    )
    wait_until(
        lambda: (
            run_json(deployment, "list", "check", "customer", "9", env=LIST_KEY_ENV)["listed"]
            is None
        )
    )
    deployment.send([make_low_risk_transaction("again", card={"number": CARD_NUMBER}, customer=9)])
    assert deployment.wait_for("decisions", 6)[-1]["reason"] == "threshold"

    stored_values = deployment.redis.create_client().hvals(f"{{{deployment.name}}}:state")
    stored_values += [record.value or b"" for record in deployment.read("state")]
    assert not any(CARD_NUMBER.encode() in value or b"a secret" in value for value in stored_values)


def test_lists_are_rejected_without_the_matching_list_key(deployment):
    lists_policy = deployment.write_policy(PRICES + LISTS_SECTION, "lists.toml")
    deployment.start_worker().stop()
    rejection = deployment.run_command("policy", "apply", lists_policy)
    assert (rejection.returncode, "FRAUD_TRIAGE_LIST_KEY" in rejection.stderr) == (2, True)
    deployment.start_worker(env=LIST_KEY_ENV).stop()
    assert deployment.run_command("policy", "apply", lists_policy).returncode == 0
    other_key_env = {"FRAUD_TRIAGE_LIST_KEY": "another secret altogether"}
    assert (
        deployment.run_command(
            "list", "add", "block", "customer", "1", env=other_key_env
        ).returncode
        == 2
    )
    assert (
        deployment.run_command("list", "add", "block", "merchant", "1", env=LIST_KEY_ENV).returncode
        == 2
    )
    worker = deployment.start_worker(env=other_key_env, wait=False)
    wait_until(lambda: "not the one that these lists were made with" in worker.read_log())


def test_brake_trips_above_the_decline_rate_and_resets_below_it(deployment):
    brake = '[brake]\nmax_decline_rate = 0.2\nover = 100\nthen = "approve"\nmax_amount = 500'
    deployment.write_policy(PRICES + brake)
    worker = deployment.start_worker()
    deployment.send(
        [*map(make_high_risk_transaction, range(50)), make_high_risk_transaction("large", 501)]
    )
    outcomes = [outcome[1:] for outcome in get_outcomes(deployment.wait_for("decisions", 51))]
    assert outcomes == [("decline", "threshold")] * 20 + [("approve", "brake")] * 30 + [
        ("decline", "brake")
    ]
    wait_for_metric(worker, "triage_brake_tripped", 1)
    deployment.send(
        [*map(make_low_risk_transaction, range(100, 200)), make_high_risk_transaction("later")]
    )
    assert deployment.wait_for("decisions", 152)[-1]["reason"] == "threshold"
    wait_for_metric(worker, "triage_brake_tripped", 0)
    assert worker.scrape_metrics().get_value("triage_brake_trips_total") == 1


def test_holdout_respects_its_share_max_amount_and_daily_budget(deployment):
    deployment.write_policy(
        PRICES + "[holdout]\nshare = 0.1\nmax_amount = 100\ndaily_budget = 5000"
    )
    deployment.start_worker("--clock", "event")
    midnight_s = 1_700_006_400
    transactions = [
        make_high_risk_transaction(f"large-{index}", 101, timestamp=midnight_s)
        for index in range(500)
    ]
    transactions += [
        make_high_risk_transaction(f"full-{index}", 100, timestamp=midnight_s)
        for index in range(2000)
    ]
    transactions += [
        make_high_risk_transaction(f"small-{index}", 2, timestamp=midnight_s + 86_400)
        for index in range(5000)
    ] * 2
    deployment.send(transactions)
    decisions = deployment.wait_for("decisions", len(transactions))
    holdouts = [record for record in decisions if record["reason"] == "holdout"]
    assert {(record["action"], record["holdout_chance"]) for record in holdouts} == {
        ("approve", 0.1)
    }
    assert [sum(record["amount"] == amount for record in holdouts) for amount in (101, 100)] == [
        0,
        50,
    ]
    assert (
        370 < len({record["id"] for record in holdouts if record["amount"] == 2}) < 630
    )  # Six standard deviations.
    assert get_outcomes(decisions[2500:7500]) == get_outcomes(decisions[7500:])


@pytest.mark.parametrize("score", ["score", "challenger"])
def test_shadow_counts_equal_a_backtest_and_it_acts_only_once_promoted(deployment, score):
    rng = np.random.default_rng(5)
    row_count = 8000
    rows = [
        {
            "id": f"tx-{index}",
            "timestamp": 1_700_000_000 + 60 * index,
            "amount": round(rng.lognormal(4, 1), 2),
            "score": round(rng.beta(0.3, 9), 6),
            "challenger": round(rng.beta(0.3, 6), 6),
        }
        for index in range(row_count)
    ]
    deployment.write_policy(make_policy_toml("7d", reviews=3, window="1d", rank_by="gain"))
    shadow_toml = make_policy_toml("7d", reviews=20, window="1d", rank_by="gain").replace(
        "10,", "25,"
    )
    shadow_policy = deployment.write_policy(
        f'{shadow_toml}[input]\nscore = "{score}"', "shadow.toml"
    )
    worker = deployment.start_worker("--clock", "event")
    assert deployment.run_command("shadow", "start", shadow_policy).returncode == 0
    wait_until(lambda: worker.scrape_metrics().get_value("triage_shadow_info"))
    deployment.send([b"bad", *rows])
    status = wait_for_shadow_status(deployment, row_count)

    history = deployment.directory / "history.jsonl"
    history.write_text("\n".join(map(json.dumps, rows)))
    action_matrix = status["actions"]
    for policy, counts in (
        (
            shadow_policy,
            {
                action: sum(row[action] for row in action_matrix.values())
                for action in action_matrix
            },
        ),
        (deployment.policy, {action: sum(row.values()) for action, row in action_matrix.items()}),
    ):
        backtest = run_command("backtest", history, "--policy", policy, "--json")
        assert json.loads(backtest.stdout)["actions"] == counts
    assert len(deployment.read("reviews")) == sum(action_matrix["review"].values())
    assert status["saving"] > 0
    assert worker.scrape_metrics().get_value(
        "triage_shadow_saving", view="shadow"
    ) == pytest.approx(status["saving"])

    assert deployment.run_command("shadow", "promote").returncode == 0
    wait_for_metric(worker, "triage_policy_info", 1, version=status["version"])
    assert run_json(deployment, "shadow", "show") is None


def test_shadow_started_mid_window_counts_the_slots_already_used(deployment):
    deployment.write_policy(make_policy_toml(reviews=10))
    worker = deployment.start_worker()
    deployment.send(map(make_review_transaction, range(6)))
    deployment.wait_for("decisions", 6)
    start_shadow(deployment, [worker], make_policy_toml(reviews=20))
    deployment.send(map(make_review_transaction, range(6, 36)))
    status = wait_for_shadow_status(deployment, compared_count=30)
    assert (status["actions"]["review"]["review"], status["actions"]["decline"]["review"]) == (4, 4)


def test_cancellation_closes_its_case_with_one_final_decision(deployment):
    deployment.write_policy(make_policy_toml())
    deployment.start_worker()
    deployment.send([make_review_transaction("a", score=0.1), make_review_transaction("b")])
    deployment.wait_for("decisions", 2)
    deployment.send_to("verdicts", [{"id": id, "verdict": "cancelled"} for id in ("x", "a", "a")])
    wait_until(lambda: deployment.run_command("queue", "cancel", "b").returncode == 0)
    assert deployment.run_command("queue", "verdict", "a", "genuine").returncode == 1
    assert get_outcomes(deployment.wait_for("decisions", 4)[2:]) == [
        ("a", "decline", "cancelled"),
        ("b", "decline", "cancelled"),
    ]
    assert run_json(deployment, "queue", "claim") is None
    assert deployment.read("dead-letters") == []


def test_model_versions_are_bounded_label_values(deployment):
    worker = deployment.start_worker()
    deployment.send(
        {"id": index, "score": 7, "model_version": f"dead-{index}"} for index in range(25)
    )
    deployment.send(
        make_low_risk_transaction(index, model_version=f"v{index}") for index in range(300)
    )
    wait_for_metric(worker, "triage_probability_count", 300)
    assert (
        worker.scrape_metrics().get_value("triage_probability_count", model_version="other") == 280
    )
