"""Measure throughput: each target processes the same backlog, in interleaved runs."""

import sys
import traceback
from dataclasses import asdict

from tests.benchmarks.run import BenchmarkRun
from tests.benchmarks.tables import format_table
from tests.benchmarks.targets import COPY_LOOP, FRAUD_TRIAGE, TARGETS
from tests.benchmarks.workloads import PRIMARY_WORKLOAD, WORKLOADS

NESTED_EVENT_FRACTION = 0.3  # Nested messages are much larger, so fewer are sent.
WARM_UP_FRACTION = 0.1


def get_default_targets(workload):
    """Return all targets for a shape's simplest `workload`, else fraud-triage and the copy loop."""
    is_simplest = workload.band_percent == 1 and workload.partitions == 1
    return list(TARGETS.values()) if is_simplest else [FRAUD_TRIAGE, COPY_LOOP]


def measure_throughput(kafka, workload, targets, event_count, round_count):
    """Run each of `targets` `round_count` times, and return the median result of each."""
    backlog_size = int(event_count * (NESTED_EVENT_FRACTION if workload.shape == "nested" else 1))
    warm_up = workload.generate_traffic(int(event_count * WARM_UP_FRACTION), seed=0)
    backlog = workload.generate_traffic(backlog_size, seed=1)
    runs = {target: [] for target in targets}
    for _ in range(round_count):
        for target in targets:
            runs[target].append(_measure_target(kafka, workload, target, warm_up, backlog))
    return [
        {"workload": workload.name, "system": target.name, **_select_median_run(target_runs)}
        for target, target_runs in runs.items()
    ]


def _measure_target(kafka, workload, target, warm_up, backlog):
    print(f"{workload.name}: {target.name}", file=sys.stderr)
    try:
        with BenchmarkRun(kafka, target, workload) as run:
            run.start_process()
            run.warm_up(warm_up.head(target.scale_event_count(len(warm_up))))
            measurement = run.measure_backlog(backlog.head(target.scale_event_count(len(backlog))))
    except Exception as error:  # Report the failure in the table, and run the other targets.
        traceback.print_exc()
        return {"failure": type(error).__name__}
    return asdict(measurement) | {"events_per_cpu_s": measurement.events / measurement.cpu_s}


def _select_median_run(runs):
    if failed_runs := [run for run in runs if "failure" in run]:
        return failed_runs[0]
    ranked = sorted(runs, key=lambda run: run["events_per_cpu_s"])
    return ranked[(len(runs) - 1) // 2] | {"rounds": [run["events_per_cpu_s"] for run in runs]}


def format_markdown(results):
    sections = []
    for name in dict.fromkeys(result["workload"] for result in results):
        workload_results = [result for result in results if result["workload"] == name]
        fraud_triage_rate = next(
            (
                result.get("events_per_cpu_s")
                for result in workload_results
                if result["system"] == FRAUD_TRIAGE.name
            ),
            None,
        )
        rows = format_table([_format_row(result, fraud_triage_rate) for result in workload_results])
        sections.append(f"### {WORKLOADS[name].description}\n\n{rows}")
    rates = {
        result["workload"]: result["events_per_cpu_s"]
        for result in results
        if result["system"] == FRAUD_TRIAGE.name and "failure" not in result
    }
    ratio_rows = [
        {"workload": name, "events / CPU-s": f"{rate / rates[PRIMARY_WORKLOAD.name]:.2f}×"}
        for name, rate in rates.items()
        if WORKLOADS[name].variant and PRIMARY_WORKLOAD.name in rates
    ]
    if ratio_rows:
        sections.append(f"### Relative to plain JSON\n\n{format_table(ratio_rows)}")
    return "\n\n".join(sections)


def _format_row(result, fraud_triage_rate):
    target = TARGETS[result["system"]]
    row = {"system": target.label, "guarantee": target.guarantee}
    if "failure" in result:
        return row | {"events / CPU-s": f"failed: {result['failure']}"}
    event_rate = result["events_per_cpu_s"]
    row |= {
        "events / CPU-s": f"{event_rate:,.0f}",
        "fraud-triage is": f"{fraud_triage_rate / event_rate:.2f}×"
        if fraud_triage_rate and target is not FRAUD_TRIAGE
        else "",
        "events / s": f"{result['events'] / result['wall_s']:,.0f}",
        "peak RSS, MB": f"{result['peak_rss_mb']:.0f}",
        "events": f"{result['events']:,}",
    }
    if target is FRAUD_TRIAGE:
        row["events / CPU-s with Redis"] = (
            f"{result['events'] / (result['cpu_s'] + result['redis_cpu_s']):,.0f}"
        )
    return row
