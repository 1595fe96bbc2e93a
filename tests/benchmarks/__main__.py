"""Benchmarks on real Kafka. Results are printed, and saved as Markdown and JSON."""

import argparse
import gc
import json
import os
import platform
import sys
from pathlib import Path

import psutil

from tests.benchmarks import commands, features, footprint, latency, profile, sharing, throughput
from tests.benchmarks.chart import render_bar_chart
from tests.benchmarks.targets import FRAUD_TRIAGE, TARGETS
from tests.benchmarks.workloads import PRIMARY_WORKLOAD, WORKLOADS
from tests.support.services import start_kafka


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument("benchmark", nargs="?", default="throughput", choices=BENCHMARKS)
    add_argument(
        "--systems", nargs="+", choices=TARGETS, help="throughput, latency: systems to measure"
    )
    add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=WORKLOADS,
        help="throughput: workloads to run",
    )
    add_argument(
        "--full", action="store_true", help="throughput: run every system on every workload"
    )
    add_argument(
        "--rounds", type=int, default=3, help="throughput, features, latency: runs per system"
    )
    add_argument(
        "--events",
        type=int,
        help="event count (throughput: 1,000,000, fewer for slow systems; footprint: 5,000,000)",
    )
    add_argument(
        "--rates",
        nargs="+",
        type=int,
        default=[10, 1000, 20_000],
        help="latency: events per second",
    )
    add_argument("--seconds", type=float, default=10, help="latency: duration per rate")
    add_argument(
        "--collector",
        choices=latency.COLLECTORS,
        default="Z",
        help="latency: the broker's garbage collector",
    )
    add_argument("--out", type=Path, default=Path("build/benchmarks"), help="output directory")
    return parser.parse_args()


def run_throughput_benchmark(kafka, args):
    results = []
    for workload in map(WORKLOADS.get, args.workloads):
        targets = (
            get_selected_targets(args)
            if args.systems or args.full
            else throughput.get_default_targets(workload)
        )
        if workload.variant:
            targets = [FRAUD_TRIAGE]
        results += throughput.measure_throughput(
            kafka, workload, targets, args.events or 1_000_000, args.rounds
        )
        # Save after each workload, so that an interrupted benchmark keeps its results.
        save_results(args, results, throughput.format_markdown(results))
    primary_results = [
        result
        for result in results
        if result["workload"] == PRIMARY_WORKLOAD.name and "failure" not in result
    ]
    if primary_results:
        (args.out / "throughput.svg").write_text(
            render_bar_chart(primary_results, PRIMARY_WORKLOAD.description)
        )
    print(throughput.format_markdown(results))
    return any("failure" in result for result in results)


def measure_latency(kafka, args):
    # The default interval lets the producer thread block the consumer thread for 5 ms.
    sys.setswitchinterval(0.0005)
    return latency.measure(kafka, get_selected_targets(args), args.rates, args.seconds, args.rounds)


def make_benchmark_command(module, measure):
    """Return a command that calls `measure`, then saves and prints `module`'s Markdown."""

    def run_command(kafka, args):
        result = measure(kafka, args)
        save_results(args, result, module.format_markdown(result))
        print(module.format_markdown(result))

    return run_command


BENCHMARKS = {
    "throughput": run_throughput_benchmark,
    "latency": make_benchmark_command(latency, measure_latency),
    "profile": make_benchmark_command(
        profile, lambda kafka, args: profile.measure(kafka, args.events or 1_000_000)
    ),
    "footprint": make_benchmark_command(
        footprint, lambda kafka, args: footprint.measure(kafka, args.events or 5_000_000)
    ),
    "features": make_benchmark_command(
        features, lambda kafka, args: features.measure(kafka, args.events or 500_000, args.rounds)
    ),
    "sharing": make_benchmark_command(
        sharing, lambda kafka, args: sharing.measure(kafka, window_count=15)
    ),
    "commands": make_benchmark_command(commands, lambda kafka, args: commands.measure(kafka)),
}


def get_selected_targets(args):
    return [TARGETS[name] for name in args.systems or TARGETS]


def save_results(args, results, format_markdown):
    machine = {
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    document = {"version": 2, "arguments": sys.argv[1:], "machine": machine, "results": results}
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{args.benchmark}.json").write_text(json.dumps(document, indent=1) + "\n")
    (args.out / f"{args.benchmark}.md").write_text(format_markdown + "\n")


def main():
    args = parse_arguments()
    gc.set_threshold(1_000_000)  # Collecting millions of messages would distort the timing.
    serial_gc_options = ["-Xmx1g", "-XX:+UseSerialGC"]  # Minimizes the broker's CPU use.
    jvm = latency.COLLECTORS[args.collector] if args.benchmark == "latency" else serial_gc_options
    with start_kafka(jvm=jvm) as kafka:
        failed = BENCHMARKS[args.benchmark](kafka, args)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
