"""Measure the CPU cost of a wide review band, lists and a shadow policy, in interleaved runs."""

from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from tests.benchmarks.run import BenchmarkRun
from tests.benchmarks.targets import FRAUD_TRIAGE
from tests.benchmarks.workloads import PRIMARY_WORKLOAD
from tests.support.services import wait_until

LIST_KEY_ENV = {"FRAUD_TRIAGE_LIST_KEY": "a secret for the benchmark"}


def start_default_worker(run):
    run.start_process()


def start_worker_with_list(run):
    """Block a million values absent from the traffic, so the output check still applies."""
    deployment = run.deployment
    deployment.write_policy(run.workload.policy + '[lists]\nfields = ["merchant"]')
    run.processes.append(worker := deployment.start_worker(env=LIST_KEY_ENV))
    values = "\n".join(f"blocked-{index}" for index in range(1_000_000))
    result = deployment.run_command(
        "list", "add", "block", "merchant", "--file", "-", input=values, env=LIST_KEY_ENV
    )
    assert result.returncode == 0, result.stderr
    wait_until(lambda: worker.scrape_metrics().get_value("triage_list_values") == 1_000_000)


def start_worker_with_shadow(run):
    worker = run.start_process()
    shadow_policy = run.workload.policy.replace("fixed = 10", "fixed = 14")
    result = run.deployment.run_command(
        "shadow", "start", run.deployment.write_policy(shadow_policy, "b.toml")
    )
    assert result.returncode == 0, result.stderr
    wait_until(lambda: worker.scrape_metrics().get_value("triage_shadow_info"))


SCENARIOS = {
    "1% in the band": (start_default_worker, PRIMARY_WORKLOAD),
    "20% in the band": (start_default_worker, replace(PRIMARY_WORKLOAD, band_percent=20)),
    "a list of a million": (start_worker_with_list, PRIMARY_WORKLOAD),
    "a shadow": (start_worker_with_shadow, PRIMARY_WORKLOAD),
}


def measure(kafka, event_count, round_count):
    with ExitStack() as stack:
        runs = {}
        for name, (start_worker, workload) in SCENARIOS.items():
            runs[name] = run = stack.enter_context(BenchmarkRun(kafka, FRAUD_TRIAGE, workload))
            start_worker(run)
            run.warm_up(workload.generate_traffic(50_000, seed=0))
        rates = {name: [] for name in runs}
        for seed in range(1, round_count + 1):
            for name, run in runs.items():
                measurement = run.measure_backlog(run.workload.generate_traffic(event_count, seed))
                rates[name].append(measurement.events / measurement.cpu_s)
    return {name: median(round_rates) for name, round_rates in rates.items()}


def format_markdown(rates):
    baseline_rate = next(iter(rates.values()))
    rows = [
        f"| {name} | {rate:,.0f} | {rate / baseline_rate - 1:+.0%} |"
        for name, rate in rates.items()
    ]
    return "\n".join(["| with | events / CPU-s | change |", "|---|---|---|", *rows])
