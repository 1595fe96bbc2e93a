"""Run one target on one workload: create topics, warm up, then time backlogs.

A backlog is written in one Kafka transaction, so it is invisible to the target until the commit.
Timing starts at that commit, with the target idle, and ends when its last output is committed.
This excludes startup, warm-up and producing the input for every target.
"""

import math
import os
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import repeat

import psutil
from confluent_kafka import Producer

from tests.benchmarks.formats import SCHEMA_FORMATS
from tests.benchmarks.targets import FRAUD_TRIAGE
from tests.support.http_servers import MockSchemaRegistry
from tests.support.services import Deployment, Process, Reader, Redis

RUN_TIMEOUT_S = 600


@dataclass(frozen=True)
class Sample:
    end_offsets: dict[int, int]
    time_s: float
    cpu_s: float
    redis_cpu_s: float
    rss_bytes: int


@dataclass(frozen=True)
class Measurement:
    events: int
    cpu_s: float
    wall_s: float
    redis_cpu_s: float
    peak_rss_mb: float
    reviews: int | None


def get_cpu_seconds(*processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:4]) for process in processes)


class BenchmarkRun(ExitStack):
    def __init__(self, kafka, target, workload):
        super().__init__()
        self.kafka = kafka
        self.target = target
        self.workload = workload
        self.processes = []
        self.output_offsets = {}
        self._worker_env = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.redis = stack.enter_context(Redis())
            if self.workload.variant in SCHEMA_FORMATS:
                registry = stack.enter_context(MockSchemaRegistry())
                registry.register(*SCHEMA_FORMATS[self.workload.variant][0])
                self._worker_env = {"FRAUD_TRIAGE_SCHEMA_REGISTRY": registry.url}
            partitions = self.workload.partitions
            self.deployment = stack.enter_context(Deployment(self.kafka, self.redis, partitions))
            self.deployment.write_policy(self.workload.policy)
            self.input_topic = self.deployment.get_topic("input")
            self.output_topic = self.deployment.get_topic("decisions")
            self.kafka.create_topic(self.output_topic, partitions)
            self._producer = Producer(
                self.kafka.config
                | {
                    "transactional.id": f"{self.deployment.name}-backlog",
                    "transaction.timeout.ms": RUN_TIMEOUT_S * 1000,
                    "compression.type": "lz4",
                    "linger.ms": 20,
                    "queue.buffering.max.messages": 0,
                    "queue.buffering.max.kbytes": 2**31 - 1,
                }
            )
            self._producer.init_transactions(60)
            self.push(stack.pop_all())
        return self

    def start_process(self, goal="throughput", wait=True):
        """Start a target process. A peer is tuned for `goal`; fraud-triage uses its defaults."""
        if self.target is FRAUD_TRIAGE:
            process = self.deployment.start_worker(wait=wait, env=self._worker_env)
        else:
            peer_env = {
                "KAFKA": self.kafka.bootstrap,
                "GROUP": self.deployment.name,
                "INPUT": self.input_topic,
                "OUTPUT": self.output_topic,
                "SHAPE": self.workload.shape,
                "GOAL": goal,
            }
            process = self.enter_context(
                Process(self.target.prepare_command(), os.environ | peer_env)
            )
        self.processes.append(process)
        return process

    def warm_up(self, traffic):
        round_count = math.ceil(self.target.min_warm_up_events / len(traffic))
        for _ in range(round_count):
            self.write_backlog(traffic)
            self.commit_backlog()
        self.read_output(len(traffic) * round_count)
        self.wait_until_idle()

    def wait_until_idle(self):
        """Wait for JIT compilation to finish, for at most 3 s because some peers busy-poll."""
        for _ in range(10):
            cpu_before_s = get_cpu_seconds(*self.processes)
            time.sleep(0.3)
            if get_cpu_seconds(*self.processes) - cpu_before_s < 0.045:
                return

    def measure_backlog(self, traffic):
        """Time the target on `traffic`, then check every message that it wrote."""
        first_sample = self._take_sample()
        self.write_backlog(traffic)
        if self.target.reads_committed:
            first_sample = self._take_sample()
        with self._sample_in_background(first_sample) as samples:
            self.commit_backlog()
            # Offsets include commit markers, so this is only a lower bound. Reading the output
            # earlier would take CPU from the target.
            min_offset_sum = sum(first_sample.end_offsets.values()) + len(traffic)
            self._wait_until(lambda: sum(samples[-1].end_offsets.values()) >= min_offset_sum)
            keys, values = self.read_output(len(traffic))

            def includes_all_output(sample):
                return all(
                    sample.end_offsets[partition] >= end_offset
                    for partition, end_offset in self.output_offsets.items()
                )

            last_sample = self._wait_until(lambda: next(filter(includes_all_output, samples), None))
        return Measurement(
            events=len(traffic),
            cpu_s=last_sample.cpu_s - first_sample.cpu_s,
            wall_s=last_sample.time_s - first_sample.time_s,
            redis_cpu_s=last_sample.redis_cpu_s - first_sample.redis_cpu_s,
            peak_rss_mb=max(sample.rss_bytes for sample in samples) / 1e6,
            reviews=self.target.check_output(traffic, keys, values),
        )

    def write_backlog(self, traffic):
        self._producer.begin_transaction()
        produce = self._producer.produce
        topic = self.input_topic
        for key, value, headers in zip(traffic.keys, traffic.values, traffic.headers or repeat([])):
            produce(topic, value, key, headers=headers)
        self._producer.flush()

    def commit_backlog(self):
        self._producer.commit_transaction(RUN_TIMEOUT_S)

    def read_output(self, message_count):
        """Read at least `message_count` more output messages, and return their keys and values."""
        keys = []
        values = []
        end_offsets = self.output_offsets

        def collect_messages():
            for message in reader.poll_messages():
                keys.append(message.key())
                values.append(message.value())
                end_offsets[message.partition()] = message.offset() + 1
            return len(keys) >= message_count

        # Use a new reader per call: an open one would prefetch while the target is timed.
        with Reader(self.kafka, self.output_topic, start=end_offsets) as reader:
            self._wait_until(collect_messages)
        return keys, values

    def _wait_until(self, condition):
        return self.processes[0].wait_until(
            condition, RUN_TIMEOUT_S, description="its output", interval=0.01
        )

    def _take_sample(self):
        return Sample(
            self.kafka.fetch_committed_ends(self.output_topic, self.workload.partitions),
            time.perf_counter(),
            get_cpu_seconds(*self.processes),
            get_cpu_seconds(self.redis),
            sum(psutil.Process(process.pid).memory_info().rss for process in self.processes),
        )

    @contextmanager
    def _sample_in_background(self, first_sample):
        samples = [first_sample]
        stop_event = threading.Event()

        def collect_samples():
            while not stop_event.wait(0.02):
                samples.append(self._take_sample())

        thread = threading.Thread(target=collect_samples)
        thread.start()
        try:
            yield samples
        finally:
            stop_event.set()
            thread.join()
