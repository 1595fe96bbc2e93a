"""Measure startup time, idle CPU, memory over a long run, and scaling to two workers."""

import statistics
import sys
import time
from dataclasses import asdict, replace

from tests.benchmarks.run import BenchmarkRun, get_cpu_seconds
from tests.benchmarks.tables import format_table
from tests.benchmarks.targets import FRAUD_TRIAGE
from tests.benchmarks.workloads import PRIMARY_WORKLOAD

BACKLOG_COUNT = 5
IDLE_S = 10


def measure(kafka, event_count):
    print("footprint: startup", file=sys.stderr)
    startup_s = statistics.median(_measure_startup_s(kafka) for _ in range(3))
    print("footprint: long run", file=sys.stderr)
    long_run = _measure_long_run(kafka, event_count // BACKLOG_COUNT)
    print("footprint: one worker against two", file=sys.stderr)
    workers = {
        worker_count: _measure_worker_group(kafka, worker_count, event_count // BACKLOG_COUNT)
        for worker_count in (1, 2)
    }
    return {"startup_s": startup_s, **long_run, "workers": workers}


def _measure_startup_s(kafka):
    """Return seconds from process start to the first committed decision, in a new deployment."""
    with BenchmarkRun(kafka, FRAUD_TRIAGE, PRIMARY_WORKLOAD) as run:
        run.write_backlog(PRIMARY_WORKLOAD.generate_traffic(1, seed=0))
        run.commit_backlog()
        start_s = time.perf_counter()
        worker = run.start_process(wait=False)
        worker.wait_until(lambda: kafka.fetch_committed_ends(run.output_topic, 1)[0], interval=0.02)
        return time.perf_counter() - start_s


def _measure_long_run(kafka, event_count):
    with BenchmarkRun(kafka, FRAUD_TRIAGE, PRIMARY_WORKLOAD) as run:
        worker = run.start_process()
        backlogs = [
            asdict(run.measure_backlog(PRIMARY_WORKLOAD.generate_traffic(event_count, seed)))
            for seed in range(BACKLOG_COUNT)
        ]
        response_times_ms = _measure_response_times(
            run, worker, PRIMARY_WORKLOAD.generate_traffic(event_count, seed=BACKLOG_COUNT)
        )
        run.wait_until_idle()
        cpu_before_idle_s = get_cpu_seconds(worker)
        time.sleep(IDLE_S)
        idle_share = (get_cpu_seconds(worker) - cpu_before_idle_s) / IDLE_S
    return {
        "backlogs": backlogs,
        "response_times_ms": response_times_ms,
        "idle_cpu_share": idle_share,
    }


def _measure_response_times(run, worker, traffic):
    """Return HTTP response times in ms by path, measured while `worker` processes `traffic`."""
    token = run.deployment.create_token("analyst-1", "analyst")
    response_times_ms = {"/metrics": [], "/api/capacity": []}
    expected_count = _get_decision_count(worker) + len(traffic)

    def send_requests():
        for path, times in response_times_ms.items():
            start_s = time.perf_counter()
            response = worker.call("GET", path, token=token)
            times.append(1000 * (time.perf_counter() - start_s))
            if response.status != 200:
                raise RuntimeError(f"{path} returned HTTP {response.status}: {response.text}")
        return _get_decision_count(worker) >= expected_count

    run.write_backlog(traffic)
    run.commit_backlog()
    worker.wait_until(send_requests, interval=0.02)
    return response_times_ms


def _get_decision_count(worker):
    return worker.scrape_metrics().get_value("triage_decisions_total")


def _measure_worker_group(kafka, worker_count, event_count):
    workload = replace(PRIMARY_WORKLOAD, partitions=4)
    with BenchmarkRun(kafka, FRAUD_TRIAGE, workload) as run:
        workers = [run.start_process() for _ in range(worker_count)]
        for seed in range(1, 60):
            run.warm_up(workload.generate_traffic(event_count // 50, seed))
            if all(map(_get_decision_count, workers)):
                return asdict(run.measure_backlog(workload.generate_traffic(event_count, seed=0)))
    raise TimeoutError(f"Not all of the {worker_count} workers were assigned a partition.")


def format_markdown(result):
    backlogs = result["backlogs"]
    event_count = sum(backlog["events"] for backlog in backlogs)
    peaks = ", ".join(f"{backlog['peak_rss_mb']:.0f}" for backlog in backlogs)
    redis_s = sum(backlog["redis_cpu_s"] for backlog in backlogs) / event_count * 1e6
    metrics = {
        "start to first decision": f"{result['startup_s']:.2f} s",
        "idle CPU": f"{result['idle_cpu_share']:.1%} of a core",
        f"peak RSS in each fifth of {event_count:,} events": f"{peaks} MB",
        "Redis CPU for a million events": f"{redis_s:.2f} s",
    }
    for path, times in result["response_times_ms"].items():
        metrics[f"`{path}` during a backlog"] = (
            f"median {statistics.median(times):.0f} ms, slowest of {len(times)} {max(times):.0f} ms"
        )
    for worker_count, measurement in result["workers"].items():
        metrics[f"workers on 4 partitions: {worker_count}"] = (
            f"{measurement['events'] / measurement['wall_s']:,.0f} events / s, "
            f"{measurement['events'] / measurement['cpu_s']:,.0f} / CPU-s"
        )
    rows = [{"measure": name, "result": value} for name, value in metrics.items()]
    return f"### Footprint\n\n{format_table(rows)}"
