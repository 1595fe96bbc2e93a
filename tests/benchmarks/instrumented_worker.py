"""Run `fraud-triage` with a CPU timer around each stage. SIGUSR1 prints the cumulative times."""

import json
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from itertools import islice
from pathlib import Path

from triage import pipeline
from worker.cli.main import main
from worker.kafka.producer import TransactionalProducer
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.session import TransactionalSession

PRODUCE_STAGE = "produce to librdkafka"
stage_seconds = Counter()
thread_seconds = {}


def wrap_with_timer(stage, function):
    @wraps(function)
    def call_with_timer(*args, **kwargs):
        start = time.thread_time()
        try:
            return function(*args, **kwargs)
        finally:
            stage_seconds[stage] += time.thread_time() - start

    return call_with_timer


def write_with_timers(producer, records, write=TransactionalProducer.write):
    """Time encoding and producing separately, in chunks, because `records.values` is lazy."""
    values = iter(records.values)
    for start in range(0, len(records.keys), 1000):
        keys = records.keys[start : start + 1000]
        encoded_values = wrap_with_timer("write JSON", list)(islice(values, len(keys)))
        wrap_with_timer(PRODUCE_STAGE, write)(
            producer, replace(records, keys=keys, values=encoded_values)
        )


def print_profile(*_):
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if (task / "comm").read_text().startswith("rdk:"):
                nanoseconds = int((task / "schedstat").read_text().split()[0])
                thread_seconds[task.name] = nanoseconds / 1e9
    totals = {"librdkafka's threads": sum(thread_seconds.values()), "all": time.process_time()}
    print("profile", json.dumps({**stage_seconds, **totals}), flush=True)


TransactionalSession.poll = wrap_with_timer("consume from librdkafka", TransactionalSession.poll)
BatchDecoder.__call__ = wrap_with_timer("read JSON", BatchDecoder.__call__)
pipeline.read_transactions = wrap_with_timer("check fields", pipeline.read_transactions)
TransactionalProducer.write = write_with_timers
for name in ("send_offsets", "flush", "commit"):
    setattr(
        TransactionalProducer,
        name,
        wrap_with_timer(PRODUCE_STAGE, getattr(TransactionalProducer, name)),
    )
signal.signal(signal.SIGUSR1, print_profile)
main()
