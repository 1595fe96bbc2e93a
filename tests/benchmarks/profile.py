"""Measure the worker's CPU time per stage while it processes a backlog. Linux only."""

import json
import os
import signal
import sys
from pathlib import Path

from tests.benchmarks.run import BenchmarkRun
from tests.benchmarks.tables import format_table
from tests.benchmarks.targets import FRAUD_TRIAGE
from tests.benchmarks.throughput import NESTED_EVENT_FRACTION
from tests.benchmarks.workloads import WORKLOADS
from tests.support.services import wait_until

LAUNCHER = [sys.executable, "-P", Path(__file__).with_name("instrumented_worker.py")]


def measure(kafka, event_count):
    return {
        "flat": _measure_stages(kafka, WORKLOADS["flat-1pct-1p"], event_count),
        "nested": _measure_stages(
            kafka, WORKLOADS["nested-1pct-1p"], int(event_count * NESTED_EVENT_FRACTION)
        ),
    }


def _measure_stages(kafka, workload, event_count):
    """Return each stage's CPU time in microseconds per event."""
    with BenchmarkRun(kafka, FRAUD_TRIAGE, workload) as run:
        worker = run.deployment.start_worker(launcher=LAUNCHER)
        run.processes.append(worker)
        run.warm_up(workload.generate_traffic(event_count // 10, seed=0))
        run.write_backlog(workload.generate_traffic(event_count, seed=1))
        before = _read_stage_seconds(worker)
        run.commit_backlog()
        expected_offset = event_count + event_count // 10
        wait_until(
            lambda: kafka.fetch_committed_ends(run.output_topic, 1)[0] >= expected_offset,
            600,
            interval=0.1,
        )
        after = _read_stage_seconds(worker)
    stages = {stage: (after[stage] - before[stage]) / event_count * 1e6 for stage in after}
    total_us = stages.pop("all")
    return stages | {"other": total_us - sum(stages.values()), "all": total_us}


def _read_stage_seconds(worker):
    report_count = worker.read_log().count("profile ")
    os.kill(worker.pid, signal.SIGUSR1)
    wait_until(lambda: worker.read_log().count("profile ") > report_count)
    return json.loads(worker.read_log().rpartition("profile ")[2].splitlines()[0])


def format_markdown(result):
    rows = [
        {"stage": stage} | {shape: f"{stages[stage]:.2f}" for shape, stages in result.items()}
        for stage in result["flat"]
    ]
    return f"### CPU in microseconds per event\n\n{format_table(rows)}"
