"""Faults of Redis."""

import json
import re
import time
from dataclasses import replace
from functools import partial

from tests.faults.catalog import register_fault
from tests.faults.scenarios.kafka_faults import is_up
from tests.faults.scenarios.worker_faults import post_verdict
from tests.support.policies import make_low_risk_transaction, make_review_transaction
from tests.support.redis_topologies import (
    DelayedRedis,
    ManagedRedis,
    RedisCluster,
    SentinelRedis,
    SkewedRedis,
)
from tests.support.services import reserve_port, wait_until

LIMIT = 60


def _make_command_action(*arguments):
    return lambda redis: redis.create_client().execute_command(*arguments)


def _make_delay_action(seconds):
    return lambda redis: setattr(redis, "delay_s", seconds)


def _make_read_only(redis):
    redis.create_client().replicaof("127.0.0.1", reserve_port())


def fetch_open_ids(worker, token):
    """Return the IDs of the open cases from `worker`'s API, or None if the request fails."""
    page = worker.call("GET", "/api/cases?limit=500", token=token)
    return {case["id"] for case in page.json["cases"]} if page.status == 200 else None


def assert_cases_fill_window(harness):
    """Every slot ends up with a case, including those allocated by calls that timed out."""
    limit = harness.verifier.limit.reviews

    def is_window_full():
        harness.fill_window()
        return len(harness.verifier.opened_counts) >= limit

    harness.wait_until(is_window_full, f"{limit} cases")


def wait_for_used_slots(harness, worker, expected_count):
    wait_until(
        lambda: worker.scrape_metrics().get_value("triage_capacity_used") == expected_count, 30
    )
    assert (
        json.loads(harness.run_command("capacity", "show", "--json").stdout)["used"]
        == expected_count
    )


@register_fault(
    "Redis replying after the timeout",
    _make_delay_action(1.5),
    _make_delay_action(0),
    redis_class=DelayedRedis,
)
@register_fault("Redis read-only", _make_read_only, _make_command_action("REPLICAOF", "NO", "ONE"))
@register_fault(
    "Redis full", *(_make_command_action("CONFIG", "SET", "maxmemory", size) for size in (1, 0))
)
@register_fault("Redis hung", lambda redis: redis.pause(), lambda redis: redis.resume())
@register_fault("Redis down", lambda redis: redis.kill(), lambda redis: redis.start())
def interrupt_redis(harness, start_outage, end_outage):
    harness.set_limit(LIMIT)
    worker = harness.launch_worker()
    token = harness.create_analyst_token([worker])
    verdict_id, rescored_id = harness.open_cases(2, partition=0)
    harness.start_traffic()

    start_outage(harness.redis)
    started_ms = time.time() * 1000
    decisions = harness.wait_for_decisions(harness.send_transactions(10))
    harness.longest_wait_s = (
        max(decision["written_ms"] for decision in decisions) - started_ms
    ) / 1000
    assert {(decision["action"], decision["reason"]) for decision in decisions} == {
        ("decline", "review_unavailable")
    }
    harness.send([make_low_risk_transaction(rescored_id)], partition=0)
    assert harness.wait_for_decisions([rescored_id])[0]["action"] == "review"
    assert post_verdict(worker, token, verdict_id) == 200
    assert worker.call("GET", "/healthz").status == 200
    assert not is_up(worker, "redis")

    harness.measure_recovery(lambda: end_outage(harness.redis), lambda: harness.open_cases(1))
    wait_until(lambda: fetch_open_ids(worker, token) == harness.verifier.open_ids)
    assert_cases_fill_window(harness)


@register_fault("Redis stalled, then allocating slots after the worker's timeout")
def allocate_after_timeout(harness):
    harness.set_limit(LIMIT)
    worker = harness.launch_worker()
    client = harness.redis.create_client()
    harness.open_cases(1)
    harness.enable_failpoint("batch read", "hold")
    harness.send_in_transaction(
        "input", [make_review_transaction(f"probe-stalled-{n}") for n in range(4 * LIMIT)]
    )
    harness.wait_for_failpoint()
    harness.redis.pause()
    harness.release_failpoint()
    harness.wait_until(lambda: harness.verifier.reason_counts["review_unavailable"] == 4 * LIMIT)
    harness.redis.resume()
    wait_until(
        lambda: client.zcard(f"{{{harness.name}}}:slots") > 1, description="the delayed allocation"
    )
    wait_until(
        lambda: client.zcard(f"{{{harness.name}}}:released"), 30, description="released slots"
    )
    harness.measure_recovery(lambda: wait_for_used_slots(harness, worker, 1))
    assert_cases_fill_window(harness)
    assert worker.scrape_metrics().get_value("triage_redis_restores_total") == 0


