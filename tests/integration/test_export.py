"""`export` and `monitor` on real Kafka."""

import csv
import json
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer, TopicPartition

from tests.support.operations import get_kafka_flags
from tests.support.policies import (
    make_low_risk_transaction,
    make_policy_toml,
    make_review_transaction,
)
from tests.support.services import run_command
from worker.cli.deployment import connect_deployment
from worker.config.calibration_report import get_calibration_report

DAY_MS = 86_400_000


def get_past_time_ms(days):
    return int(time.time() * 1000) - days * DAY_MS


def make_decision(id, days_ago=100, **overrides):
    return {
        "id": id,
        "action": "approve",
        "reason": "threshold",
        "probability": 0.1,
        "score": 0.1,
        "cost_fp": 10,
        "cost_fn": 50,
        "policy_version": "p1",
        "timestamp_ms": get_past_time_ms(days_ago),
        **overrides,
    }


@pytest.fixture
def idle_deployment(deployment):
    """A deployment without a worker: the test produces its decisions and labels."""
    deployment.kafka.create_topic(deployment.get_topic("decisions"), 3)
    deployment.kafka.create_topic(deployment.get_topic("labels"))
    return deployment


def run_kafka_command(deployment, command, *args):
    return run_command(command, *get_kafka_flags(deployment), *args)


def run_export(deployment, *args):
    """Export to history.csv with `args`. Return the rows by ID and the completed process."""
    path = deployment.directory / "history.csv"
    result = run_kafka_command(deployment, "export", "--out", path, *args)
    assert result.returncode == 0, result.stderr
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row for row in rows}, result


def get_labels(rows):
    return {id: row["label"] for id, row in rows.items()}


def delete_records(deployment, suffix):
    """Delete all messages of the topic `suffix`, as retention does."""
    kafka = deployment.kafka
    topic = deployment.get_topic(suffix)
    ends = kafka.fetch_committed_ends(topic, kafka.list_topics()[topic])
    end_offsets = [TopicPartition(topic, *end) for end in ends.items()]
    for deletion in kafka.admin.delete_records(end_offsets).values():
        deletion.result()


def test_export_joins_decisions_verdicts_and_labels_into_a_backtest_input(deployment):
    deployment.write_policy(make_policy_toml())
    deployment.start_worker()
    old_fields = {"timestamp": get_past_time_ms(100)}
    deployment.send(
        [
            make_low_risk_transaction("old", **old_fields, model_version="v7", segment="=cmd()"),
            make_low_risk_transaction(17, **old_fields),
            make_low_risk_transaction("reversed", **old_fields),
            make_low_risk_transaction("young", cost_fp=2, cost_fn=3),
            make_review_transaction("declined", score=0.99, **old_fields),
            *map(make_review_transaction, ["caught", "cleared", "open", "open"]),
            make_low_risk_transaction("old", amount=99),
        ]
    )
    deployment.wait_for("decisions", 10)
    verdicts = [{"id": "caught", "verdict": "fraud"}, {"id": "cleared", "verdict": "genuine"}]
    deployment.send_to("verdicts", verdicts)
    deployment.wait_for("decisions", 12)
    label_values = [(17, True), ("17", 1), ("reversed", 1), ("reversed", "false"), ("stranger", 1)]
    deployment.send_to("labels", [{"id": id, "label": label} for id, label in label_values])

    rows, result = run_export(deployment, "--input-topic", deployment.input_topic)
    assert {id: (row["action"], row["label"], row["label_source"]) for id, row in rows.items()} == {
        "old": ("approve", "0", "age"),
        "17": ("approve", "1", "label"),
        "reversed": ("approve", "0", "label"),
        "young": ("approve", "", ""),
        "declined": ("decline", "", ""),
        "caught": ("decline", "1", "verdict"),
        "cleared": ("approve", "0", "verdict"),
        "open": ("review", "", ""),
    }
    column_names = ("amount", "segment", "model_version", "cost_fn", "loss_if_fraud")
    assert [rows["old"][name] for name in column_names] == ["10.0", "'=cmd()", "v7", "", "25.0"]
    assert (rows["young"]["cost_fp"], rows["young"]["cost_fn"]) == ("2.0", "3.0")
    assert "1 labels match no decision" in result.stdout and "warning" not in result.stderr

    path = deployment.directory / "history.csv"
    backtest = run_command("backtest", path, "--policy", deployment.policy, "--json")
    assert json.loads(backtest.stdout)["rows"] == 8, backtest.stderr


