"""Faults of worker processes."""

import http.client
import json
import random
import signal
import time
from contextlib import suppress

from tests.faults.catalog import register_fault
from tests.support.policies import make_low_risk_transaction

COMMIT_STEPS = ("decided", "written", "before commit", "committed")


def start_load(harness, per_second=1000):
    """Send traffic that fills every 5-second window, with cases closed by verdict and expiry."""
    harness.set_limit(40, window_s=5, deadline="20s")
    harness.start_traffic(per_second, band_share=0.2)
    harness.start_analysts()


def post_verdict(worker, token, id, verdict="fraud"):
    return worker.call("POST", f"/api/cases/{id}/verdict", {"verdict": verdict}, token=token).status


def count_used_slots(harness):
    client = harness.redis.create_client()
    return client.zcard(f"{{{harness.name}}}:slots") - client.zcard(f"{{{harness.name}}}:released")


@register_fault("SIGKILL at random moments", partitions=4)
def kill_at_random(harness, count=None, per_second=1000):
    generator = random.Random(5)
    start_load(harness, per_second)
    workers = harness.launch_two_workers()
    for _ in range(count or (3 if harness.short_timeouts else 5)):
        time.sleep(generator.random() * 2)
        worker = generator.choice(workers)
        worker.kill()
        harness.measure_recovery(worker.start)
    harness.wait_until(lambda: harness.verifier.reason_counts["verdict"], "a verdict")


@register_fault("SIGKILL at each step of a batch")
def kill_at_each_batch_step(harness):
    worker = harness.launch_worker()
    for step in ("read", "allocated", *COMMIT_STEPS):
        harness.enable_failpoint(f"batch {step}", "kill")
        ids = harness.send_transactions(10)
        harness.send([b"{not json"])
        assert worker.wait(120) == -signal.SIGKILL
        harness.measure_recovery(worker.start, lambda ids=ids: harness.wait_for_decisions(ids))
    assert harness.verifier.opened_counts
    harness.wait_until(
        lambda: count_used_slots(harness) == harness.verifier.reason_counts["uncertain"], timeout=30
    )


@register_fault("SIGKILL at each step of a verdict")
def kill_at_each_verdict_step(harness):
    worker = harness.launch_worker()
    steps = ("read", *COMMIT_STEPS)
    token = harness.create_analyst_token([worker])
    for step, id in zip(steps, harness.open_cases(len(steps))):
        harness.enable_failpoint(f"verdict {step}", "kill")
        with suppress(OSError, http.client.HTTPException):
            post_verdict(worker, token, id)
        assert worker.wait(120) == -signal.SIGKILL
        harness.measure_recovery(
            worker.start,
            lambda id=id: harness.wait_until(lambda: id not in harness.verifier.open_ids),
        )
        assert post_verdict(worker, token, id) == 200
        assert post_verdict(worker, token, id, "genuine") == 409


@register_fault("Commits of unknown outcome")
def fail_commits(harness):
    harness.set_limit(1000, deadline="15s")
    worker = harness.launch_worker()
    for step in ("before commit", "committed"):
        harness.enable_failpoint(f"batch {step}", "fail")
        ids = harness.open_cases(2, partition=0)
        harness.wait_for_failpoint()
        harness.enable_failpoint(f"verdict {step}", "fail")
        # Transactional, so that the topic ends with a marker, which must not block expiry.
        harness.send_in_transaction("verdicts", [{"id": ids[0], "verdict": "fraud"}])
        harness.measure_recovery(harness.wait_for_failpoint)
    harness.wait_until(lambda: not harness.verifier.open_ids, "expiry to resume")
    harness.wait_until(
        lambda: worker.scrape_metrics().get_value("triage_aborted_batches_total") >= 4
    )


@register_fault("Workers joining and leaving", partitions=4)
def rebalance_workers(harness):
    start_load(harness)
    workers = [harness.launch_worker()]
    for _ in range(2):
        workers.append(harness.launch_worker(wait=False))
        harness.wait_for_assignment(workers)
    for worker in workers[:2]:
        harness.measure_recovery(lambda worker=worker: _stop_cleanly(worker))