@register_fault("Redis stalled, then running a holdout call after the worker's timeout")
def hold_out_after_timeout(harness):
    holdout_toml = "[holdout]\nshare = 0.999999\nmax_amount = 100\ndaily_budget = 1000\n"
    harness.write_policy(harness.policy.read_text() + holdout_toml)
    harness.launch_worker()
    make_fraud = partial(make_review_transaction, score=0.999)
    assert harness.wait_for_reasons(harness.send_transactions(1, make_fraud)) == {"holdout"}
    harness.enable_failpoint("batch allocated", "hold")
    ids = harness.send_transactions(20, make_fraud, partition=0)
    harness.wait_for_failpoint()
    harness.redis.pause()
    harness.release_failpoint()
    assert harness.wait_for_reasons(ids) == {"threshold"}
    harness.measure_recovery(harness.redis.resume, lambda: harness.open_cases(1))
    harness.wait_for_decisions(harness.send_transactions(20, make_fraud))
    assert harness.verifier.reason_counts["holdout"] == 10


@register_fault("A worker killed after allocation, and its batch decided by another policy")
def kill_after_allocation(harness):
    harness.set_limit(LIMIT)
    worker = harness.launch_worker()
    harness.enable_failpoint("batch allocated", "kill")
    ids = harness.send_transactions(LIMIT, partition=0)
    worker.wait(120)
    policy_toml, replacement_count = re.subn(
        r"(?m)^cost = .*$", "cost = 1000000", harness.policy.read_text()
    )
    assert replacement_count == 1
    changed_policy = harness.write_policy(policy_toml, "expensive-reviews.toml")
    assert harness.run_command("policy", "apply", changed_policy).returncode == 0
    harness.measure_recovery(worker.start, lambda: harness.wait_for_decisions(ids))
    wait_for_used_slots(harness, worker, 0)


@register_fault("A commit delayed beyond the lease of its slots", "batch before commit")
@register_fault("A transaction begun after the lease of its slots", "batch allocated")
def exceed_lease(harness, step):
    harness.short_timeouts = False  # The session timeout must not reassign the partitions.
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    client = harness.redis.create_client()
    harness.enable_failpoint(step, "hold")
    harness.send_transactions(20, partition=0)
    harness.wait_for_failpoint()
    if step == "batch allocated":
        wait_until(lambda: client.zcard(f"{{{harness.name}}}:released"), 30)
    else:
        leases = client.zrange(f"{{{harness.name}}}:reserved", 0, -1, withscores=True)
        wait_until(lambda: time.time() * 1000 > leases[-1][1] + 1500)
    harness.send_transactions(LIMIT, partition=1)
    wait_until(
        lambda: any(
            worker.scrape_metrics().get_value("triage_capacity_used") == LIMIT for worker in workers
        ),
        30,
    )
    harness.measure_recovery(harness.release_failpoint)
    assert_cases_fill_window(harness)


@register_fault("A start while Redis is down, with deadlines passed")
def start_without_redis(harness):
    worker = harness.launch_worker()
    verdict_id, expiring_id = harness.open_cases(2)
    assert worker.stop() == 0
    harness.redis.kill()
    harness.send_verdicts([verdict_id], "genuine")
    harness.launch_worker(skew_s=7200)  # By its system clock, both cases are overdue.
    harness.wait_until(lambda: not harness.verifier.open_ids)
    assert [
        decision["reason"] for decision in harness.wait_for_decisions([verdict_id, expiring_id])
    ] == [
        "verdict",
        "expired",
    ]
    harness.assert_all_partitions_decided()
    harness.measure_recovery(harness.redis.start, lambda: harness.open_cases(1))