def test_latest_label_by_timestamp_wins_and_invalid_labels_are_counted(idle_deployment):
    idle_deployment.send_to("decisions", [*map(make_decision, "abcd"), b"{}", None])
    valid_labels = [
        {"id": "a", "label": 0, "timestamp": get_past_time_ms(1)},
        {"id": "a", "label": 1, "timestamp": get_past_time_ms(2) // 1000},
        {"id": "b", "label": 1, "timestamp": "2999-01-01T00:00:00Z"},
        {"id": "b", "label": 0.0},
        b'\xef\xbb\xbf{"id": "c", "label": " Fraud"}',
    ]
    invalid_labels = [
        b"\xff",
        [],
        {"id": "d"},
        {"label": 1},
        {"id": None, "label": 1},
        {"id": 1.5, "label": 1},
    ]
    invalid_labels += [
        {"id": "d", "label": label} for label in (2, None, "maybe", 0.5, 10**400, "")
    ]
    invalid_labels += [{"id": "d", "label": 1, "timestamp": "Tuesday"}, b'{"id":' + b"[" * 100_000]
    idle_deployment.send_to("labels", [*valid_labels, None, *invalid_labels])
    rows, result = run_export(idle_deployment)
    assert get_labels(rows) == {"a": "0", "b": "0", "c": "1", "d": "0"}
    assert f"labels has {len(invalid_labels)} unreadable" in result.stderr
    assert "decisions has 1 unreadable" in result.stderr


def test_aborted_and_open_transactions_are_not_exported(idle_deployment):
    topic = idle_deployment.get_topic("decisions")
    with closing(
        Producer(idle_deployment.kafka.config | {"transactional.id": idle_deployment.name})
    ) as producer:
        producer.init_transactions(60)
        for id, end in [
            ("committed", producer.commit_transaction),
            ("aborted", producer.abort_transaction),
            ("open", producer.flush),
        ]:
            producer.begin_transaction()
            producer.produce(topic, json.dumps(make_decision(id)), partition=0)
            producer.flush(60)
            end(60)
        assert list(run_export(idle_deployment)[0]) == ["committed"]
        producer.abort_transaction(60)


def test_export_keeps_and_relabels_rows_that_kafka_has_deleted(idle_deployment):
    open_review = make_decision("case", action="review", reason="uncertain")
    idle_deployment.send_to(
        "decisions",
        [make_decision("+kept"), make_decision("late"), make_decision("a", 50), open_review],
    )
    idle_deployment.send_to("labels", [{"id": "+kept", "label": 1}])
    assert get_labels(run_export(idle_deployment)[0]) == {
        "'+kept": "1",
        "late": "0",
        "a": "",
        "case": "",
    }

    delete_records(idle_deployment, "decisions")
    delete_records(idle_deployment, "labels")
    verdict_decision = open_review | {"action": "decline", "reason": "verdict"}
    idle_deployment.send_to(
        "decisions",
        [verdict_decision, make_decision("new", 0), make_decision("late", action="decline")],
    )
    idle_deployment.send_to("labels", [{"id": "late", "label": 1}])
    rows, result = run_export(idle_deployment, "--mature-after", "30d")
    assert get_labels(rows) == {"'+kept": "1", "late": "1", "a": "0", "case": "1", "new": ""}
    assert rows["late"]["action"] == "approve"
    assert "5 rows, 1 of them new" in result.stdout and "gap" not in result.stderr
    assert not list(idle_deployment.directory.glob(".*"))


def test_export_resaved_by_a_spreadsheet_is_extended_unless_ids_changed(idle_deployment):
    idle_deployment.send_to(
        "decisions", [make_decision("007", amount=19.99), make_decision("b", amount=5)]
    )
    before, _ = run_export(idle_deployment)
    delete_records(idle_deployment, "decisions")
    idle_deployment.send_to("decisions", [make_decision("new", 0)])
    path = idle_deployment.directory / "history.csv"
    spreadsheet_text = "\ufeff" + path.read_text().replace(",", ";").replace(".", ",").replace(
        "T", " "
    )

    for text, message in [
        (spreadsheet_text.replace("\n007", "\n7"), "its ids have changed"),
        (spreadsheet_text.replace("\n", ";notes\n"), "would drop the added column 'notes'"),
    ]:
        path.write_text(text)
        result = run_kafka_command(idle_deployment, "export", "--out", path)
        assert (result.returncode, path.read_text()) == (2, text) and message in result.stderr

    path.write_text(spreadsheet_text)
    rows, result = run_export(idle_deployment)
    assert list(rows) == ["007", "b", "new"] and "warning" not in result.stderr
    assert rows["007"] | {"as_of": ""} == before["007"] | {"as_of": ""}

    path.write_text(path.read_text().replace("19.99", "20"))
    assert "column amount had changed" in run_export(idle_deployment)[1].stderr
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert "it had 2 of the 3 rows" in run_export(idle_deployment)[1].stderr


@pytest.mark.parametrize("suffix", ["decisions", "labels"])
@pytest.mark.parametrize("checkpoint", ["kept", "lost"])
def test_gap_warning_is_repeated_by_later_exports(idle_deployment, suffix, checkpoint):
    def send_labelled_decision(id, days):
        idle_deployment.send_to("decisions", [make_decision(id, days)])
        idle_deployment.send_to("labels", [{"id": id, "label": 1}])

    send_labelled_decision("first", 3)
    run_export(idle_deployment)
    send_labelled_decision("missed", 2)
    delete_records(idle_deployment, suffix)
    send_labelled_decision("last", 1)
    if checkpoint == "lost":
        (idle_deployment.directory / "history.csv.offsets").unlink()
    for _ in range(2):
        rows, result = run_export(idle_deployment)
        assert (
            result.stderr.count("a gap") == 1
            and f"gap in {idle_deployment.get_topic(suffix)}" in result.stderr
        )
        assert ("up to 1 messages" in result.stderr) == (checkpoint == "kept")
        assert rows["first"]["label"] == rows["last"]["label"] == "1"


def test_label_maturity_of_a_replay_uses_event_time(idle_deployment):
    idle_deployment.send_to("decisions", [make_decision("old", 1100), make_decision("young", 1010)])
    idle_deployment.send_to(
        "labels", [{"id": "old", "label": 1, "timestamp": get_past_time_ms(1000)}]
    )
    earlier_date = time.strftime("%Y-%m-%d", time.gmtime(get_past_time_ms(1005) / 1000))
    assert get_labels(run_export(idle_deployment, "--as-of", earlier_date)[0]) == {
        "old": "0",
        "young": "",
    }
    rows, result = run_export(idle_deployment)
    assert get_labels(rows) == {"old": "1", "young": ""} and "--as-of now" in result.stdout
    assert get_labels(run_export(idle_deployment, "--as-of", "now")[0]) == {
        "old": "1",
        "young": "0",
    }

    path = idle_deployment.directory / "history.csv"
    as_of = path.read_text().split(",")[-1].strip()
    rows, _ = run_export(idle_deployment)
    assert (get_labels(rows), rows["old"]["as_of"]) == ({"old": "1", "young": "0"}, as_of)
    content = path.read_bytes()
    rejection = run_kafka_command(idle_deployment, "export", "--out", path, "--as-of", earlier_date)
    assert (rejection.returncode, path.read_bytes()) == (2, content)
    assert "would lose some" in rejection.stderr


def test_later_exports_keep_labels_and_apply_the_verdict_on_a_resent_id(idle_deployment):
    idle_deployment.send_to("decisions", [make_decision("resent"), make_decision("aged", 50)])
    idle_deployment.send_to("labels", [{"id": "early", "label": 1}])
    assert get_labels(run_export(idle_deployment, "--mature-after", "30d")[0]) == {
        "resent": "0",
        "aged": "0",
    }

    delete_records(idle_deployment, "decisions")
    delete_records(idle_deployment, "labels")
    review = make_decision("resent", 1, action="review", reason="uncertain")
    verdict = review | {"action": "decline", "reason": "verdict"}
    idle_deployment.send_to("decisions", [review, verdict, make_decision("early")])
    assert get_labels(run_export(idle_deployment)[0]) == {"resent": "1", "aged": "0", "early": "1"}

    rows, result = run_export(idle_deployment, "--mature-after", "90d")
    assert rows["aged"]["label"] == "" and "1 approvals are no longer genuine" in result.stdout


def test_invalid_arguments_and_foreign_files_are_rejected_without_writing(idle_deployment):
    assert run_export(idle_deployment)[0] == {}
    foreign_file = idle_deployment.directory / "payments.csv"
    foreign_file.write_text("id,score\na,0.5\n")
    for args, message in [
        ([foreign_file], "not a file from `fraud-triage export`"),
        ([idle_deployment.directory / "history.csv", "--name", "other"], "check --name"),
        (
            [idle_deployment.directory / "new.csv", "--name", f"{idle_deployment.name}x"],
            "is --name right?",
        ),
        ([idle_deployment.directory / "new.csv", "--mature-after", "90"], "such as 90d"),
        ([idle_deployment.directory / "new.csv", "--as-of", "01/02/2024"], "2031-12-24"),
        ([idle_deployment.directory / "no" / "new.csv"], "cannot be written"),
    ]:
        result = run_kafka_command(idle_deployment, "export", "--out", *args)
        assert result.returncode == 2 and message in result.stderr, result.stderr
    assert foreign_file.read_text() == "id,score\na,0.5\n"
    assert not (idle_deployment.directory / "new.csv").exists()


def test_monitor_publishes_the_same_report_from_kafka_and_from_an_export(idle_deployment):
    for model, fraud_count in (("fair", 100), ("blind", 400)):
        ids = [f"{model}-{number}" for number in range(1000)]
        idle_deployment.send_to("decisions", [make_decision(id, model_version=model) for id in ids])
        idle_deployment.send_to("labels", [{"id": id, "label": 1} for id in ids[:fraud_count]])
    run_export(idle_deployment)
    path = idle_deployment.directory / "history.csv"
    published = idle_deployment.run_command("monitor", path)
    assert "Model blind: NOT calibrated, probabilities too low" in published.stdout, published
    assert "Loss: expected 5,000.00, realised 20,000.00" in published.stdout
    assert "Model fair: calibrated" in published.stdout

    expected = [("blind", False, 400), ("fair", True, 100)]
    kafka_models = json.loads(run_kafka_command(idle_deployment, "monitor", "--json").stdout)[
        "models"
    ]
    assert (
        sorted((model["model_version"], model["honest"], model["frauds"]) for model in kafka_models)
        == expected
    )
    with connect_deployment(idle_deployment.redis.url, idle_deployment.name) as deployment:
        published_models = get_calibration_report(deployment.config_map).models
    assert (
        sorted((model.model_version, model.honest, model.frauds) for model in published_models)
        == expected
    )
    assert "export again" in run_command("monitor", path, "--as-of", "2999-01-01").stderr
