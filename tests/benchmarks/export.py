"""Measure the time and peak memory of a full `export`, an incremental one and `monitor`.

python -m tests.benchmarks.export [--rows 3000000]
"""

import argparse
import os
import random
import subprocess
import time

from tests.support.services import Deployment, start_kafka
from tests.support.services.worker import COMMAND, build_environment

HISTORY_DAYS = 120
DECISION_TEMPLATE = (
    b'{"id":"tx-%d","action":"approve","final":true,"reason":"threshold","probability":%.6f,'
    b'"threshold":0.1167,"cost_fp":34.99,"cost_fn":264.9,"expected_cost":7.59,"score":%.6f,'
    b'"amount":249.9,"policy_version":"9f2c41d07a3b","model_version":"v7","timestamp_ms":%d}'
)


def populate_topics(deployment, row_count):
    rng = random.Random(0)
    labels = []
    step_ms = HISTORY_DAYS * 86_400_000 / row_count
    start_ms = time.time() * 1000 - row_count * step_ms

    def generate_decisions():
        for row in range(row_count):
            probability = rng.random() / 50
            if rng.random() < probability:
                labels.append({"id": f"tx-{row}", "label": 1})
            yield DECISION_TEMPLATE % (row, probability, probability, start_ms + row * step_ms)

    deployment.kafka.create_topic(deployment.get_topic("decisions"), 6)
    deployment.kafka.create_topic(deployment.get_topic("labels"))
    deployment.send_to("decisions", generate_decisions())
    deployment.send_to("labels", labels)


def time_command(title, *args):
    start_s = time.monotonic()
    process = subprocess.Popen([COMMAND, *args], env=build_environment(), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{title} failed with wait status {status}"
    wall_s = time.monotonic() - start_s
    cpu_s = usage.ru_utime + usage.ru_stime
    print(f"{title:10} {wall_s:6.1f} s wall {cpu_s:6.1f} s CPU {usage.ru_maxrss / 2**20:5.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    row_count = parser.parse_args().rows
    with start_kafka() as kafka, Deployment(kafka, None) as deployment:
        populate_topics(deployment, row_count)
        output_path = deployment.directory / "history.csv"
        for title in ("export", "extend"):
            time_command(
                title,
                "export",
                "--kafka",
                kafka.bootstrap,
                "--name",
                deployment.name,
                "--out",
                output_path,
            )
            with output_path.open("rb") as file:
                assert sum(1 for _ in file) == row_count + 1
        time_command("monitor", "monitor", output_path)


if __name__ == "__main__":
    main()