@register_fault(
    "Redis's clock jumping past a deadline, then a worker restart", redis_class=SkewedRedis
)
def jump_clock(harness):
    worker = harness.launch_worker()
    warning = "Redis's clock jumped by +7200 s"
    ids = harness.open_cases(1)  # Its deadline is in one hour.
    harness.redis.clock_error_ms = 7_200_000
    wait_until(lambda: warning in worker.read_log(), 30)
    assert worker.stop() == 0
    harness.measure_recovery(worker.start, lambda: ids.extend(harness.open_cases(1)))
    harness.send_verdicts(ids, "genuine")
    harness.wait_until(lambda: not harness.verifier.open_ids)
    assert harness.wait_for_reasons(ids) == {"verdict"}


@register_fault("Redis restarted with its append-only file")
def restart_redis(harness):
    harness.set_limit(LIMIT)
    worker = harness.launch_worker()
    token = harness.create_analyst_token([worker])
    open_ids = harness.open_cases(20)
    wait_until(lambda: fetch_open_ids(worker, token) == set(open_ids))
    claimed_id = worker.call("POST", "/api/cases/claim", token=token).json["id"]
    harness.measure_recovery(harness.redis.restart, lambda: harness.open_cases(1))
    assert worker.call("GET", f"/api/cases/{claimed_id}", token=token).json["holder"] == "analyst-1"
    assert worker.scrape_metrics().get_value("triage_redis_restores_total") == 0
    assert_cases_fill_window(harness)


@register_fault("Redis wiped while no worker runs", False)
@register_fault("Redis wiped under two workers", True)
def wipe_redis(harness, has_running_workers):
    harness.set_limit(1000)
    workers = harness.launch_two_workers() if has_running_workers else [harness.launch_worker()]
    token = harness.create_analyst_token(workers)
    changed = harness.write_policy(harness.policy.read_text().replace("1000", "900"), "live.toml")
    for change in (("policy", "apply", changed), ("capacity", "set", LIMIT)):
        assert harness.run_command(*change).returncode == 0
    harness.verifier.limit = replace(harness.verifier.limit, reviews=LIMIT)
    for worker in workers:
        wait_until(
            lambda worker=worker: (
                worker.scrape_metrics().get_value("triage_capacity_reviews") == LIMIT
            )
        )
    closed_id, *open_ids = harness.open_cases(25)
    assert post_verdict(workers[0], token, closed_id) == 200

    if has_running_workers:
        harness.measure_recovery(
            harness.redis.create_client().flushall, lambda: open_ids.extend(harness.open_cases(1))
        )
        wait_until(
            lambda: all(
                worker.scrape_metrics().get_value("triage_redis_restores_total")
                for worker in workers
            )
        )
    else:
        assert workers[0].stop() == 0
        harness.redis.create_client().flushall()
        harness.measure_recovery(workers[0].start, lambda: open_ids.extend(harness.open_cases(1)))
    wait_until(lambda: fetch_open_ids(workers[0], token) == set(open_ids))
    status = json.loads(harness.run_command("capacity", "show", "--json").stdout)
    assert (status["reviews"], status["policy_reviews"]) == (LIMIT, 900)
    assert status["used"] >= 26
    assert "analyst-1" in harness.run_command("token", "list").stdout
    assert_cases_fill_window(harness)


@register_fault("Redis wiped between a batch's confirmation and its commit", "batch before commit")
@register_fault(
    "Redis wiped between a batch's slot allocation and its transaction", "batch allocated"
)
def wipe_redis_during_batch(harness, step):
    harness.short_timeouts = False  # The session timeout must not reassign the partitions.
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    harness.open_cases(2)
    harness.enable_failpoint(step, "hold")
    harness.send_transactions(20, partition=0)
    other_worker = workers[workers[0] is harness.wait_for_failpoint()]
    harness.redis.create_client().flushall()

    def is_other_worker_out_of_slots():
        harness.send_transactions(LIMIT, partition=1)
        reasons = ["capacity"] + ["review_unavailable"] * (step == "batch before commit")
        return any(
            other_worker.scrape_metrics().get_value("triage_decisions_total", reason=reason)
            for reason in reasons
        )

    wait_until(is_other_worker_out_of_slots, interval=0.5)
    harness.measure_recovery(harness.release_failpoint)
    assert_cases_fill_window(harness)


