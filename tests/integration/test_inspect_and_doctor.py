"""`inspect` and `doctor`, as an engineer runs them."""

import json
import tomllib

import pytest

from tests.support.policies import PRICES, make_low_risk_transaction
from tests.support.services import Redis, run_command
from triage import parse_policy
from triage.errors import InputError
from worker.inspection.survey import survey_rows

CARD = "4111111111111111"


def build_connection_flags(deployment):
    return ["--kafka", deployment.kafka.bootstrap, "--name", deployment.name]


def run_doctor(deployment, redis=None):
    process = run_command(
        *(
            "doctor",
            *build_connection_flags(deployment),
            "--input-topic",
            deployment.input_topic,
            "--json",
        ),
        *("--policy", deployment.policy, "--redis", (redis or deployment.redis).url),
    )
    return process.returncode, [
        record for record in json.loads(process.stdout) if record["level"] != "ok"
    ]


def make_transaction(index):
    return {
        "customer": {"id": index % 3, "card": CARD, "cards": {CARD: 1}},
        "payment": {"id": index, "totalCents": 1990, "currency": "eur" if index else "USD"},
        "risk": {"score": index - 1},
    }


@pytest.mark.parametrize("deployment", [2], indirect=True)
def test_from_an_unknown_topic_to_decisions(deployment):
    deployment.send([*map(make_transaction, range(89)), b"broken"])
    output_path = deployment.directory / "starter.toml"
    inspect = [
        "inspect",
        *build_connection_flags(deployment),
        "--input-topic",
        deployment.input_topic,
    ]
    process = run_command(*inspect, "--out", output_path)
    assert "risk.score runs from -1 to 87" in process.stdout
    assert "1 more were left out" in process.stdout
    assert CARD not in process.stdout + output_path.read_text()
    groups = deployment.kafka.admin.list_consumer_groups().result().valid
    assert not [group for group in groups if group.group_id.startswith(deployment.name)]
    assert "exists already" in run_command(*inspect, "--out", output_path).stderr
    with pytest.raises(InputError, match="how a score becomes a probability"):
        parse_policy(output_path.read_text())

    status, problems = run_doctor(deployment)  # with a policy that does not fit
    assert (status, problems[0]["level"], problems[0]["subject"]) == (1, "FAIL", "messages")
    assert "89 of the newest 90" in problems[0]["text"]
    assert [t for t in deployment.kafka.list_topics() if deployment.name in t] == [
        deployment.input_topic
    ]
    assert deployment.redis.create_client().keys(f"*{deployment.name}*") == []

    deployment.write_policy(output_path.read_text().replace("# calibrated =", "calibrated ="))
    worker = deployment.start_worker()
    decisions = {record["id"]: record for record in deployment.wait_for("decisions", 88)}
    assert (decisions["88"]["probability"], decisions["88"]["amount"]) == (0.87, 19.9)
    status, problems = run_doctor(deployment)
    assert (status, [(record["level"], record["subject"]) for record in problems]) == (
        0,
        [("warn", "messages"), ("warn", "messages"), ("warn", "scores")],  # Scores average 0.44.
    )
    deployment.send([make_transaction(90)])
    assert len(deployment.wait_for("decisions", 89)) == 89
    assert "transaction failed" not in worker.read_log()


def test_misspelt_paths_are_reported_by_doctor_and_the_worker(deployment):
    deployment.write_policy(f'{PRICES}[input]\ncurrency = "curency"\n[lists]\nfields = ["custmer"]')
    deployment.send(
        [
            make_low_risk_transaction("a", customer=1, currency="JPY"),
            make_low_risk_transaction("b", customer=1),
        ]
    )
    status, problems = run_doctor(deployment)
    assert (status, [record["subject"] for record in problems]) == (
        1,
        ["messages", "fields", "fields"],
    )
    assert "[lists] fields names custmer" in problems[2]["text"]
    worker = deployment.start_worker(env={"FRAUD_TRIAGE_LIST_KEY": "0123456789abcdef" * 4})
    assert [record["id"] for record in deployment.wait_for("decisions", 1)] == ["b"]
    [dead_letter] = deployment.wait_for("dead-letters", 1)
    assert b"correct [input] currency" in dead_letter.headers["detail"]
    assert "the policy names curency, custmer, but none" in worker.read_log()