@register_fault("A worker frozen before it commits an expiry", "verdict decided")
@register_fault("A worker frozen with its transaction open", "batch written")
@register_fault("A worker frozen before its transaction", "batch decided")
def freeze_worker(harness, step):
    harness.set_limit(1000, deadline="8s" if step.startswith("verdict") else "1h")
    workers = harness.launch_two_workers()
    harness.enable_failpoint(step, "freeze")
    if step.startswith("verdict"):
        harness.open_cases(4)
    else:
        harness.start_traffic(band_share=0.02)
    frozen_worker = harness.wait_for_failpoint()
    harness.measure_recovery(lambda: None)
    if step.startswith("verdict"):
        harness.wait_until(
            lambda: harness.verifier.reason_counts["expired"], "the other worker to expire cases"
        )
    aborted_metric = "triage_aborted_batches_total"
    frozen_worker.resume()
    harness.wait_until(
        lambda: frozen_worker.scrape_metrics().get_value(aborted_metric),
        "the frozen worker to be fenced",
    )
    harness.wait_for_assignment(workers)


@register_fault("A start while a dead worker's transaction is open")
def start_during_open_transaction(harness):
    first = harness.launch_worker()
    harness.enable_failpoint("batch before commit", "kill")
    ids = harness.send_transactions(10)
    first.wait(120)
    harness.measure_recovery(harness.launch_worker, lambda: harness.wait_for_decisions(ids))


@register_fault("An exception in the agent")
def raise_in_agent(harness):
    worker = harness.launch_worker()
    (id,) = harness.open_cases(1)
    for step, trigger in (
        (
            "batch written",
            lambda: harness.send_transactions(5, make_low_risk_transaction, partition=0),
        ),
        ("verdict decided", lambda: harness.send_verdicts([id], "fraud")),
    ):
        harness.poll_topics()
        decision_count = harness.verifier.reason_counts.total()
        log_length = len(worker.read_log())
        harness.enable_failpoint(step, "raise")
        trigger()
        assert worker.wait(120) == 1
        lines = [json.loads(line) for line in worker.read_log()[log_length:].splitlines()]
        (failure,) = (line for line in lines if line["level"] in ("error", "critical"))
        assert "ZeroDivisionError: injected bug" in failure["traceback"]
        harness.poll_topics()
        assert harness.verifier.reason_counts.total() == decision_count
        harness.measure_recovery(worker.start)
    harness.wait_until(lambda: not harness.verifier.open_ids, "the verdict")


@register_fault("A stalled agent thread")
def stall_agent(harness):
    worker = harness.launch_worker(stall_timeout_s=4)
    harness.enable_failpoint("batch decided", "hold")
    harness.send_transactions(2)
    harness.wait_for_failpoint()
    harness.wait_until(
        lambda: harness.input_topic in worker.call("GET", "/healthz").text, "/healthz to fail"
    )
    assert worker.call("GET", "/healthz").status == 503
    harness.measure_recovery(harness.release_failpoint)
    harness.wait_until(lambda: worker.call("GET", "/healthz").status == 200)


@register_fault("A producer that sends only invalid messages")
def send_invalid_messages(harness):
    worker = harness.launch_worker()
    count = 30_000
    harness.measure_recovery(
        lambda: harness.send(b"<secret %d>" % number for number in range(count))
    )
    dead_letters_metric = "triage_dead_letters_total"
    harness.wait_until(
        lambda: worker.scrape_metrics().get_value(dead_letters_metric, reason="not_json") == count
    )
    assert len(worker.read_log().splitlines()) < 30
    assert "secret" not in worker.read_log()


@register_fault("Worker clocks six minutes apart")
def skew_worker_clocks(harness):
    start_load(harness)
    workers = [harness.launch_worker(wait=False, skew_s=skew_s) for skew_s in (-180, 180)]
    harness.wait_for_assignment(workers)
    for worker in workers:
        harness.wait_until(
            lambda worker=worker: worker.scrape_metrics().get_value(
                "triage_decisions_total", action="review"
            )
        )
    harness.wait_until(lambda: harness.verifier.reason_counts["capacity"])


def _stop_cleanly(worker):
    assert worker.stop() == 0, worker.read_log()