@register_fault("A Sentinel failover that loses the last writes", redis_class=SentinelRedis)
def fail_over_sentinel(harness):
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    token = harness.create_analyst_token(workers)
    closed_id, *open_ids = harness.open_cases(10)
    wait_until(lambda: fetch_open_ids(workers[0], token) == {closed_id, *open_ids})
    harness.redis.disconnect_replica()
    open_ids += harness.open_cases(30)
    assert post_verdict(workers[0], token, closed_id) == 200
    assert harness.redis.replica.create_client().zscore(f"{{{harness.name}}}:open", closed_id)

    harness.redis.primary.kill()
    harness.measure_recovery(
        harness.redis.fail_over, lambda: open_ids.extend(harness.open_cases(1))
    )
    for worker in workers:
        wait_until(lambda worker=worker: fetch_open_ids(worker, token) == set(open_ids))
        wait_until(
            lambda worker=worker: worker.scrape_metrics().get_value("triage_redis_restores_total")
        )
    assert post_verdict(workers[1], token, closed_id, "genuine") == 409
    assert_cases_fill_window(harness)


@register_fault("Redis Cluster, with each node restarted", redis_class=RedisCluster)
def restart_cluster_nodes(harness):
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    token = harness.create_analyst_token(workers)
    open_ids = harness.open_cases(10)
    harness.measure_recovery(
        lambda: [node.restart() for node in harness.redis.nodes],
        lambda: open_ids.extend(harness.open_cases(1)),
    )
    assert_reviews_resume(harness, workers, token, open_ids)


def assert_reviews_resume(harness, workers, token, open_ids):
    """Every worker lists `open_ids`, a case can be claimed and closed, and the limit is reached."""
    for worker in workers:
        wait_until(lambda worker=worker: is_up(worker, "redis"))
        wait_until(lambda worker=worker: fetch_open_ids(worker, token) == set(open_ids))
    claimed_id = workers[0].call("POST", "/api/cases/claim", token=token).json["id"]
    assert post_verdict(workers[-1], token, claimed_id) == 200
    assert_cases_fill_window(harness)


@register_fault("A Redis failover behind one endpoint", redis_class=ManagedRedis)
def fail_over_behind_endpoint(harness):
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    token = harness.create_analyst_token(workers)
    open_ids = harness.open_cases(10)
    harness.redis.fail_over()
    harness.measure_recovery(lambda: open_ids.extend(harness.open_cases(1)))
    assert_reviews_resume(harness, workers, token, open_ids)


@register_fault("A Redis Cluster slot moved to a new node", redis_class=RedisCluster)
def move_cluster_slot(harness):
    harness.set_limit(LIMIT)
    worker = harness.launch_worker()
    token = harness.create_analyst_token([worker])
    open_ids = harness.open_cases(10)
    commit_slot_move = harness.redis.start_slot_move(f"{{{harness.name}}}")
    wait_until(lambda: not is_up(worker, "redis"))
    assert harness.wait_for_reasons(harness.send_transactions(10)) == {"review_unavailable"}
    harness.measure_recovery(commit_slot_move, lambda: open_ids.extend(harness.open_cases(1)))
    assert_reviews_resume(harness, [worker], token, open_ids)


@register_fault("Redis evicting keys, after eviction was enabled under two workers")
def evict_keys(harness):
    harness.set_limit(LIMIT)
    workers = harness.launch_two_workers()
    token = harness.create_analyst_token(workers)
    open_ids = harness.open_cases(10)
    client = harness.redis.create_client()
    client.config_set("maxmemory-policy", "allkeys-lru")
    for suffix, expected_size in (("cases", 10), ("slots", 10), ("state", 1)):
        key = f"{{{harness.name}}}:{suffix}"
        get_size = partial(client.zcard if suffix == "slots" else client.hlen, key)
        for worker in workers:
            wait_for_used_slots(harness, worker, 10)
        assert client.unlink(key)  # Eviction does the same to a key of its choice.
        wait_until(lambda get_size=get_size, size=expected_size: get_size() >= size, 30)
    wait_until(lambda: "maxmemory-policy is allkeys-lru" in workers[0].read_log(), 30)
    assert "lost keys of the review queue" in "".join(worker.read_log() for worker in workers)

    client.config_set("maxmemory", 1)
    wait_until(lambda: not client.dbsize())
    harness.measure_recovery(
        lambda: client.config_set("maxmemory", 0), lambda: open_ids.extend(harness.open_cases(1))
    )
    assert_reviews_resume(harness, workers, token, open_ids)
