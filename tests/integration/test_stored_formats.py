"""Data written by the first release must open whole in every later one."""

import csv
import json
from pathlib import Path

import pytest
from confluent_kafka import TopicPartition

from tests.support import snapshots
from tests.support.policies import get_outcomes
from tests.support.services import run_command

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1"
LAST_EVENT_MS = 1_767_632_880_000


def restore_deployment(deployment, with_redis):
    """Load the data under the name of `deployment`. Return the contents of deployment.json."""
    stored_name = json.loads((DATA_DIRECTORY / "deployment.json").read_text())["name"]

    def read_file(file_name):
        return (DATA_DIRECTORY / file_name).read_text().replace(stored_name, deployment.name)

    for topic, dump in json.loads(read_file("topics.json")).items():
        if topic != deployment.input_topic:
            config = {"cleanup.policy": "compact"} if topic.endswith(".state") else {}
            deployment.kafka.create_topic(topic, config=config)
        snapshots.restore_topic(deployment, topic.partition(".")[2], dump)
    for group, dump in json.loads(read_file("groups.json")).items():
        snapshots.restore_group_offsets(deployment.kafka, group, dump)
    if with_redis:
        with deployment.redis.create_client() as client:
            snapshots.restore_redis(client, json.loads(read_file("redis.json")))
    for file_name in ("policy.toml", "calibration.json", "export.csv", "export.csv.offsets"):
        (deployment.directory / file_name).write_text(read_file(file_name))
    return json.loads(read_file("deployment.json"))


def select_expected_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks: later releases may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_expected_keys(actual[key], expected[key]) for key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(select_expected_keys, actual, expected, strict=True))
    return actual


def read_export(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    rows_by_id = {row["id"]: row for row in rows}
    assert len(rows_by_id) == len(rows)
    return rows_by_id


@pytest.mark.parametrize("with_redis", [True, False], ids=["kafka-and-redis", "kafka-only"])
def test_worker_adopts_a_format_1_deployment(deployment, with_redis):
    stored = restore_deployment(deployment, with_redis)
    old_decisions = deployment.read("decisions")
    assert len(old_decisions) == 12
    worker = deployment.start_worker("--clock", "event", env=stored["env"])

    expected_outputs = stored["outputs"]
    if not with_redis:  # The shadow's counts are stored only in Redis.
        shadow = expected_outputs["shadow show"]
        expected_outputs["shadow show"] = {key: shadow[key] for key in ("version", "since_ms")}
    for query, expected in expected_outputs.items():
        result = deployment.run_command(*query.split(), "--json")
        assert result.returncode == 0, result.stderr
        assert select_expected_keys(json.loads(result.stdout), expected) == expected, query

    token = stored["token"]
    verdict = {"verdict": "genuine"}
    assert worker.call("POST", "/api/cases/open-1/verdict", verdict, token=token).status == 200
    closed_case = worker.call("GET", "/api/cases/closed-by-api", token=token).json
    assert closed_case["note"] == "card reported stolen"
    fields = {"amount": 100, "timestamp": LAST_EVENT_MS + 1000}
    deployment.send(
        [
            {"id": "closed-by-api", "score": 0.0001, **fields},
            {"id": "new-blocked", "score": 0.0001, "customer": "c-blocked", **fields},
            {"id": "new-allowed", "score": 0.99, "customer": "c-allowed", **fields},
            {"id": "new-case", "score": 0.3, **fields},
        ]
    )
    deployment.wait_for("decisions", len(old_decisions) + 5)
    # The next transaction moves the event clock past the deadline of open-2 only.
    deadline_ms = LAST_EVENT_MS + 4 * 3_600_000
    deployment.send([{"id": "new-late", "score": 0.99, **fields, "timestamp": deadline_ms + 1}])
    deployment.wait_for("decisions", len(old_decisions) + 7)
    assert worker.stop() == 0

    new_decisions = deployment.read("decisions")[len(old_decisions) :]
    assert sorted(get_outcomes(new_decisions)) == [
        ("closed-by-api", "decline", "verdict"),
        ("new-allowed", "approve", "list"),
        ("new-blocked", "decline", "list"),
        ("new-case", "review", "uncertain"),
        ("new-late", "decline", "threshold"),
        ("open-1", "approve", "verdict"),
        ("open-2", "decline", "expired"),
    ]
    assert [record["id"] for record in new_decisions if record.get("repeat")] == ["closed-by-api"]
    assert {record["policy_version"] for record in new_decisions} == {"c614e933c556"}
    [new_case] = (record for record in new_decisions if record["id"] == "new-case")
    assert new_case["probability"] == pytest.approx(old_decisions[0]["probability"])
    assert len(deployment.read("dead-letters")) == 1

    def run_kafka_command(*args):
        env = {"FRAUD_TRIAGE_INPUT_TOPIC": deployment.input_topic}
        flags = ["--kafka", deployment.kafka.bootstrap, "--name", deployment.name, "--json"]
        result = run_command(*args, *flags, env=env)
        assert result.returncode == 0 and "warning" not in result.stderr.lower(), result.stderr
        return result.stdout

    assert '"score"' in run_kafka_command("redrive")

    export_path = deployment.directory / "export.csv"
    expected_rows = read_export(export_path)
    expected_rows["open-1"] |= {"action": "approve", "reason": "verdict"}
    expected_rows["open-1"] |= {"label": "0", "label_source": "verdict"}
    expected_rows["open-2"] |= {"action": "decline", "reason": "expired"}
    # With the old decisions deleted, their rows can only come from the old export.
    partition = TopicPartition(deployment.get_topic("decisions"), 0, new_decisions[0].offset)
    deployment.kafka.admin.delete_records([partition])[partition].result()
    run_kafka_command("export", "--out", export_path, "--as-of", "2026-01-07")
    rows = read_export(export_path)
    assert select_expected_keys(rows, expected_rows) == expected_rows
    assert rows.keys() - expected_rows.keys() == {
        "new-allowed",
        "new-blocked",
        "new-case",
        "new-late",
    }
