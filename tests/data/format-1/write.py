"""Wrote this directory with commit c141fea. Never regenerate it with a later release.

PYTHONPATH=. python tests/data/format-1/write.py FRAUD_TRIAGE_EXECUTABLE

Nothing here expires by the wall clock: cases follow the event clock, and the override and the
list entries have no end, or end in 2099. The token and the list key exist only for this data.
"""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import snapshots
from tests.support.services import Deployment, Redis, start_kafka, wait_until
from tests.support.services.worker import build_environment

OUTPUT_DIRECTORY = Path(__file__).parent
START_MS = 1_767_614_400_000  # 2026-01-05T12:00:00Z
ENVIRONMENT = {"FRAUD_TRIAGE_LIST_KEY": "format-1-test-data-" * 3}
POLICY = """[costs]
currency = "EUR"
false_positive = { fixed = 10, rate = 0.1 }
false_negative = { fixed = 15, rate = 1.0 }

[scores]
calibration = "calibration.json"

[review]
cost = 3
deadline = "4h"
display = ["customer"]

[capacity]
reviews = 200

[lists]
fields = ["customer"]
"""
QUERIES = [
    "policy show",
    "policy history",
    "token list",
    "capacity show",
    "list show",
    "shadow show",
    "queue list",
]


def make_transaction(id, minute, score=0.3, amount=100, customer="c-1"):
    fields = {"score": score, "amount": amount, "customer": customer}
    return {"id": id, "timestamp": START_MS + minute * 60_000, **fields}


def write_deployment(executable, deployment):
    """Use each stored feature once. Return the token, and the output of each of `QUERIES`."""
    settings = ENVIRONMENT | {
        "FRAUD_TRIAGE_KAFKA": deployment.kafka.bootstrap,
        "FRAUD_TRIAGE_REDIS": deployment.redis.url,
        "FRAUD_TRIAGE_NAME": deployment.name,
        "FRAUD_TRIAGE_INPUT_TOPIC": deployment.input_topic,
        "FRAUD_TRIAGE_WHO": "admin-1",
    }

    def run_command(line):
        command, env = [executable, *line.split()], build_environment(settings)
        return subprocess.check_output(command, cwd=deployment.directory, env=env, text=True)

    generator = random.Random(1)
    scores = [generator.random() for _ in range(2000)]
    rows = "".join(f"{score},{int(generator.random() < score**1.2)}\n" for score in scores)
    (deployment.directory / "history.csv").write_text(f"score,label\n{rows}")
    run_command("calibrate history.csv --out calibration.json --method platt")
    deployment.write_policy(POLICY)
    deployment.write_policy(POLICY.replace("fixed = 10", "fixed = 20"), "shadow.toml")

    worker = deployment.start_worker("--clock", "event", launcher=[executable], env=ENVIRONMENT)
    token = run_command("token create analyst-1 --role analyst").strip()
    run_command("capacity set 300 --reason promotion")
    run_command("list add block customer c-blocked --reason chargebacks")
    run_command("list add allow customer c-allowed --until 2099-01-01")
    run_command("shadow start shadow.toml")
    wait_until(lambda: any(b"shadow" in record.key for record in deployment.read("state")))

    deployment.send([make_transaction("expired", 0)])
    deployment.wait_for("decisions", 1)
    deployment.send(
        [
            make_transaction("approved", 300, score=0.0001),
            make_transaction("declined", 301, score=0.99),
            make_transaction("blocked", 302, score=0.0001, customer="c-blocked"),
            make_transaction("allowed", 303, score=0.99, customer="c-allowed"),
            make_transaction("bad-score", 304, score=7),
            make_transaction("closed-by-api", 305),
            make_transaction("closed-by-topic", 306),
            make_transaction("open-1", 307, amount=250),
            make_transaction("open-2", 308),
        ]
    )
    deployment.wait_for("decisions", 10)
    verdict = {"verdict": "fraud", "note": "card reported stolen"}
    response = worker.call("POST", "/api/cases/closed-by-api/verdict", verdict, token=token)
    assert response.status == 200, response.text
    verdict = {"id": "closed-by-topic", "verdict": "genuine", "reviewer": "analyst-2"}
    deployment.send_to("verdicts", [verdict])
    deployment.wait_for("decisions", 12)
    deployment.send_to("labels", [{"id": "approved", "label": 1, "timestamp": "2026-01-06T09:00Z"}])
    run_command("export --out export.csv --as-of 2026-01-07")
    outputs = {query: json.loads(run_command(f"{query} --json")) for query in QUERIES}
    assert worker.stop() == 0
    return token, outputs


def main(executable):
    with start_kafka() as kafka, Redis() as redis, Deployment(kafka, redis) as deployment:
        token, outputs = write_deployment(executable, deployment)
        name = deployment.name
        topics = sorted(topic for topic in kafka.list_topics() if topic.startswith(name))
        groups = sorted(
            group.group_id for group in kafka.admin.list_consumer_groups().result().valid
        )
        with redis.create_client() as client:
            redis_dump = snapshots.dump_redis(client)
        dumps = {
            "deployment": {"name": name, "env": ENVIRONMENT, "token": token, "outputs": outputs},
            "topics": {
                topic: snapshots.dump_topic(deployment, topic.partition(".")[2]) for topic in topics
            },
            "groups": {
                group: snapshots.dump_group_offsets(kafka, group, topics)
                for group in groups
                if group.startswith(name)
            },
            "redis": redis_dump,
        }
        for stem, dump in dumps.items():
            (OUTPUT_DIRECTORY / f"{stem}.json").write_text(json.dumps(dump, indent=1) + "\n")
        for file_name in ("policy.toml", "calibration.json", "export.csv", "export.csv.offsets"):
            shutil.copyfile(deployment.directory / file_name, OUTPUT_DIRECTORY / file_name)


if __name__ == "__main__":
    main(sys.argv[1])