def test_inspect_names_currencies_with_processor_specific_minor_units(tmp_path):
    file = tmp_path / "history.csv"
    file.write_text("id,score,amount,currency\na,0.1,120000,isk\nb,0.1,900,IDR\nc,0.1,1990,EUR\n")
    printed = run_command("inspect", file).stdout
    assert (
        "CHECK: ISK has 2 decimals at some processors (Adyen and Stripe), and 0 in ISO" in printed
    )
    assert "EUR has" not in printed
    starter = tomllib.loads(printed.replace("# minor_digits", "minor_digits"))
    assert starter["input"]["minor_digits"] == {"IDR": 0, "ISK": 2}


def test_doctor_finds_settings_that_would_lose_data(deployment):
    deployment.kafka.create_topic(deployment.get_topic("state"))
    deployment.write_policy(PRICES.replace("currency", "curency"))
    with Redis("--maxmemory-policy", "allkeys-lru") as redis:
        status, problems = run_doctor(deployment, redis)
    assert (status, [record["subject"] for record in problems]) == (
        2,
        ["policy", "topics", "redis"],
    )
    for problem, remedy in zip(problems, ("currency", "set it to compact", "to noeviction")):
        assert remedy in problem["text"]


def test_inspect_reads_a_file(tmp_path):
    file = tmp_path / "history.csv"
    file.write_text(
        "Txn ID;Amount;Fraud Score;Is Fraud\na;19,90;12,5;0\nb;5,00;870;1\nSum;;1882,5;\n"
    )
    printed = run_command("inspect", file).stdout
    assert "Fraud Score runs from 12.5 to 870" in printed
    starter = tomllib.loads(printed)
    assert starter["scores"] == {"scale": 1000}
    assert starter["input"] == {
        "id": "Txn ID",
        "score": "Fraud Score",
        "amount": "Amount",
        "label": "Is Fraud",
    }


@pytest.mark.parametrize(
    ("row", "id"),
    [
        ({"specversion": "1.0", "id": "event", "data": make_low_risk_transaction("a")}, "data.id"),
        (
            {
                "before": make_low_risk_transaction("a"),
                "after": make_low_risk_transaction("a"),
                "source": {"txId": 1},
            },
            "after.id",
        ),
        ({"customer_id": 1, "score": 0.1}, None),
        (
            {
                "id": "evt",
                "type": "charge.updated",
                "request": {"id": "req"},
                "data": {"object": make_low_risk_transaction("a")},
            },
            "data.object.id",
        ),
        (
            {
                "id": "WH-1",
                "event_type": "CAPTURE",
                "resource": {"id": "a", "amount": {"value": "1.50"}, "related": {"order_id": "o"}},
            },
            "resource.id",
        ),
        ({"event_id": "evt", "body": make_low_risk_transaction("a")}, "body.id"),
        (make_low_risk_transaction("a", type="sale", data={"id": "b"}), "id"),
        ({"id": "a", "type": "sale", "basket": {"id": "b", "total": 5}}, "id"),
    ],
)
def test_inspect_selects_only_the_transactions_id(row, id):
    assert survey_rows([row]).infer_field_paths().get("id") == id


@pytest.mark.parametrize(
    ("name", "other", "value"),
    [
        ("score", "raw_score", 0.5),
        ("score", "fraud_score", 0.5),
        ("Score", "Raw Score", 0.5),
        ("data.score", "data.raw_score", 0.5),
        ("id", "order_id", "a"),
        ("amount", "additional_amount", 5),
        ("currency", "billing_currency", "EUR"),
        ("timestamp", "label_timestamp", "2027-01-02T10:00:00Z"),
        ("model_version", "earlier_model_version", "v7"),
        ("segment", "age_segment", "a"),
        ("label", "early_label", 1),
    ],
)
def test_inspect_prefers_the_column_with_a_fields_own_name(name, other, value):
    assert list(survey_rows([{other: value, name: value}]).infer_field_paths().values()) == [name]
