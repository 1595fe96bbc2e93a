"""Faults of Kafka and its topics."""

import random
import time

import psutil

from tests.faults.catalog import register_fault
from tests.faults.scenarios.worker_faults import start_load
from tests.support.policies import make_low_risk_transaction, make_review_transaction
from tests.support.services import Reader, wait_until


def is_up(worker, dependency):
    return worker.scrape_metrics().get_value("triage_dependency_up", dependency=dependency) == 1


@register_fault("The broker restarted", dedicated_broker=True)
def restart_broker(harness):
    start_load(harness)
    harness.launch_worker()
    harness.assert_all_partitions_decided()
    harness.kafka.stop(180)
    harness.kafka.wait_for_session_expiry()
    harness.measure_recovery(harness.kafka.start)


@register_fault(
    "The broker down for a minute, with a SIGTERM during the outage", dedicated_broker=True
)
def kill_broker(harness):
    start_load(harness)
    worker, stopped_worker = harness.launch_two_workers(stall_timeout_s=20)
    harness.assert_all_partitions_decided()
    get_memory_info = psutil.Process(worker.pid).memory_info
    harness.kafka.kill()
    restart_at = time.monotonic() + (25 if harness.short_timeouts else 60)
    initial_rss = get_memory_info().rss
    wait_until(lambda: not is_up(worker, "kafka"))
    assert stopped_worker.stop() == 0, stopped_worker.read_log()
    while time.monotonic() < restart_at:
        assert worker.call("GET", "/healthz").status == 200
        time.sleep(0.5)
    assert get_memory_info().rss - initial_rss < 100 << 20
    harness.measure_recovery(harness.kafka.start)
    wait_until(lambda: is_up(worker, "kafka"))


@register_fault("A compacted input topic", dedicated_broker=True, partitions=1)
def compact_input(harness):
    settings = {"cleanup.policy": "compact", "segment.ms": 50, "min.cleanable.dirty.ratio": "0.0"}
    for name, value in settings.items():
        harness.configure("input", name, value)
    for stride in (1, 3):
        harness.send(
            (make_low_risk_transaction(f"tx-{n}") for n in range(0, 900, stride)),
            key=lambda message: message["id"],
        )

    def is_fully_compacted():
        harness.send_transactions(
            1, make_low_risk_transaction, key=lambda message: message["id"]
        )  # Rolls the log segment.
        with Reader(harness.kafka, harness.input_topic) as reader:
            keys = [record.key for record in reader.read()]
        return len(keys) == len(set(keys))

    wait_until(is_fully_compacted, 120, interval=0.2)
    harness.configure("input", "cleanup.policy", "delete")
    worker = harness.launch_worker()
    harness.assert_all_partitions_decided()
    harness.measure_recovery(worker.restart)


@register_fault("Aborted transactions in the input topic")
def abort_input_transactions(harness):
    worker = harness.launch_worker()
    for batch_index in range(5):
        messages = [make_review_transaction(f"tx-{batch_index}-{number}") for number in range(150)]
        harness.send_in_transaction("input", messages, commit=batch_index % 2)
    harness.wait_until(lambda: harness.verifier.reason_counts.total() >= 300)
    harness.wait_until(
        lambda: worker.scrape_metrics().get_value("triage_consumer_lag_messages") == 0, "no lag"
    )
    assert harness.verifier.sent_count == 300
    harness.measure_recovery(worker.restart)


@register_fault("Partitions added to the input topic")
def add_input_partitions(harness):
    harness.launch_worker()
    harness.assert_all_partitions_decided()
    harness.measure_recovery(lambda: harness.add_partitions(4))


@register_fault("An output topic that rejects writes")
def reject_output_writes(harness):
    start_load(harness)
    worker = harness.launch_worker()
    harness.configure("decisions", "max.message.bytes", 128)  # Only transaction markers fit.
    harness.wait_until(
        lambda: worker.scrape_metrics().get_value("triage_aborted_batches_total") >= 5
    )
    assert worker.call("GET", "/healthz").status == 200
    assert harness.get_topic("decisions") in worker.read_log()
    harness.measure_recovery(lambda: harness.configure("decisions", "max.message.bytes", 1 << 20))


@register_fault("Output topics with a low max.message.bytes")
def limit_output_message_size(harness):
    harness.launch_worker()
    for suffix in ("decisions", "dead-letters"):
        harness.configure(suffix, "max.message.bytes", 20_000)
    large = make_random_bytes(100_000)
    small = make_random_bytes(5000)
    harness.send([large, small], partition=0)
    harness.measure_recovery(lambda: harness.send_transactions(10_000, make_low_risk_transaction))
    truncated, complete = harness.wait_for("dead-letters", 2)
    assert (truncated.value, truncated.headers["truncated_from_bytes"]) == (large[:4096], b"100000")
    assert complete.value == small


def make_random_bytes(count):
    """Return `count` incompressible bytes that are not JSON."""
    return b"?" + random.Random(count).randbytes(count - 1)
