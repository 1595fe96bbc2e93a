"""Measure latency from produce to a read_committed reader.

Messages are sent on a fixed schedule and timed from their scheduled send time, which avoids
coordinated omission. Peers are tuned for latency; fraud-triage uses its defaults.
"""

import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.benchmarks.run import BenchmarkRun
from tests.benchmarks.tables import format_table
from tests.benchmarks.targets import COPY_LOOP, TARGETS
from tests.benchmarks.workloads import PRIMARY_WORKLOAD

WARM_UP_EVENTS = 50_000
WARM_UP_RATE = 1000
WARM_UP_S = 2
BROKER_WARM_UP = {"rates": [1000, 1000, 1000, 20_000], "duration_s": 12}
MAX_LAG_S = 3  # A target that lags by more at the end of a run has fallen behind.
COLLECTORS = {
    "Z": ["-Xms2g", "-Xmx2g", "-XX:+UseZGC"],
    "G1": ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"],
}
"""Broker JVM options. G1 is Kafka's default, but its pauses dominate every target's p99."""


def measure(kafka, targets, rates, duration_s, round_count):
    """Return latency percentiles for each target and rate, pooled over `round_count` rounds."""
    _measure_target(kafka, COPY_LOOP, **BROKER_WARM_UP)  # Warm up the broker's JIT compiler.
    rates = sorted(rates)
    latencies_ms = defaultdict(list)
    for _ in range(round_count):
        for target in targets:
            for rate, latencies in zip(rates, _measure_target(kafka, target, rates, duration_s)):
                latencies_ms[target.name, rate].append(latencies)
    return [
        {"system": name, "rate": rate, **_compute_percentiles(latency_runs)}
        for (name, rate), latency_runs in latencies_ms.items()
    ]


def _compute_percentiles(latency_runs):
    if None in latency_runs:
        return {"p50_ms": None, "p99_ms": None}
    p50, p99 = np.percentile(np.concatenate(latency_runs), [50, 99])
    return {
        "p50_ms": p50,
        "p99_ms": p99,
        "p99_ms_by_round": [np.percentile(latencies, 99) for latencies in latency_runs],
    }


def _measure_target(kafka, target, rates, duration_s):
    """Return the latencies in ms for each of `rates`, or None once `target` has fallen behind."""
    print(f"latency: {target.name}", file=sys.stderr)
    with BenchmarkRun(kafka, target, PRIMARY_WORKLOAD) as run:
        run.start_process(goal="latency")
        run.warm_up(
            PRIMARY_WORKLOAD.generate_traffic(target.scale_event_count(WARM_UP_EVENTS), seed=0)
        )
        group_config = {"group.id": "latency", "enable.auto.commit": False}
        producer = Producer(kafka.config | {"linger.ms": 0, "enable.idempotence": True})
        with closing(
            Consumer(kafka.config | group_config | {"isolation.level": "read_committed"})
        ) as consumer:
            consumer.assign(
                [TopicPartition(run.output_topic, *end) for end in run.output_offsets.items()]
            )
            # A backlog does not warm up the code paths for small batches.
            _measure_at_rate(run, producer, consumer, WARM_UP_RATE, WARM_UP_S, seed=1)
            latency_runs = []
            for seed, rate in enumerate(rates, 2):
                has_fallen_behind = None in latency_runs
                latency_runs.append(
                    None
                    if has_fallen_behind
                    else _measure_at_rate(run, producer, consumer, rate, duration_s, seed)
                )
    return latency_runs


def _measure_at_rate(run, producer, consumer, rate, duration_s, seed):
    traffic = PRIMARY_WORKLOAD.generate_traffic(int(rate * duration_s), seed)
    start_s = time.perf_counter() + 0.1
    with ThreadPoolExecutor(1) as pool:
        send_future = pool.submit(_send_at_rate, producer, run.input_topic, traffic, rate, start_s)
        keys, values, arrival_times = _receive_messages(
            consumer, len(traffic), start_s + duration_s + MAX_LAG_S
        )
        send_future.result()
    if len(keys) < len(traffic):
        return None
    run.target.check_output(traffic, keys, values)
    scheduled_times = {key: start_s + row / rate for row, key in enumerate(traffic.keys)}
    return [
        1000 * (arrival_s - scheduled_times[key]) for key, arrival_s in zip(keys, arrival_times)
    ]


def _send_at_rate(producer, topic, traffic, rate, start_s):
    for row, (key, value) in enumerate(zip(traffic.keys, traffic.values)):
        if (early_s := start_s + row / rate - time.perf_counter()) > 0:
            time.sleep(max(early_s, 0.001))  # Shorter sleeps would take CPU from the target.
        producer.produce(topic, value, key)
        producer.poll(0)
    producer.flush()


def _receive_messages(consumer, message_count, deadline):
    keys = []
    values = []
    arrival_times = []
    while len(keys) < message_count and time.perf_counter() < deadline:
        # consume() waits for a full batch; poll() returns with the first message.
        if (first := consumer.poll(0.1)) is not None:
            messages = [
                message for message in (first, *consumer.consume(10_000, 0)) if not message.error()
            ]
            arrival_times += [time.perf_counter()] * len(messages)
            keys += (message.key() for message in messages)
            values += (message.value() for message in messages)
    return keys, values, arrival_times


def format_markdown(results):
    rows = {}
    for result in results:
        target = TARGETS[result["system"]]
        row = rows.setdefault(target, {"system": target.label, "guarantee": target.guarantee})
        row[f"{result['rate']:,} a second"] = (
            "falls behind"
            if result["p99_ms"] is None
            else f"{result['p50_ms']:.1f} / {result['p99_ms']:.1f}"
        )
    return f"### Latency in ms, p50 / p99\n\n{format_table(list(rows.values()))}"
